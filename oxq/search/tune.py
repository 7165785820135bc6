"""Time alternatives on this CPU, and keep the fastest that is no less faithful."""

from __future__ import annotations

from dataclasses import dataclass, replace

from oxq.allocate import Point
from oxq.config import Config, uses_library
from oxq.facts.parts import Tuning
from oxq.graph import Feed
from oxq.kernels import with_fused_ops
from oxq.measure.timing import cpu_name, race, speedups
from oxq.models.runnable import Runnable
from oxq.noise import error_weight
from oxq.progress import announce, track
from oxq.rewrites.lower import OPTIONAL
from oxq.search.allocation import Freedom
from oxq.search.budget import Budget
from oxq.search.candidates import Candidates
from oxq.stages import Candidate

_REASON = "float is faster for it on this CPU"
# The cost model may be wrong about this CPU. These are the float times, over its own, that it is asked about.
_FLOAT_FACTORS = (1.5, 1.2, 1.0, 0.8, 0.6)
# A win must be this large, and then repeat itself, or it is taken for noise.
_LEAST_WIN = 1.02
_HEAT_SECONDS = 0.4
_FINAL_SECONDS = 3.0
# Two equally good fits differ by about this much error.
_SAME_ERROR = 1.05
# The share of the weights that an alternative may take out of 8 bits.
_MOST_GROWTH = 0.03


@dataclass(frozen=True)
class _Alternative:
    point: Point
    without: frozenset[str] = frozenset()


def tune(
    candidates: Candidates, start: Point, budget: Budget, feed: Feed, config: Config
) -> tuple[Point, Candidate, Tuning]:
    """Race sketches of the alternatives, with unfitted weights. Only the winner is then fitted in full."""
    calibration = candidates.calibration
    export = candidates.evaluator.export

    def built(alternative: _Alternative, steps: frozenset[str]) -> Candidate:
        job = replace(calibration.job, without=calibration.job.without | alternative.without)
        return candidates.build(replace(calibration, job=job, steps=steps), alternative.point, _REASON)

    def loaded(candidate: Candidate) -> Runnable:
        plan = with_fused_ops(candidate.plan) if uses_library(config) else candidate.plan
        return Runnable(export(plan), "an alternative", threads=config.threads, fused=uses_library(config))

    default = candidates.built(start)
    best = _Alternative(start)
    champion = loaded(default)
    changes: list[Point | str] = [
        *_other_points(candidates, start),
        *(name for name in OPTIONAL if default.rewrites[name]),
    ]
    for change in track(changes, "Timing alternatives", len(changes)):
        tried = replace(best, without=best.without | {change}) if isinstance(change, str) else _Alternative(change)
        challenger = loaded(built(tried, frozenset()))
        if all(speedups(race([champion, challenger], feed, _HEAT_SECONDS))[1] > _LEAST_WIN for _ in range(2)):
            best = tried
            champion = challenger

    finalists = {_Alternative(start): default}
    if best not in finalists:
        finalist = built(best, calibration.steps)
        is_as_faithful = candidates.errors_of(finalist.plan).sum() <= _SAME_ERROR * candidates.errors(start).sum()
        if is_as_faithful and not (budget.is_set and replace(budget, uses_test=True).shortfalls(finalist.plan)):
            finalists[best] = finalist
    announce("Timing the finalists")
    original = Runnable(export.original, "the float model", threads=config.threads)
    *over_default, float_speed = speedups(race([*map(loaded, finalists.values()), original], feed, _FINAL_SECONDS))
    winner = -1 if over_default[-1] > _LEAST_WIN else 0
    chosen = list(finalists)[winner]
    gain = float(over_default[winner])
    tuning = Tuning(_describe(chosen, start), gain, gain / float(float_speed), len(changes) + 1, cpu_name())
    return chosen.point, finalists[chosen], tuning


def _other_points(candidates: Candidates, start: Point) -> list[Point]:
    """List the assignments that could be the fastest here, and should be as faithful and as small as the start."""
    problem = candidates.frontier_with(Freedom.ANY).problem
    weight = error_weight(start.error)
    points = [start]
    for point in (*(problem.fastest(weight, factor) for factor in _FLOAT_FACTORS), problem.cheapest_in_float(0)):
        is_as_good = point.error <= start.error and point.float_weights <= start.float_weights + _MOST_GROWTH
        if is_as_good and all(point.assignment != other.assignment for other in points):
            points.append(point)
    return points[1:]


def _describe(alternative: _Alternative, start: Point) -> str:
    point = alternative.point
    parts = [f"no {name}" for name in sorted(alternative.without)]
    if point is not start and not point.integer_layers:
        return "everything in float, on 8-bit weights"
    if point is not start:
        ours, usual = (sum(not way.multiplies_in_integers for way in p.assignment.values()) for p in (point, start))
        parts.append(f"{ours} nodes in float, where the default has {usual}")
    return ", ".join(parts) or "the default"
