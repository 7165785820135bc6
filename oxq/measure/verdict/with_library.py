"""Time and judge a model that has fused ops with their library too."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import onnx

from oxq.errors import OxqError
from oxq.facts.parts import FusedRun
from oxq.fused import DOMAIN, fused_ops_library
from oxq.fused.contract import MOST_NAMES, RoundingKind
from oxq.fused.names import FLOAT_OPS, op_called, overloaded_names, unoffered_calls
from oxq.measure.timing import Stopwatch
from oxq.measure.verdict.judge import Judgement
from oxq.measure.verdict.ruling import severity
from oxq.models.runnable import Loader, Runnable
from oxq.runtime import VERSION, Arithmetic, optimized

_NAME = "the model with fused ops"
# Fused ops give the codes that their functions do, but for a rare tie.
_MAX_GAP_DB = 1.0
# A fused block's kernel rounds its pixels, which its function does not. It only has to reach this.
_MIN_BLOCK_SQNR_DB = 25.0
_DENSE_STAGES = ("expand", "squeeze", "excite", "project", "conv")
# The first onnxruntime that tells functions of one name apart.
_KNOWS_OVERLOADS = (1, 27)


@dataclass(frozen=True)
class LibraryComparison:
    """What was found of a model with the library of fused ops and without it."""

    #: The worse of the two.
    judgement: Judgement
    #: None if the model was not run with the library.
    fused: FusedRun | None
    warnings: list[str]


def has_fused_ops(model: onnx.ModelProto) -> bool:
    """Return whether the model has any op that the library would take over."""
    return any(function.domain == DOMAIN for function in model.functions)


def library_fault() -> str:
    """Say why the library is not at hand. The result is empty if it is."""
    try:
        fused_ops_library()
    except OxqError as error:
        return str(error)
    return ""


def check_overloads(model: onnx.ModelProto, what: str) -> None:
    """Refuse a model whose functions this onnxruntime would take for each other, and so run wrongly with no error."""
    version = tuple(int(part) for part in VERSION.split(".")[:2])
    if version < _KNOWS_OVERLOADS and (names := overloaded_names(model)):
        raise OxqError(
            f"onnxruntime {VERSION} cannot run {what} rightly: several of its functions are named {names[0]!r}, as in "
            "the fused files of earlier releases. Quantize again or replay its plan, or use onnxruntime 1.27 or later."
        )


def timed_with_library(model: onnx.ModelProto, what: str, watch: Stopwatch) -> tuple[FusedRun | None, list[str]]:
    """Count the library's kernels in a model, and time it with the library beside itself without.

    Return those facts and any warnings. If there is no library, there are no facts, and a warning says why.
    """
    check_overloads(model, what)
    if fault := library_fault():
        return None, [f"The model was run only without its library of fused ops. {fault}"]
    kernels = [node for node in optimized(model, what, fused=True).graph.node if node.domain == DOMAIN]
    blocks = [node for node in kernels if op_called(node.op_type) in FLOAT_OPS]
    dense_stages = [attribute for node in blocks for attribute in node.attribute if attribute.name in _DENSE_STAGES]
    without_library = Runnable(model, what, threads=watch.threads, fused=False)
    with_library = Runnable(model, what, threads=watch.threads, fused=True)
    run = FusedRun(
        kernels=len(kernels),
        over_stock=watch.speed(without_library, with_library),
        blocks=len(blocks),
        dense_layers=len(dense_stages),
        integer_layers=sum(map(_is_integer, dense_stages)),
    )
    if left := unoffered_calls(model):
        return run, [f"The library takes {MOST_NAMES} functions of each op, so {left} calls run as they do without it."]
    return run, []


def _is_integer(stage: onnx.AttributeProto) -> bool:
    """Whether a layer rounds its input, as its last number says. Winograd's `conv` always does, to 16 bits."""
    return stage.name == "conv" or stage.ints[-1] != RoundingKind.UNROUNDED


def judge_with_library(
    model: onnx.ModelProto,
    original: onnx.ModelProto,
    stock: Judgement,
    judge: Callable[[Loader], Judgement],
    watch: Stopwatch,
    arithmetic: Arithmetic,
) -> LibraryComparison:
    """Judge and time a model with the library, if it has fused ops. `stock` is what was found without it."""
    if not has_fused_ops(model):
        return LibraryComparison(stock, None, [])
    run, warnings = timed_with_library(model, _NAME, watch)
    if not run:
        return LibraryComparison(stock, None, warnings)

    fused = judge(partial(Runnable, what=_NAME, arithmetic=arithmetic, fused=True))
    speed = watch.speed(
        Runnable(original, "the model", threads=watch.threads),
        Runnable(model, _NAME, threads=watch.threads, fused=True),
    )
    run = replace(run, speed=speed, sqnr_db=fused.sqnr_db, verdict=fused.worst.verdict)

    has_gap = fused.sqnr_db < stock.sqnr_db - _MAX_GAP_DB
    is_close_enough = fused.worst.verdict == stock.worst.verdict and fused.sqnr_db >= _MIN_BLOCK_SQNR_DB
    if has_gap and not (run.blocks and is_close_enough):
        warnings += [f"With its library the model gives {fused.sqnr_db:.1f} dB, and without it {stock.sqnr_db:.1f}."]

    # Of two equal verdicts the first is reported, and a model with fused blocks is meant to run with the library.
    judgements = (fused, stock) if run.blocks else (stock, fused)
    worse = max(judgements, key=lambda judgement: severity(judgement.worst.verdict))
    return LibraryComparison(worse, run, warnings)
