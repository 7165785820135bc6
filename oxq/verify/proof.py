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
from oxq.verify.fidelity import Comparison, outputs_of
from oxq.verify.kernels import count_kernels
from oxq.verify.runnable import Runnable
from oxq.verify.soundness import check_format, check_fusion
from oxq.verify.timing import measure_speed

_NAME = "the int8 model"
_TIMING_SECONDS = 0.15


@dataclass(frozen=True)
class Proof:
    kernels: Kernels
    fidelity: Comparison
    speed: Speed
    checker_warning: str


def prove(
    original: onnx.ModelProto,
    reference: Runnable,
    model: onnx.ModelProto,
    target: Target,
    samples: Samples,
    feed: Feed,
    batch: int,
    threads: int,
) -> Proof:
    warning = check_format(model, original)
    kernels = count_kernels(optimized(model, _NAME))
    if target.pair_safe and kernels.saturating:
        raise OxqError(
            f"{kernels.saturating} kernels of the result could saturate. This is a fault in oxq: please report it."
        )
    fused = Runnable(model, _NAME, exact=not target.pair_safe)
    check_fusion(reference, fused, Runnable(model, _NAME, level="none"), samples)
    fidelity = Comparison(zip(outputs_of(reference, samples), outputs_of(fused, samples), strict=True))
    if threads > 1 or not target.pair_safe:
        reference, fused = (Runnable(m, "the model", threads=threads) for m in (original, model))
    return Proof(kernels, fidelity, measure_speed(reference, fused, feed, batch, threads, _TIMING_SECONDS), warning)
