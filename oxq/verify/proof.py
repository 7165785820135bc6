"""Everything that is checked and measured on a finished model."""

from __future__ import annotations

from dataclasses import dataclass

import onnx

from oxq.errors import OxqError
from oxq.graph import Feed
from oxq.load.samples import Samples
from oxq.report.facts import Kernels, Speed
from oxq.runtime import optimized
from oxq.targets import Target
from oxq.verify import openvino
from oxq.verify.fidelity import Comparison, outputs_of
from oxq.verify.kernels import count_kernels, this_cpu_saturates
from oxq.verify.rules import CHECKED_RUNTIMES, broken_rules, marked_kernels, qdq_graph
from oxq.verify.runnable import Runnable
from oxq.verify.soundness import check_format, check_fusion, unrounded
from oxq.verify.timing import measure_speed

_NAME = "the int8 model"
_TIMING_SECONDS = 0.15


@dataclass(frozen=True)
class Proof:
    #: What the kernels and figures rest on.
    basis: str
    kernels: Kernels
    fidelity: Comparison
    speed: Speed | None
    warnings: list[str]


@dataclass(frozen=True)
class Prover:
    original: onnx.ModelProto
    reference: Runnable
    target: Target
    samples: Samples
    #: What is timed, and how.
    feed: Feed
    batch: int
    threads: int

    def prove(self, model: onnx.ModelProto) -> Proof:
        warnings = [*filter(None, [check_format(model, self.original)])]
        if self.target.on_cpu_kernels:
            return self._on_onnxruntime(model, warnings)
        if openvino.can_run(self.target):
            pair = [
                openvino.Compiled(m, what, self.threads) for m, what in ((self.original, "the model"), (model, _NAME))
            ]
            return Proof("run on OpenVINO", pair[1].kernels, self._fidelity(pair[1]), self.speed(pair), warnings)
        graph, runtime = qdq_graph(model), self.target.runtime
        if runtime in CHECKED_RUNTIMES:
            basis = f"checked against {runtime}'s documented rules and simulated on onnxruntime; not run on {runtime}"
            warnings += [f"For {runtime}: {fault}." for fault in broken_rules(graph, runtime)]
        else:
            basis = "simulated on onnxruntime; install the openvino package to have it run on OpenVINO"
        return Proof(
            basis, marked_kernels(graph), self._fidelity(Runnable(model, _NAME, arithmetic="literal")), None, warnings
        )

    def speed(self, pair: list[Runnable] | list[openvino.Compiled]) -> Speed:
        return measure_speed(pair, self.feed, self.batch, self.threads, _TIMING_SECONDS)

    def timed(self, *models: onnx.ModelProto) -> list[Runnable]:
        return [Runnable(model, "the model", threads=self.threads) for model in models]

    def _fidelity(self, model: Runnable | openvino.Compiled) -> Comparison:
        return Comparison(zip(outputs_of(self.reference, self.samples), outputs_of(model, self.samples), strict=True))

    def _on_onnxruntime(self, model: onnx.ModelProto, warnings: list[str]) -> Proof:
        kernels = count_kernels(optimized(model, _NAME))
        inherited = self.reference.session.arithmetic == "literal"
        if kernels.saturating and self.target.pair_safe and not inherited:
            raise OxqError(
                f"{kernels.saturating} kernels of the result could saturate. This is a fault in oxq: please report it."
            )
        if kernels.saturating and this_cpu_saturates():
            warnings.append(
                f"This CPU would saturate in {kernels.saturating} kernels and give wrong results, as any x86 without "
                "VNNI does. The fidelity figure is that of a CPU that does not. "
                + ("Start from the float model." if self.target.pair_safe else "--target cpu is right on all.")
            )
        fused = Runnable(model, _NAME, arithmetic="exact" if kernels.saturating else "native")
        exact = unrounded(self.original) if inherited else self.reference
        check_fusion(exact, fused, Runnable(model, _NAME, level="none"), self.samples)
        as_deployed = self.threads == 1 and not kernels.saturating and not inherited
        pair = [self.reference, fused] if as_deployed else self.timed(self.original, model)
        return Proof("run on onnxruntime", kernels, self._fidelity(fused), self.speed(pair), warnings)
