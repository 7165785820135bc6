"""What oxq needs to know of a runtime."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

import onnx

from oxq.facts.parts import FloatNode, Kernels
from oxq.graph.ways import PORTABLE, Way
from oxq.models.runnable import Executable
from oxq.ops.rates import WITH_VNNI, Rates
from oxq.runtime import Arithmetic


@dataclass(frozen=True)
class KernelCensus:
    """How a runtime would run a quantized model."""

    kernels: Kernels
    #: The runtime's rules that the model breaks.
    faults: list[str] = field(default_factory=list)


class Runtime(Protocol):
    name: str
    #: Whether the time of a run here says anything about the real hardware.
    can_be_timed: bool
    #: Whether it is onnxruntime's CPU provider in this process, which also runs the float model and every candidate.
    is_host: bool

    @property
    def runs_here(self) -> bool:
        """If not, its arithmetic is simulated, and nothing is timed."""

    @property
    def basis(self) -> str:
        """What its figures rest on, in a few words."""

    def load(self, model: onnx.ModelProto, what: str, threads: int = 1) -> Executable: ...

    def census(self, model: onnx.ModelProto, what: str) -> KernelCensus: ...

    def float_nodes(self, model: onnx.ModelProto, what: str) -> list[FloatNode]:
        """Each node that it leaves in float, and why."""


@dataclass(frozen=True)
class Form:
    """How a runtime wants a quantized model to be spelled."""

    #: Each op stands between a DQ and a Q. Otherwise the graph is lowered and spelled for onnxruntime's CPU kernels.
    plain_qdq: bool = True
    #: x86 without VNNI adds two neighbouring products in 16 bits, so each such pair of weights must stay small.
    pair_safe: bool = False
    #: Arm without dot products does so with signed activations, where only weights of -128 can wrap.
    on_arm: bool = False
    #: Activations are int8 with zero point 0, rather than uint8.
    symmetric: bool = False
    float_bias: bool = False
    #: The ops whose inputs are rounded. Empty for every op that runs in integers.
    rounded_ops: tuple[str, ...] = ()
    #: Of a residual sum, only the skip is rounded: the other term comes straight from its layer's accumulator.
    skip_only: bool = False
    #: Every op runs in integers, on fixed shapes.
    whole_graph: bool = False
    activation_bits: tuple[int, ...] = (8, 16)
    #: On AVX-512, OpenVINO reads the wrong channels of a constant that it fuses into a free batch of one pixel.
    shields_channel_constants: bool = False


@dataclass(frozen=True)
class Target:
    """A runtime on one kind of hardware."""

    #: What can run the result here, or else check and simulate it.
    runtime: Runtime
    form: Form
    #: Those that it has kernels for.
    ways: tuple[Way, ...] = PORTABLE
    #: The cost model's rates on each kind of CPU that it may run on. Empty where its kernels' times are unknown.
    rates: tuple[Rates, ...] = field(default=(), compare=False)
    #: Whether it can load oxq's library of fused ops.
    takes_library: bool = False
    #: Whether an export's folder is laid out for transformers.js.
    is_for_browsers: bool = False
    #: The names of the speed rewrites that aim at kernels which it does not have.
    idle_rewrites: frozenset[str] = frozenset()

    @property
    def is_timed_on_host(self) -> bool:
        """Whether the time of a run on this machine's onnxruntime says how fast it is."""
        return self.runtime.is_host and self.runtime.can_be_timed

    @property
    def trusts_estimates(self) -> bool:
        """Whether its speed is estimated but never timed. Nothing would show a loss, so integers must clearly win."""
        return bool(self.rates) and not self.runtime.can_be_timed

    @property
    def rates_or_guess(self) -> tuple[Rates, ...]:
        """Give its rates. Where those are unknown, onnxruntime's still tell the heavy nodes from the light ones."""
        return self.rates or (WITH_VNNI,)

    @property
    def arithmetic(self) -> Arithmetic:
        """How onnxruntime gives its numbers on any CPU. A search would otherwise learn this CPU's saturation."""
        if self.form.plain_qdq:
            return "literal"
        return "native" if self.form.pair_safe else "exact"
