"""Check a finished model on its target's runtime: that it is correct, which kernels run, and how fast."""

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
class TargetCheck:
    """What was found by running a finished model on its target."""

    #: Where the kernels and figures come from, such as "run on OpenVINO".
    basis: str
    kernels: Kernels
    #: The model, loaded as its fidelity is to be judged.
    loaded: Executable
    speed: Speed | None
    warnings: list[str]
    #: For a decoder: the speed of one more token.
    token_speed: Speed | None = None


@dataclass(frozen=True)
class TargetChecker:
    """Checks and times the quantized forms of one source model on its target."""

    source: Source
    reference: Executable
    target: Target
    samples: Samples
    watch: Stopwatch

    def check(self, model: onnx.ModelProto) -> TargetCheck:
        """Run every check on the model, count its kernels and time it. Raise an error if it must not be written."""
        inherited_fault = check_format(model, self.source.proto)
        warnings = [inherited_fault] if inherited_fault else []
        if self.target.runtime.is_host:
            return self._on_onnxruntime(model, warnings)
        return self._on_other_runtime(model, warnings)

    def load(self, model: onnx.ModelProto) -> Executable:
        """Load a model as the target would run it, with no checks."""
        if self.target.runtime.is_host:
            return Runnable(model, _NAME, arithmetic=self.target.arithmetic)
        return load_on(self.target.runtime, model, _NAME)

    def timed(self, *models: onnx.ModelProto) -> list[Runnable]:
        """Load models for timing: with the stopwatch's threads and this CPU's own arithmetic."""
        return [Runnable(model, "the model", threads=self.watch.threads) for model in models]

    @property
    def _unrounded_reference(self) -> Executable:
        return unrounded(self.source.proto) if self.source.is_quantized else self.reference

    def _on_onnxruntime(self, model: onnx.ModelProto, warnings: list[str]) -> TargetCheck:
        kernels = count_kernels(optimized(model, _NAME))
        if not self.source.is_quantized:  # Otherwise the weights are not oxq's choice.
            check_saturation(kernels, self.target)
        if kernels.saturating and this_cpu_saturates():
            warnings.append(self._saturation_warning(kernels))

        load = partial(Runnable, arithmetic="exact" if kernels.saturating else "native")
        fused = load(model, _NAME)
        check_fusion(self._unrounded_reference, model, load, fused, self.samples)

        if not self.target.is_timed_on_host:
            return TargetCheck(self.target.runtime.basis, kernels, fused, None, warnings)
        is_loaded_as_deployed = self.watch.threads == 1 and not kernels.saturating and not self.source.is_quantized
        pair = [self.reference, fused] if is_loaded_as_deployed else self.timed(self.source.proto, model)
        speed = self.watch.speed(*pair)
        token_speed = self.watch.token_speed(self.samples.decoder, *pair)
        return TargetCheck(self.target.runtime.basis, kernels, fused, speed, warnings, token_speed)

    def _saturation_warning(self, kernels: Kernels) -> str:
        advice = "Start from the float model." if self.target.form.pair_safe else "--target cpu is right on all."
        return (
            f"This CPU would saturate in {kernels.saturating} kernels and give wrong results, as any x86 without "
            f"VNNI does. The fidelity figure is that of a CPU that does not. {advice}"
        )

    def _on_other_runtime(self, model: onnx.ModelProto, warnings: list[str]) -> TargetCheck:
        runtime = self.target.runtime
        loaded = load_on(runtime, model, _NAME, self.watch.threads)
        census = runtime.census(model, _NAME)
        if runtime.runs_here:
            gap = runtime_gap(runtime.name, self._unrounded_reference, model, runtime.load, loaded, self.samples)
            if gap:
                warnings.append(f"{gap} Please report it. --keep-float may get around it.")
        speed = None
        if runtime.runs_here and runtime.can_be_timed:
            original = runtime.load(self.source.proto, "the model", self.watch.threads)
            speed = self.watch.speed(original, loaded)
        return TargetCheck(runtime.basis, census.kernels, loaded, speed, warnings + census.faults)
