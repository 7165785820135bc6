"""Searches sit above the flow: each chooses points of the frontier, has them built, and asks how they really run."""

from __future__ import annotations

from dataclasses import dataclass

from oxq.config import Config
from oxq.data.split import Split
from oxq.errors import OxqError
from oxq.facts.parts import BudgetOutcome, FrontierPoint, Tuning
from oxq.graph import Feed, Graph
from oxq.search.budget import Budget, meet
from oxq.search.candidates import Candidates, candidates_for
from oxq.search.evaluator import Evaluator
from oxq.search.rescue import rescued
from oxq.search.tune import tune
from oxq.stages import Candidate


@dataclass(frozen=True)
class Outcome:
    """What a search has to report."""

    frontier: tuple[FrontierPoint, ...] = ()
    budget: BudgetOutcome | None = None
    tuning: Tuning | None = None
    warnings: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    #: What the cost model expects of oxq's library, for a model that could use it and does not.
    library_speedup: float | None = None


def search(
    graph: Graph, samples: Split, evaluator: Evaluator, config: Config, feed: Feed, faulty: frozenset[str]
) -> tuple[Candidate, Outcome]:
    """Start from the default point, or the one asked for. Then, as asked, meet the budget and tune for speed.

    `feed` is what is timed, and `faulty` names the rewrites to leave out.
    """
    candidates = candidates_for(graph, samples, evaluator, config, faulty)
    budget = Budget(config, evaluator, samples)
    points = candidates.frontier.points
    if config.point is not None and config.point > len(points):
        raise OxqError(f"This model's frontier has {len(points)} points, so --point can be from 1 to {len(points)}.")
    point = candidates.frontier.default if config.point is None else points[config.point - 1]
    outcome = None
    tuning = None
    warnings = tuple[str, ...]()
    notices = tuple[str, ...]()
    if _is_left_to_oxq(config, candidates):
        point, notices = rescued(candidates, point)
    if budget.is_set:
        point, outcome, warnings = meet(budget, candidates, point)
    candidate = candidates.built(point)
    if config.tune and (outcome is None or outcome.met):
        point, candidate, tuning = tune(candidates, point, budget, feed, config)
    return candidate, Outcome(candidates.described(point), outcome, tuning, warnings, notices)


def _is_left_to_oxq(config: Config, candidates: Candidates) -> bool:
    """Whether oxq chooses the precisions. `--fast`, `--point` and 4 bits give what is asked."""
    may_mix = "floats" in candidates.calibration.steps and bool(candidates.evaluator.target.rates)
    return may_mix and config.point is None and config.weight_bits != 4
