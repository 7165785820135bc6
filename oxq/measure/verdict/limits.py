"""Hold measurements against limits, the user's and oxq's own."""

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
_SLOWER = 0.97
# Under this percent, labels that do not fit are likelier than so poor a model.
_LEAST_LIKELY_ACCURACY = 25


def verdict_of(judgement: Judgement) -> dict[str, Any]:
    """The fields of a `Verdict`."""
    return {each.name: getattr(judgement.worst, each.name) for each in fields(Verdict)}


def verdict_warnings(outputs: Sequence[OutputFidelity], advice: str) -> Iterator[str]:
    """`advice` is the next thing to try for a degraded one."""
    for output in outputs:
        if output.shape_mismatches and output.verdict != FAITHFUL:
            yield f"Output {output.name!r} had another shape than float's on {output.shape_mismatches} calls."
    names: dict[tuple[str | None, str], list[str]] = {}
    for output in (output for output in outputs if output.reason):
        names.setdefault((output.verdict, output.reason), []).append(repr(output.name))
    for (verdict, reason), group in names.items():
        where = "" if len(group) == len(outputs) else f" in {' and '.join(group)}"
        yield (
            f"Fidelity is poor{where}: {reason}. {advice}".strip()
            if verdict == DEGRADED
            else f"Fidelity is unproven{where}: {reason}."
        )


def label_warnings(score: LabelScore | None) -> Iterator[str]:
    if score and score.metric == "accuracy" and score.float_value < _LEAST_LIKELY_ACCURACY:
        yield (
            f"Float itself gets only {score.float_value:.1f}% of the labels right. Check their order, and that their "
            "classes are numbered as the model's are: a class that no sample has shifts the numbers of later names."
        )


def speed_warnings(speed: Speed | None, advice: str = "", reference: str = "float") -> Iterator[str]:
    if speed and speed.speedup < _SLOWER and not speed.is_tie:
        yield f"int8 is slower than {reference} on this CPU: {speed.speedup:.2f}× its speed. {advice}".strip()


def saturation_warnings(kernels: Kernels) -> Iterator[str]:
    if kernels.saturating:
        yield f"{kernels.saturating} kernels can saturate, and so give wrong results, on x86 without VNNI."


def has_limits(config: Config) -> bool:
    return has_fidelity_limits(config) or config.metric is not None


def has_fidelity_limits(config: Config) -> bool:
    return config.min_sqnr is not None or config.min_agreement is not None


def fidelity_shortfalls(outputs: Sequence[OutputFidelity], config: Config) -> list[str]:
    """Figures are rounded down, so that one that misses never seems to meet its limit."""
    names = [output.name for output in outputs]
    least_db, least_kept = (
        by_output(option, getattr(config, option), names) for option in ("min_sqnr", "min_agreement")
    )
    deciding = [output for output in outputs if output.task in ("classes", "boxes", "mask", "keypoints")]
    named = set(config.min_agreement) - {"*"} if isinstance(config.min_agreement, Mapping) else set()
    if (least_kept and not deciding) or named - {output.name for output in deciding}:
        raise OxqError(
            "min_agreement needs an output with class scores, boxes, a mask or keypoints. Use min_sqnr, or --task."
        )
    if least_db and all(output.is_text for output in outputs):
        raise OxqError("min_sqnr needs an output that is a tensor of numbers, and the model has none.")
    missed = []
    for output in outputs:
        if output.name in least_db and not output.is_text and not output.sqnr_db >= least_db[output.name]:
            missed.append(f"{output.name!r} has {rounded_down(output.sqnr_db, 1)} dB, not {least_db[output.name]:g}")
        if output not in deciding or not (least := least_kept.get(output.name)):
            continue
        if output.agreement is None and len(deciding) == sum(other.agreement is None for other in deciding):
            missed.append(f"{output.name!r} made no decision on these samples, so {least:g}% cannot be shown")
        elif output.agreement is not None and output.agreement < least:
            missed.append(f"{output.name!r} agrees on {rounded_down(output.agreement, 1)}%, not {least:g}")
    return missed


def metric_score(config: Config, model: onnx.ModelProto) -> float:
    """Of the float model."""
    assert config.metric
    if not math.isfinite(score := float(config.metric(bulk.whole(model)))):
        raise OxqError(f"The metric gives {score} for the float model. It must return a finite number.")
    return score


def metric_shortfalls(config: Config, float_score: float, model: onnx.ModelProto) -> list[str]:
    assert config.metric and config.max_drop is not None
    drop = float_score - float(config.metric(bulk.whole(model)))
    return [] if drop <= config.max_drop else [f"the metric drops by {drop:.4g}, not at most {config.max_drop:g}"]


def verdict_shortfalls(verdict: str | None, config: Config) -> list[str]:
    return [f"the verdict is {verdict}, not faithful"] if config.require_faithful and verdict != FAITHFUL else []


def rounded_down(value: float, digits: int) -> str:
    return f"{np.floor(value * 10**digits) / 10**digits:.{digits}f}"
