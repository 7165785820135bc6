"""Send the fewest and cheapest blocks back to float until an accuracy budget is met."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from oxq.config import Config
from oxq.data.split import Split
from oxq.facts.parts import BudgetOutcome
from oxq.graph import Graph, Need
from oxq.graph.shapes import element_counts
from oxq.measure import limits
from oxq.ops.cost import node_cost
from oxq.patterns import Claim
from oxq.plan import Plan, hold, place
from oxq.plan.listing import block_of
from oxq.plan.placement import Placement
from oxq.progress import announce, track
from oxq.search.evaluator import Evaluator
from oxq.stages import Candidate, with_fewer_integers

_REASON = "the accuracy budget needs it"
_RANKING_CALLS, _CHECKED_FIT_CALLS = 8, 112
_MOST_PRUNING_TRIES, _MOST_LAST_CHANCES = 12, 2


@dataclass(frozen=True)
class Budget:
    config: Config
    evaluator: Evaluator
    samples: Split
    #: Whether the report's samples take part. They then prove nothing about the result.
    uses_report: bool = False

    @property
    def is_set(self) -> bool:
        return limits.has_fidelity_limits(self.config) or self.config.metric is not None

    def shortfalls(self, plan: Plan) -> list[str]:
        config, samples, judge = self.config, self.samples, self.evaluator.judge
        model = self.evaluator.export(plan)
        missed: list[str] = []
        if limits.has_fidelity_limits(config):
            loaded, checked = self.evaluator.load_as_reported(model), samples.fit[:_CHECKED_FIT_CALLS]
            if self.uses_report:
                missed = limits.fidelity_shortfalls(judge.judge_held_out(loaded, samples).outputs, config)
            if samples.can_choose:
                # The fitted samples flatter a model, so the others must meet the limits by themselves.
                unseen = Split(samples.fit, samples.fit, samples.choose, "held-out")
                missed = missed or limits.fidelity_shortfalls(judge.judge_held_out(loaded, unseen).outputs, config)
            missed = missed or limits.fidelity_shortfalls(judge.judge(loaded, checked).outputs, config)
        if config.metric and not missed:
            return limits.metric_shortfalls(config, self._float_score, model)
        return missed

    @cached_property
    def _float_score(self) -> float:
        return limits.metric_score(self.config, self.evaluator.export.original)


def meet(budget: Budget, candidate: Candidate) -> tuple[Candidate, BudgetOutcome]:
    """The figure that is reported must meet the budget too, but its samples join the search only if it does not."""
    found, outcome = _search(budget, candidate)
    stricter = replace(budget, uses_report=True)
    if not outcome.met or not limits.has_fidelity_limits(budget.config) or not stricter.shortfalls(found.plan):
        return found, outcome
    found, outcome = _search(stricter, candidate)
    return found, replace(outcome, used_report_samples=True)


def _search(budget: Budget, candidate: Candidate) -> tuple[Candidate, BudgetOutcome]:
    """The candidate that meets the budget; or, if only an all-float model could, the one that comes closest."""
    if not (missed := budget.shortfalls(candidate.plan)):
        return candidate, BudgetOutcome(True, [], [])
    ranked, costs = _ranked(budget, candidate)

    def attempt(floated: Sequence[int]) -> tuple[Candidate, BudgetOutcome]:
        announce(f"Trying {len(floated)} blocks in float")
        claims = [ranked[index] for index in floated]
        tried = with_fewer_integers(candidate, _without(candidate.plan.graph, claims))
        missed = budget.shortfalls(tried.plan)
        return tried, BudgetOutcome(not missed, [block_of(claim) for claim in claims], missed)

    # Double the count until the budget is met, then halve the gap. One block must stay integer.
    best = candidate, BudgetOutcome(False, [], missed)
    order, most = list(range(len(ranked))), len(ranked) - 1
    low = high = 0
    while not best[1].met and high < most:
        low, high = high, min(max(2 * high, 1), most)
        best = attempt(order[:high])
    # The ranking is not the budget's own measure, so a few other blocks get their turn as the last one standing.
    for last in order[-2::-1][:_MOST_LAST_CHANCES]:
        if not best[1].met and (tried := attempt(others := [index for index in order if index != last]))[1].met:
            order, low, best = [*others, last], 0, tried
    if not best[1].met:
        return best
    while high - low > 1:
        middle = (low + high) // 2
        tried = attempt(order[:middle])
        low, high, best = (low, middle, tried) if tried[1].met else (middle, high, best)
    # The last block was needed. One that ranks before it may not be, now that the last is in.
    floated = order[:high]
    for index in sorted(floated[:-1], key=lambda index: -costs[index])[:_MOST_PRUNING_TRIES]:
        fewer = [other for other in floated if other != index]
        if (tried := attempt(fewer))[1].met:
            floated, best = fewer, tried
    return best


def _without(graph: Graph, claims: Collection[Claim]) -> Placement:
    return place(hold(graph, [node for claim in claims for node in claim.nodes], _REASON))


def _ranked(budget: Budget, candidate: Candidate) -> tuple[list[Claim], Sequence[float]]:
    """The blocks and their costs, most harm for its cost first. Harm is the error with that block alone in 8 bits."""
    plan, evaluator = candidate.plan, budget.evaluator
    quantized = plan.placement.integer | plan.placement.stored
    claims = [
        claim
        for claim in plan.placement.matches.outermost
        if not quantized.isdisjoint(claim.nodes) and not claim.nodes[0].pin
    ]
    # The ops after a layer follow it into float, unless they were told to be integer, so they need no rank.
    units = [c for c in claims if c.need in (Need.ALWAYS, Need.STORED) or c.nodes[0].style.need is Need.ALWAYS]
    units = units or claims
    calls = budget.samples.choose[:_RANKING_CALLS]
    harms = []
    for unit in track(units, "Ranking blocks by harm", len(units)):
        alone = _without(plan.graph, [other for other in units if other is not unit])
        trial = with_fewer_integers(candidate, alone).plan
        harms.append(evaluator.errors(trial, calls).sum())
    sizes = element_counts(plan.graph, calls[0])
    costs = [sum(node_cost(plan.graph, node, sizes) for node in unit.nodes) for unit in units]
    # Adding the mean makes many cheap blocks no bargain: the count matters too.
    order = sorted(range(len(units)), key=lambda index: -harms[index] / (costs[index] + sum(costs) / len(costs) + 1))
    return [units[index] for index in order], [costs[index] for index in order]
