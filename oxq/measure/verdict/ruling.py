"""From the evidence on a task to faithful, degraded or unproven, with the reason."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from oxq.measure.sqnr import decibels
from oxq.measure.tasks.task import Criterion
from oxq.measure.verdict.evidence import Evidence
from oxq.measure.verdict.intervals import Share
from oxq.measure.verdict.parts import WorstPart

FAITHFUL, UNPROVEN, DEGRADED = RANKS = ("faithful", "unproven", "degraded")
# With fewer, no interval can speak for the samples that were not seen.
_LEAST_TO_PASS, _LEAST_TO_FAIL = 8, 3
# "About": 94.5% still rounds to 95.
_LEEWAY = 1.1
# No class, label, channel or tail may lose more than this share of itself.
_MOST_OF_A_PART = 0.5


@dataclass(frozen=True)
class Ruling:
    verdict: str
    #: Why, if it is not faithful.
    reason: str = ""


def rule(evidence: Evidence, run: int, doubt: str) -> Ruling:
    """Rule under every reading that fits. `doubt` says why these samples cannot prove a model good, if they cannot.

    Each `run` of samples counts as one.
    """
    ruling = _under_one_reading(evidence, evidence.shares(run), doubt)
    for rival in evidence.rivals:
        shares = rival.shares(run)
        other, measured = _under_one_reading(rival, shares, doubt), _measured(rival, shares)
        if evidence.only_choice is not None and ruling.verdict != DEGRADED and other.verdict == DEGRADED:
            return other  # A constant would keep every choice too.
        looks_good = other.verdict != DEGRADED and all(share.value <= each.good for each, share in measured)
        if ruling.verdict == DEGRADED and looks_good and not evidence.broken:
            return _disagreement(evidence, ruling, rival)
        if ruling.verdict == FAITHFUL and other.verdict != FAITHFUL and not _is_passable(rival, measured):
            return _disagreement(rival, other, evidence)
    return ruling


def _measured(evidence: Evidence, shares: Sequence[Share | None]) -> list[tuple[Criterion, Share]]:
    return [(criterion, share) for criterion, share in zip(evidence.task.criteria, shares, strict=True) if share]


def _is_passable(rival: Evidence, measured: Sequence[tuple[Criterion, Share]]) -> bool:
    """Scores that keep their choices need only be tolerable as values."""
    part = rival.parts.worst
    is_whole = not part or part.least_lost <= _MOST_OF_A_PART
    return is_whole and all(each.unit != "decisions" and share.value <= each.tolerable for each, share in measured)


def _disagreement(worse: Evidence, ruling: Ruling, better: Evidence) -> Ruling:
    options = " or ".join(dict.fromkeys(f"--task {each.task.kind}" for each in (worse, better)))
    return Ruling(
        UNPROVEN,
        f"read as {better.task.reading}, it is close to float. Read as {worse.task.reading}, {ruling.reason}. "
        f"Say how to read it, with {options}",
    )


def _under_one_reading(evidence: Evidence, shares: Sequence[Share | None], doubt: str) -> Ruling:
    criteria, count = evidence.task.criteria, evidence.deciding_samples
    measured, part = _measured(evidence, shares), evidence.parts.worst
    if evidence.broken:
        return Ruling(DEGRADED, f"int8 gave NaN or infinity on {evidence.broken} samples where float did not")
    for criterion, share in measured:
        if share.low > criterion.good and count >= _LEAST_TO_FAIL:
            return Ruling(DEGRADED, finding(criterion, share))
    if part and part.least_lost > _MOST_OF_A_PART:
        return Ruling(DEGRADED, _part_figure(evidence, part))
    if doubt:
        poor = [finding(criterion, share) for criterion, share in measured if share.value > criterion.tolerable]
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
                UNPROVEN, f"{finding(criterion, share)}. {_what_would_settle(criterion, share, evidence.breadth)}"
            )
    if part and part.least_lost > _MOST_OF_A_PART / 2:
        return Ruling(UNPROVEN, f"{_part_figure(evidence, part)}. Give more such samples to oxq diff")
    if (only := evidence.only_choice) is not None:
        reason = f"no sample gave any class but {only}, so nothing is known of the others. Give samples of those"
        return Ruling(UNPROVEN, f"{reason}, or --task values if the scores themselves are the result")
    return Ruling(FAITHFUL)


def _part_figure(evidence: Evidence, part: WorstPart) -> str:
    return f"{100 * part.lost:.0f}% of {evidence.task.part_name(part.index)} are lost, on {part.samples} samples"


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


def finding(criterion: Criterion, share: Share) -> str:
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
