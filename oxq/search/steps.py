"""Run the accuracy steps, and keep only what the real int8 model shows to help."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

from oxq.calibrate import Statistics, observe
from oxq.condition import condition, keep_destroyed_in_float
from oxq.fit import fit
from oxq.fit.sequential import refine
from oxq.graph import Graph
from oxq.knobs import K
from oxq.load.split import Split
from oxq.lower import lower, spread_constants
from oxq.plan import Plan, place
from oxq.progress import announce
from oxq.search.judge import Judge


@dataclass(frozen=True)
class Draft:
    """A plan, with what it takes to make it again once more of its nodes are held in float."""

    plan: Plan
    statistics: Statistics
    steps: frozenset[str]
    rewrites: Counter[str]

    def refitted(self, graph: Graph, samples: Split, judge: Judge) -> Draft:
        plan = fit(graph, self.statistics, judge.target, search="range-search" in self.steps)
        rounding, bias = "rounding" in self.steps, "bias-correction" in self.steps
        if rounding or bias:
            plan = refine(plan, judge.inside(samples.fit, graph), judge.target, rounding=rounding, bias=bias)
        return replace(self, plan=plan)


def best_draft(graph: Graph, samples: Split, steps: frozenset[str], judge: Judge, without: Collection[str] = ()) -> Draft:
    calls = judge.inside(samples.fit, graph)
    lowered, rewrites = lower(graph, calls[0], without)

    def calibrated(graph: Graph) -> Statistics:
        return observe(graph, place(graph), calls, detailed=bool(steps & {"equalize", "gains", "range-search"}))

    def ranges_only(graph: Graph, statistics: Statistics, used: frozenset[str]) -> Draft:
        graph = spread_constants(keep_destroyed_in_float(graph, statistics))
        return Draft(fit(graph, statistics, judge.target, search="range-search" in used), statistics, used, rewrites)

    statistics = calibrated(lowered)
    plain = ranges_only(lowered, statistics, frozenset())
    if not steps:
        return plain
    graph, equalized, gained = condition(lowered, statistics, calls, equalize="equalize" in steps, gains="gains" in steps)
    if graph is not lowered:
        statistics = calibrated(graph)
    draft = ranges_only(graph, statistics, steps)
    return draft.refitted(draft.plan.graph, samples, judge)
