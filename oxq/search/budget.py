"""Walk along the frontier to the first point that meets an accuracy budget, and will on new samples too."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache, cached_property

from oxq.allocate import Point
from oxq.allocate.problem import is_layer
from oxq.config import Config
from oxq.data.split import Split
from oxq.facts.parts import Block, BudgetOutcome
from oxq.graph.ways import WEIGHT_ONLY
from oxq.measure.verdict import limits
from oxq.measure.verdict.lower_bounds import LimitChecker
from oxq.plan import Plan
from oxq.plan.listing import block_of
from oxq.progress import announce
from oxq.search.allocation import Freedom
from oxq.search.candidates import Candidates
from oxq.search.evaluator import Evaluator

_REASON = "the accuracy budget needs it"


@dataclass(frozen=True)
class Budget:
    config: Config
    evaluator: Evaluator
    samples: Split
    #: Whether the test samples take part. They then prove nothing about the result.
    uses_test: bool = False
    #: Whether the lower ends of the intervals must meet the limits too.
    is_cautious: bool = True

    @property
    def is_set(self) -> bool:
        return limits.has_limits(self.config)

    @cached_property
    def limit_checker(self) -> LimitChecker:
        return LimitChecker(self.evaluator.judge, self.samples, self.config)

    def shortfalls(self, plan: Plan) -> list[str]:
        announce("Checking the budget")
        config = self.config
        model = self.evaluator.export(plan)
        missed = []
        if limits.has_fidelity_limits(config):
            loaded = self.evaluator.load_as_reported(model)
            if self.uses_test:
                reported = self.evaluator.judge.judge_held_out(loaded, self.samples)
                missed = limits.fidelity_shortfalls(reported.outputs, config)
            missed = missed or self.limit_checker.shortfalls(loaded, cautious=self.is_cautious)
        if config.metric and not missed:
            return limits.metric_shortfalls(config, self._float_score, model)
        return missed

    @cached_property
    def _float_score(self) -> float:
        return limits.metric_score(self.config, self.evaluator.export.original)


def meet(budget: Budget, candidates: Candidates, start: Point) -> tuple[Point, BudgetOutcome, tuple[str, ...]]:
    """Give the point that meets the budget, or if only an all-float model could, the closest; and any warnings."""

    def first_to_meet(budget: Budget, point: Point) -> tuple[Point, list[str]]:
        missed = cache(lambda point: budget.shortfalls(candidates.built(point, _REASON).plan))
        if missed(point) and (ahead := candidates.points_after(point, Freedom.ANY)[:-1]):
            index = bisect_left(ahead, True, key=lambda each: not missed(each))
            point = ahead[min(index, len(ahead) - 1)]
        return point, missed(point)

    point, missed = first_to_meet(budget, start)
    if missed:  # If only the doubt is left, that is a warning.
        budget = replace(budget, is_cautious=False)
        point, missed = first_to_meet(budget, point)
    validated = point
    if not missed and limits.has_fidelity_limits(budget.config):
        # The figure that is reported must meet the limits too.
        point, missed = first_to_meet(replace(budget, uses_test=True), point)
    if missed and point is not start and not _is_closer(budget, candidates, point, start):
        point = validated = start
        missed = budget.shortfalls(candidates.built(start).plan) or missed
    outcome = BudgetOutcome(not missed, _floated(candidates, start, point), missed, point is not validated)
    if missed or not limits.has_fidelity_limits(budget.config):
        return point, outcome, ()
    loaded = budget.evaluator.load_as_reported(budget.evaluator.export(candidates.built(point).plan))
    return point, outcome, tuple(budget.limit_checker.warnings(loaded))


def _is_closer(budget: Budget, candidates: Candidates, point: Point, start: Point) -> bool:
    """Whether a point has less error than the start on the target's own runtime, which may get some graphs wrong."""
    evaluator = budget.evaluator

    def error_of(each: Point) -> float:
        loaded = evaluator.load_as_reported(evaluator.export(candidates.built(each, _REASON).plan))
        return float(evaluator.errors_of(loaded, budget.samples.validation).sum())

    return error_of(point) < error_of(start)


def _floated(candidates: Candidates, start: Point, point: Point) -> list[Block]:
    """List the blocks with a layer or a table that the budget has taken out of 8 bits."""
    placement = candidates.calibration.placement
    moved = [node for node, way in point.assignment.items() if way is not start.assignment.get(node)]
    moved = [node for node in moved if not point.assignment[node].multiplies_in_integers]
    holders = [node for node in moved if is_layer(node) or placement.ways[node] is WEIGHT_ONLY] or moved
    claims = dict.fromkeys(placement.matches.around[node][0] for node in holders if node in placement.matches.around)
    return [block_of(claim) for claim in claims]
