"""Run a model that has fused ops with their library too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import onnx

from oxq.errors import OxqError
from oxq.facts.parts import FusedRun
from oxq.fused import DOMAIN, fused_ops_library
from oxq.measure.timing import Stopwatch
from oxq.measure.verdict.judge import Judgement
from oxq.measure.verdict.ruling import RANKS
from oxq.models.runnable import Executable, Runnable
from oxq.runtime import Arithmetic, optimized

# Fused ops give the codes that their functions do, but for a rare tie. Only a block's kernel rounds its pixels.
_MOST_GAP_DB, _LEAST_BLOCK_DB = 1.0, 25.0
_DENSE_STAGES = ("expand", "squeeze", "excite", "project")


@dataclass(frozen=True)
class BothWays:
    #: The worse of the two.
    judgement: Judgement
    fused: FusedRun | None
    warnings: list[str]


def has_fused_ops(model: onnx.ModelProto) -> bool:
    return any(function.domain == DOMAIN for function in model.functions)


def library_fault() -> str:
    """Say why the library cannot be built, if it cannot."""
    try:
        fused_ops_library()
    except OxqError as error:
        return str(error)
    return ""


def timed_with_library(model: onnx.ModelProto, what: str, watch: Stopwatch) -> tuple[FusedRun | None, list[str]]:
    """With a warning in its place, if there is no library."""
    if fault := library_fault():
        return None, [f"The model was run only without its library of fused ops. {fault}"]
    kernels = [node for node in optimized(model, what, fused=True).graph.node if node.domain == DOMAIN]
    blocks = [node for node in kernels if node.op_type == "Block"]
    dense = [each.ints[-1] for node in blocks for each in node.attribute if each.name in _DENSE_STAGES]
    pair = [Runnable(model, what, threads=watch.threads, fused=fused) for fused in (False, True)]
    return FusedRun(
        len(kernels), watch.speed(*pair), blocks=len(blocks), dense_layers=len(dense), integer_layers=sum(dense)
    ), []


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
    is_good_enough = run.blocks and found.worst.verdict == stock.worst.verdict and found.sqnr_db >= _LEAST_BLOCK_DB
    if found.sqnr_db < stock.sqnr_db - _MOST_GAP_DB and not is_good_enough:
        warnings = [f"With its library the model gives {found.sqnr_db:.1f} dB, and without it {stock.sqnr_db:.1f}."]
    in_order = (found, stock) if run.blocks else (stock, found)
    worse = max(in_order, key=lambda each: RANKS.index(each.worst.verdict or ""))
    return BothWays(worse, replace(run, speed=speed, sqnr_db=found.sqnr_db, verdict=found.worst.verdict), warnings)
