"""Turn the evidence on a task into faithful, degraded or unproven, with the reason."""

from __future__ import annotations

from dataclasses import dataclass, replace

from oxq.measure.sqnr import decibels
from oxq.measure.tasks.task import Criterion
from oxq.measure.verdict.evidence import Evidence
from oxq.measure.verdict.intervals import Estimate
from oxq.measure.verdict.part_losses import WorstPart

FAITHFUL = "faithful"
UNPROVEN = "unproven"
DEGRADED = "degraded"
#: From the best to the worst.
VERDICTS = (FAITHFUL, UNPROVEN, DEGRADED)

#: With fewer, no interval can speak for the samples that were not seen.
MIN_SAMPLES_TO_PASS = 8
_MIN_SAMPLES_TO_FAIL = 3
# A criterion's `max_loss` is met within this factor: 94.5% still rounds to 95.
_ROUNDING_ALLOWANCE = 1.1
# No class, label, channel or tail may lose more than this share of itself.
_MAX_PART_LOSS = 0.5
# A guardrail or a part that has surely lost this share of what it may leaves the verdict unproven.
_SUSPICIOUS_SHARE = 0.5
#: No advice asks for more samples than this.
MAX_ADVISED_SAMPLES = 100_000

_OWN_DECISIONS = "Give the function that makes your decisions, with --postprocess"
_IF_MISREAD = "If the output is misread, give the function that makes your decisions, with --postprocess"

_Measured = list[tuple[Criterion, Estimate]]


@dataclass(frozen=True)
class Ruling:
    """A verdict on one task."""

    verdict: str
    #: Why, if it is not faithful.
    reason: str = ""
    #: It is unproven, and a few times as many samples could well show it faithful.
    wants_samples: bool = False


def severity(verdict: str | None) -> int:
    """Return a key by which worse verdicts sort later."""
    return VERDICTS.index(verdict or "")


def rule(evidence: Evidence, run_length: int, caveat: str) -> Ruling:
    """Return the verdict on a task. It is unproven if the task's alternative readings disagree with it.

    `caveat` says why these samples cannot show a model to be faithful, if they cannot. Each run of `run_length` samples
    counts as one.
    """
    ruling = _rule_one_reading(evidence, _measure(evidence, run_length), caveat)
    for alternative in evidence.alternatives:
        measured = _measure(alternative, run_length)
        other = _rule_one_reading(alternative, measured, caveat)
        if ruling.verdict == DEGRADED:
            looks_good = other.verdict != DEGRADED and _meets_all(measured)
            if looks_good and not evidence.nonfinite_samples:
                return _disagreement(worse=evidence, reason=ruling.reason, better=alternative)
        elif other.verdict == DEGRADED and evidence.only_class is not None:
            return other  # A constant would keep every choice too.
        elif ruling.verdict == FAITHFUL and other.verdict != FAITHFUL and not _is_tolerable(alternative, measured):
            disagreement = _disagreement(worse=alternative, reason=other.reason, better=evidence)
            return replace(disagreement, wants_samples=other.wants_samples)
    return ruling


def meets_bounds(evidence: Evidence) -> bool:
    """Whether every estimate is within its bound, however wide its interval is."""
    return all(estimate.value <= criterion.max_loss for criterion, estimate in _measure(evidence, run_length=1))


def _measure(evidence: Evidence, run_length: int) -> _Measured:
    """Pair each criterion with its estimate, leaving out those that had nothing to lose."""
    pairs = zip(evidence.task.criteria, evidence.estimates(run_length), strict=True)
    return [(criterion, estimate) for criterion, estimate in pairs if estimate]


def _meets_all(measured: _Measured) -> bool:
    return all(estimate.value <= criterion.max_loss for criterion, estimate in measured)


def _is_tolerable(alternative: Evidence, measured: _Measured) -> bool:
    """Return whether a second reading is good enough. Scores that keep their choices need only be fair as values."""
    part = alternative.parts.worst
    if part and part.lost_lower_bound > _MAX_PART_LOSS:
        return False
    if any(criterion.counts_decisions for criterion, _ in measured):
        return False
    return all(estimate.value <= criterion.max_upper_bound for criterion, estimate in measured)


def _disagreement(worse: Evidence, reason: str, better: Evidence) -> Ruling:
    kinds = dict.fromkeys([worse.task.kind, better.task.kind])
    options = " or ".join(f"--task {kind}" for kind in kinds)
    return Ruling(
        UNPROVEN,
        f"read as {better.task.reading}, it is close to float. Read as {worse.task.reading}, {reason}. "
        f"{_OWN_DECISIONS}, or say how to read it with {options}",
    )


def _rule_one_reading(evidence: Evidence, measured: _Measured, caveat: str) -> Ruling:
    if reason := _why_degraded(evidence, measured):
        return Ruling(DEGRADED, reason)
    if caveat:
        return Ruling(UNPROVEN, _with_first_impression(caveat, measured))
    if reason := _why_too_little_evidence(evidence):
        return Ruling(UNPROVEN, reason, wants_samples=evidence.has_values)
    if reason := _why_inconclusive(evidence, measured):
        return Ruling(UNPROVEN, reason, wants_samples=evidence.only_class is None and _may_yet_pass(evidence, measured))
    return Ruling(FAITHFUL)


def _may_yet_pass(evidence: Evidence, measured: _Measured) -> bool:
    """Return whether the figures pass, but for a count. A few samples can be far off in that, and in little else."""
    missed = [criterion for criterion, estimate in measured if _loses_too_much(criterion, estimate)]
    return not missed or (not evidence.uses_margins and all(criterion.counts_decisions for criterion in missed))


def _why_degraded(evidence: Evidence, measured: _Measured) -> str | None:
    if evidence.nonfinite_samples:
        return f"int8 gave NaN or infinity on {evidence.nonfinite_samples} samples where float did not"
    if evidence.informative_samples >= _MIN_SAMPLES_TO_FAIL:
        for criterion, estimate in measured:
            if estimate.low > criterion.max_loss:
                return finding(criterion, estimate)
    part = evidence.parts.worst
    if part and part.lost_lower_bound > _MAX_PART_LOSS:
        return _part_finding(evidence, part)
    return None


def _with_first_impression(caveat: str, measured: _Measured) -> str:
    for criterion, estimate in measured:
        if estimate.value > criterion.max_upper_bound:
            return f"{caveat}. So far it looks poor: {finding(criterion, estimate)}"
    return caveat


def _why_too_little_evidence(evidence: Evidence) -> str | None:
    if not evidence.has_values:
        return "float gave only NaN or empty tensors, so nothing was compared. Give samples that it can work on"
    if not evidence.varies:
        return "float gave the same result on every sample. Give samples that it tells apart"
    count = evidence.informative_samples
    if count >= MIN_SAMPLES_TO_PASS:
        return None
    if evidence.task.makes_decisions:
        subject = evidence.task.criteria[0].subject
        return f"there are {subject} in only {count} of the samples compared. Give more. {_IF_MISREAD}"
    return f"only {count} samples were compared. Give more"


def _why_inconclusive(evidence: Evidence, measured: _Measured) -> str | None:
    for criterion, estimate in measured:
        if criterion.is_guardrail and estimate.low < _SUSPICIOUS_SHARE * criterion.max_loss:
            continue
        if _loses_too_much(criterion, estimate) or estimate.high > criterion.max_upper_bound:
            advice = _what_would_settle(criterion, estimate, evidence.effective_samples)
            return f"{finding(criterion, estimate)}. {advice}"
    part = evidence.parts.worst
    if part and part.lost_lower_bound > _SUSPICIOUS_SHARE * _MAX_PART_LOSS:
        return f"{_part_finding(evidence, part)}. Give more such samples to oxq diff"
    if evidence.only_class is not None:
        return (
            f"no sample gave any class but {evidence.only_class}, so nothing is known of the others. Give samples of "
            f"those, or --task values if the scores themselves are the result. {_IF_MISREAD}"
        )
    return None


def _loses_too_much(criterion: Criterion, estimate: Estimate) -> bool:
    return estimate.value > _ROUNDING_ALLOWANCE * criterion.max_loss


def _what_would_settle(criterion: Criterion, estimate: Estimate, samples: int) -> str:
    """Say how many samples would take the interval clear of its bound. It narrows with the root of their number."""
    if _loses_too_much(criterion, estimate):
        half_width = estimate.value - estimate.low
        room = estimate.value - criterion.max_loss
        outcome = "would show whether it is degraded"
    else:
        half_width = estimate.high - estimate.value
        room = criterion.max_upper_bound - estimate.value
        outcome = "should settle it"
    needed = min(samples * (half_width / room) ** 2, MAX_ADVISED_SAMPLES)
    advised = max(round_to_digits(needed, 1), 2 * samples)
    return f"About {advised} samples that set no scale {outcome}: give them to oxq diff"


def round_to_digits(count: float, digits: int) -> int:
    """Round a count to this many significant digits."""
    return int(float(f"{count:.{digits}g}"))


def _part_finding(evidence: Evidence, part: WorstPart) -> str:
    return f"{100 * part.lost:.0f}% of {evidence.task.part_name(part.index)} are lost, on {part.samples} samples"


def finding(criterion: Criterion, estimate: Estimate) -> str:
    """Say in words what was measured under a criterion, with its interval and its bound."""

    def shown(lost: float) -> str:
        if criterion.unit == "decisions":
            return f"{100 * (1 - lost):.1f}%"
        if criterion.unit == "cosine":
            return f"{1 - lost:.3f}"
        return f"{decibels(1, lost):.1f} dB"

    figure = f"{shown(estimate.value)} ({shown(estimate.high)} to {shown(estimate.low)})"
    sentences = {
        "decisions": f"{figure} of float's {criterion.subject} are kept",
        "cosine": f"about their mean, the vectors have a cosine of {figure}",
        "power": f"the error in {criterion.subject} is {figure} under their spread",
    }
    return f"{sentences[criterion.unit]}, where {shown(criterion.max_loss)} is wanted"
