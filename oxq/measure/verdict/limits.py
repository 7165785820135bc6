"""Compare measurements with limits. Missing one of oxq's own gives a warning, and one of the user's a shortfall."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import onnx

from oxq import bulk
from oxq.config import Config, by_output
from oxq.errors import OxqError
from oxq.facts.commands import Verdict
from oxq.facts.parts import Kernels, LabelScore, OutputFidelity, Speed
from oxq.measure.verdict.judge import Judgement
from oxq.measure.verdict.ruling import DEGRADED, FAITHFUL

# A smaller loss of speed is not worth a warning.
_MIN_SPEEDUP = 0.97
# Under this percent, labels that do not fit are likelier than so poor a model.
_MIN_PLAUSIBLE_ACCURACY = 25
_DECISION_TASKS = ("classes", "boxes", "mask", "keypoints", "ranking")


def verdict_of(judgement: Judgement) -> dict[str, Any]:
    """Return the fields of a `Verdict`, taken from the worst output."""
    return {field.name: getattr(judgement.worst, field.name) for field in fields(Verdict)}


def verdict_warnings(outputs: Sequence[OutputFidelity], advice: str) -> Iterator[str]:
    """Yield a warning for each reason why outputs are not faithful. `advice` is what to try for a degraded one."""
    for output in outputs:
        if output.shape_mismatches and output.verdict != FAITHFUL:
            yield f"Output {output.name!r} had another shape than float's on {output.shape_mismatches} calls."

    names_by_ruling: dict[tuple[str | None, str], list[str]] = {}
    for output in outputs:
        if output.reason:
            names_by_ruling.setdefault((output.verdict, output.reason), []).append(repr(output.name))
    for (verdict, reason), names in names_by_ruling.items():
        where = "" if len(names) == len(outputs) else f" in {' and '.join(names)}"
        if verdict == DEGRADED:
            yield f"Fidelity is poor{where}: {reason}. {advice}".strip()
        else:
            yield f"Fidelity is unproven{where}: {reason}."


def label_warnings(score: LabelScore | None) -> Iterator[str]:
    """Yield a warning if float's accuracy is so low that the labels are probably wrong."""
    if score and score.metric == "accuracy" and score.float_value < _MIN_PLAUSIBLE_ACCURACY:
        yield (
            f"Float itself gets only {score.float_value:.1f}% of the labels right. Check their order, and that their "
            "classes are numbered as the model's are: a class that no sample has shifts the numbers of later names."
        )


def speed_warnings(speed: Speed | None, advice: str = "", reference: str = "float") -> Iterator[str]:
    """Yield a warning if int8 is clearly slower than the reference."""
    if speed and speed.speedup < _MIN_SPEEDUP and not speed.is_tie:
        yield f"int8 is slower than {reference} on this CPU: {speed.speedup:.2f}× its speed. {advice}".strip()


def saturation_warnings(kernels: Kernels) -> Iterator[str]:
    """Yield a warning if any kernel can saturate."""
    if kernels.saturating:
        yield f"{kernels.saturating} kernels can saturate, and so give wrong results, on x86 without VNNI."


def has_limits(config: Config) -> bool:
    """Return whether the user set a limit on the SQNR, the agreement or a metric of their own."""
    return has_fidelity_limits(config) or config.metric is not None


def has_fidelity_limits(config: Config) -> bool:
    """Return whether the user set a limit on the SQNR or the agreement."""
    return config.min_sqnr is not None or config.min_agreement is not None


def fidelity_shortfalls(outputs: Sequence[OutputFidelity], config: Config) -> list[str]:
    """List each limit on SQNR or agreement that an output misses. Raise an error for a limit that fits no output."""
    names = [output.name for output in outputs]
    min_sqnrs = by_output("min_sqnr", config.min_sqnr, names)
    min_agreements = by_output("min_agreement", config.min_agreement, names)
    deciding = {output.name for output in outputs if output.task in _DECISION_TASKS}
    if (min_agreements and not deciding) or not _named_outputs(config.min_agreement) <= deciding:
        raise OxqError(
            "min_agreement needs an output with class scores, boxes, a mask, keypoints or a ranking. "
            "Use min_sqnr, --task or --postprocess."
        )
    if min_sqnrs and all(output.is_text for output in outputs):
        raise OxqError("min_sqnr needs an output that is a tensor of numbers, and the model has none.")

    any_decided = any(output.agreement is not None for output in outputs if output.name in deciding)
    shortfalls: list[str] = []
    for output in outputs:
        if output.name in min_sqnrs and not output.is_text:
            shortfalls += _sqnr_shortfalls(output, min_sqnrs[output.name])
        if output.name in deciding and min_agreements.get(output.name):
            shortfalls += _agreement_shortfalls(output, min_agreements[output.name], any_decided=any_decided)
    return shortfalls


def _named_outputs(option: object) -> set[str]:
    return set(option) - {"*"} if isinstance(option, Mapping) else set()


def _sqnr_shortfalls(output: OutputFidelity, limit: float) -> list[str]:
    if output.sqnr_db >= limit:
        return []
    return [f"{output.name!r} has {rounded_down(output.sqnr_db, 1)} dB, not {limit:g}"]


def _agreement_shortfalls(output: OutputFidelity, limit: float, *, any_decided: bool) -> list[str]:
    """Check one output's agreement. One that made no decision passes, as long as some other output made any."""
    if output.agreement is None and not any_decided:
        return [f"{output.name!r} made no decision on these samples, so {limit:g}% cannot be shown"]
    if output.agreement is not None and output.agreement < limit:
        return [f"{output.name!r} agrees on {rounded_down(output.agreement, 1)}%, not {limit:g}"]
    return []


def metric_score(config: Config, model: onnx.ModelProto) -> float:
    """Score the float model with the user's metric. Raise an error unless that is a finite number."""
    assert config.metric
    score = float(config.metric(bulk.whole(model)))
    if not math.isfinite(score):
        raise OxqError(f"The metric gives {score} for the float model. It must return a finite number.")
    return score


def metric_shortfalls(config: Config, float_score: float, model: onnx.ModelProto) -> list[str]:
    """Score a quantized model with the user's metric, and return a shortfall if it drops too far under float's."""
    assert config.metric and config.max_drop is not None
    drop = float_score - float(config.metric(bulk.whole(model)))
    if drop <= config.max_drop:
        return []
    return [f"the metric drops by {drop:.4g}, not at most {config.max_drop:g}"]


def verdict_shortfalls(verdict: str | None, config: Config) -> list[str]:
    """Return a shortfall if the user requires a faithful model, and this is not one."""
    if config.require_faithful and verdict != FAITHFUL:
        return [f"the verdict is {verdict}, not faithful"]
    return []


def rounded_down(value: float, digits: int) -> str:
    """Format a figure rounded down, so that one that misses its limit never seems to meet it."""
    return f"{np.floor(value * 10**digits) / 10**digits:.{digits}f}"
