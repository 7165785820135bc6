"""Run a model that has fused ops with their library too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import onnx

from oxq.errors import OxqError
from oxq.facts.parts import FusedRun
from oxq.fused import DOMAIN, fused_ops_library
from oxq.measure.judging import Judgement
from oxq.measure.timing import Stopwatch
from oxq.measure.verdict import RANKS
from oxq.models.runnable import Executable, Runnable
from oxq.runtime import Arithmetic, optimized

# The kernels give the codes that their functions do, but for a rare tie.
_MOST_GAP_DB = 1.0


@dataclass(frozen=True)
class BothWays:
    #: The worse of the two.
    judgement: Judgement
    fused: FusedRun | None
    warnings: list[str]


def has_fused_ops(model: onnx.ModelProto) -> bool:
    return any(function.domain == DOMAIN for function in model.functions)


def timed_with_library(model: onnx.ModelProto, what: str, watch: Stopwatch) -> tuple[FusedRun | None, list[str]]:
    """With a warning in its place, if there is no library."""
    try:
        fused_ops_library()
    except OxqError as error:
        return None, [f"The model was run only without its library of fused ops. {error}"]
    kernels = sum(node.domain == DOMAIN for node in optimized(model, what, fused=True).graph.node)
    pair = [Runnable(model, what, threads=watch.threads, fused=fused) for fused in (False, True)]
    return FusedRun(kernels, watch.speed(*pair)), []


def both_ways(
    model: onnx.ModelProto,
    original: onnx.ModelProto,
    stock: Judgement,
    judge: Callable[[Executable], Judgement],
    watch: Stopwatch,
    arithmetic: Arithmetic,
) -> BothWays:
    """`stock` is what `judge` found without the library."""
    what = "the model with fused ops"
    run, warnings = timed_with_library(model, what, watch) if has_fused_ops(model) else (None, [])
    if not run:
        return BothWays(stock, None, warnings)
    found = judge(Runnable(model, what, arithmetic=arithmetic, fused=True))
    speed = watch.speed(
        Runnable(original, "the model", threads=watch.threads), Runnable(model, what, threads=watch.threads, fused=True)
    )
    if found.sqnr_db < stock.sqnr_db - _MOST_GAP_DB:
        warnings = [f"With its library the model gives {found.sqnr_db:.1f} dB, and without it {stock.sqnr_db:.1f}."]
    worse = max(stock, found, key=lambda each: RANKS.index(each.worst.verdict or ""))
    return BothWays(worse, replace(run, speed=speed, sqnr_db=found.sqnr_db, verdict=found.worst.verdict), warnings)
