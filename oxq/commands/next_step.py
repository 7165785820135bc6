"""What a user should do with a result."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oxq.config import Config
from oxq.facts.parts import FrontierPoint, Speed
from oxq.measure.verdict import limits
from oxq.measure.verdict.judge import Judgement
from oxq.measure.verdict.ruling import DEGRADED, UNPROVEN

# This halves the size of the errors, and about halves the decisions that are lost.
_ADVISED_GAIN_DB = 6
# Nobody would notice a smaller gain in speed.
_LEAST_GAIN = 1.05


def next_step(judgement: Judgement, mend: str, *, generated: bool, uses_library: bool, speed: Speed | None) -> str:
    """`speed` is that of the model as it is meant to run, or None if its target was not timed."""
    if judgement.worst.verdict == DEGRADED:
        return mend
    if generated:
        return "Give real samples with --data, to learn whether it is faithful."
    if judgement.worst.verdict == UNPROVEN:
        return "Settle the verdict before you deploy it: the warning below says how."
    if not speed or not speed.is_known:
        return "It is faithful, but its speed is not known. Time it where it will run."
    if any(limits.speed_warnings(speed)):
        return "It is faithful, but slower on this CPU: see the warning below."
    if speed.speedup < _LEAST_GAIN:
        return "It is faithful, but no faster on this CPU. Deploy it only if its size is what you need."
    if speed.is_tie:
        return "It is faithful, but this run could not show that it is faster. Time it where it will run."
    if uses_library:
        return "Deploy it with the library that `oxq fused-ops` writes."
    return "It is ready to deploy."


def mend_for(config: Config, judgement: Judgement, frontier: Sequence[FrontierPoint]) -> str:
    """Say what to try on a degraded model."""
    worst = judgement.worst
    if config.plan:
        return "Make a new plan, on samples like these."
    if config.io != "float":
        return f"First try it without --io {config.io}: one 8-bit scale may be too coarse for an input or an output."
    if config.fast:
        return "Leave out --fast."
    limit = "--min-agreement 97" if worst.agreement is not None else f"--min-sqnr {max(worst.sqnr_db, 0) + 10:.0f}"
    advice = f"Try {limit}: it keeps the most sensitive layers in float until that is met."
    now = next((point.estimated_db for point in frontier if point.chosen), math.inf)
    if not (better := next((p for p in frontier[:-1] if p.flag and p.estimated_db >= now + _ADVISED_GAIN_DB), None)):
        return advice
    speed = f", at about {better.estimated_speedup:.1f}× float's speed" if better.estimated_speedup else ""
    return f"{advice} Or {better.flag} should gain {better.estimated_db - now:.0f} dB{speed}."
