"""From the evidence on a task to faithful, degraded or unproven, with the reason."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from oxq.measure.evidence import Evidence
from oxq.measure.fidelity import decibels
from oxq.measure.intervals import Share
from oxq.measure.tasks.classes import Classes
from oxq.measure.tasks.task import Criterion

FAITHFUL, UNPROVEN, DEGRADED = RANKS = ("faithful", "unproven", "degraded")
# With fewer, no interval can speak for the samples that were not seen.
_LEAST_TO_PASS, _LEAST_TO_FAIL = 8, 3
# "About": 94.5% still rounds to 95.
_LEEWAY = 1.1


@dataclass(frozen=True)
class Ruling:
    verdict: str
    #: Why, if it is not faithful.
    reason: str = ""


def rule(evidence: Evidence, shares: Sequence[Share | None], doubt: str) -> Ruling:
    """`doubt` says why these samples cannot prove a model good, if they cannot."""
    criteria, count = evidence.task.criteria, evidence.deciding_samples
    measured = [(criterion, share) for criterion, share in zip(criteria, shares, strict=True) if share]
    if evidence.broken:
        return Ruling(DEGRADED, f"int8 gave NaN or infinity on {evidence.broken} samples where float did not")
    for criterion, share in measured:
        if share.low > criterion.good and count >= _LEAST_TO_FAIL:
            is_guess = isinstance(evidence.task, Classes) and evidence.task.is_guess
            hint = ". If these are not class scores, give --task values" if is_guess else ""
            return Ruling(DEGRADED, _figure(criterion, share) + hint)
    if doubt:
        poor = [_figure(criterion, share) for criterion, share in measured if share.value > criterion.tolerable]
        return Ruling(UNPROVEN, f"{doubt}. So far it looks poor: {poor[0]}" if poor else doubt)
    if not evidence.has_values:
        return Ruling(
            UNPROVEN, "float gave only NaN or empty tensors, so nothing was compared. Give samples that it can work on"
        )
    if not evidence.varies:
        return Ruling(UNPROVEN, "float gave the same result on every sample. Give samples that it tells apart")
    if count < _LEAST_TO_PASS and criteria[0].unit == "decisions":
        return Ruling(
            UNPROVEN,
            f"there are {criteria[0].subject} in only {count} of the samples compared. Give more, or check the --task",
        )
    if count < _LEAST_TO_PASS:
        return Ruling(UNPROVEN, f"only {count} samples were compared. Give more")
    for criterion, share in measured:
        if criterion.is_guard and share.low < criterion.good / 2:
            continue
        if share.value > _LEEWAY * criterion.good or share.high > criterion.tolerable:
            return Ruling(
                UNPROVEN, f"{_figure(criterion, share)}. {_what_would_settle(criterion, share, evidence.breadth)}"
            )
    return Ruling(FAITHFUL)


def _what_would_settle(criterion: Criterion, share: Share, count: int) -> str:
    """An interval narrows with the root of the number of samples, and faster while few decisions are lost."""
    if share.value > _LEEWAY * criterion.good:
        needed = count * ((share.value - share.low) / (share.value - criterion.good)) ** 2
        hope = "would show whether it is degraded"
    else:
        needed = count * ((share.high - share.value) / (criterion.tolerable - share.value)) ** 2
        hope = "should settle it"
    enough = max(int(float(f"{min(needed, 1e5):.1g}")), 2 * count)
    return f"About {enough} samples that set no scale {hope}: give them to oxq diff"


def _figure(criterion: Criterion, share: Share) -> str:
    def shown(lost: float) -> str:
        if criterion.unit == "decisions":
            return f"{100 * (1 - lost):.1f}%"
        return f"{1 - lost:.3f}" if criterion.unit == "cosine" else f"{decibels(1, lost):.1f} dB"

    figure = f"{shown(share.value)} ({shown(share.high)} to {shown(share.low)})"
    findings = {
        "decisions": f"{figure} of float's {criterion.subject} are kept",
        "cosine": f"about their mean, the vectors have a cosine of {figure}",
        "power": f"the error in {criterion.subject} is {figure} under their spread",
    }
    return f"{findings[criterion.unit]}, where {shown(criterion.good)} is wanted"
