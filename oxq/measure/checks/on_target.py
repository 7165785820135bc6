"""Check a finished model on its target's runtime: that it is sound, which kernels run, and how fast."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import onnx

from oxq.data.samples import Samples
from oxq.facts.parts import Kernels, Speed
from oxq.measure.checks.divergence import load_on
from oxq.measure.checks.model import check_format, check_fusion, check_saturation, runtime_gap
from oxq.measure.checks.unrounded import unrounded
from oxq.measure.timing import Stopwatch
from oxq.models.runnable import Executable, Runnable
from oxq.models.source import Source
from oxq.runtime import optimized
from oxq.targets import Target
from oxq.targets.cpu.kernels import count_kernels, this_cpu_saturates

_NAME = "the int8 model"


@dataclass(frozen=True)
class Proof:
    #: What the kernels and figures rest on.
    basis: str
    kernels: Kernels
    #: The model, loaded as its fidelity is to be judged.
    loaded: Executable
    speed: Speed | None
    warnings: list[str]
    token_speed: Speed | None = None


@dataclass(frozen=True)
class Prover:
    source: Source
    reference: Executable
    target: Target
    samples: Samples
    watch: Stopwatch

    def prove(self, model: onnx.ModelProto) -> Proof:
        inherited_fault = check_format(model, self.source.proto)
        warnings = [inherited_fault] if inherited_fault else []
        if self.target.on_cpu_kernels:
            return self._on_onnxruntime(model, warnings)
        runtime = self.target.runtime
        loaded = load_on(runtime, model, _NAME, self.watch.threads)
        census, speed = runtime.census(model, _NAME), None
        if runtime.runs_here and (
            gap := runtime_gap(runtime.name, self._exact, model, runtime.load, loaded, self.samples)
        ):
            warnings.append(f"{gap} Please report it. --keep-float may get around it.")
        if runtime.runs_here and runtime.can_be_timed:
            speed = self.watch.speed(runtime.load(self.source.proto, "the model", self.watch.threads), loaded)
        return Proof(runtime.basis, census.kernels, loaded, speed, warnings + census.faults)

    @property
    def _exact(self) -> Executable:
        return unrounded(self.source.proto) if self.source.is_quantized else self.reference

    def timed(self, *models: onnx.ModelProto) -> list[Runnable]:
        return [Runnable(model, "the model", threads=self.watch.threads) for model in models]

    def _on_onnxruntime(self, model: onnx.ModelProto, warnings: list[str]) -> Proof:
        kernels = count_kernels(optimized(model, _NAME))
        inherited = self.source.is_quantized
        if not inherited:
            check_saturation(kernels, self.target)
        if kernels.saturating and this_cpu_saturates():
            warnings.append(
                f"This CPU would saturate in {kernels.saturating} kernels and give wrong results, as any x86 without "
                "VNNI does. The fidelity figure is that of a CPU that does not. "
                + ("Start from the float model." if self.target.pair_safe else "--target cpu is right on all.")
            )
        load = partial(Runnable, arithmetic="exact" if kernels.saturating else "native")
        fused = load(model, _NAME)
        check_fusion(self._exact, model, load, fused, self.samples)
        as_deployed = self.watch.threads == 1 and not kernels.saturating and not inherited
        pair = [self.reference, fused] if as_deployed else self.timed(self.source.proto, model)
        speed, token_speed = self.watch.speed(*pair), self.watch.token_speed(self.samples.decoder, *pair)
        return Proof(self.target.runtime.basis, kernels, fused, speed, warnings, token_speed)
