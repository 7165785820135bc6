"""Run the accuracy steps, and keep only what the real int8 model shows to help."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from oxq.calibrate import Statistics, observe
from oxq.condition import condition, keep_destroyed_in_float
from oxq.fit import fit
from oxq.fit.sequential import refinable_layers, refine
from oxq.graph import Array, Graph
from oxq.load.split import Split
from oxq.lower import lower, spread_constants
from oxq.plan import Plan, place
from oxq.progress import announce
from oxq.search.judge import Judge

_RESCALING, _SEQUENTIAL = frozenset({"equalize", "gains"}), frozenset({"rounding", "bias-correction"})
# Each step helps far more often than not, and the samples that judge it are few. So only a clear loss, and on
# most of them, drops one.
_CLEARLY_WORSE, _MOST_CALLS = 1.5, 0.85
# Where plain ranges had to leave a stretch in float, they do not beat an integer model that reaches 25 dB.
_SOUND_ERROR = 10**-2.5


@dataclass(frozen=True, eq=False)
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
            plan = refine(plan, judge.inside(samples.fit, graph), rounding=rounding, bias=bias)
        return replace(self, plan=plan)


def best_draft(
    graph: Graph, samples: Split, steps: frozenset[str], judge: Judge, without: Collection[str] = ()
) -> Draft:
    """Lower, match and plan, then condition and fit. `without` names lowerings to leave out."""
    calls = judge.inside(samples.fit, graph)
    target = judge.target
    lowered, rewrites = lower(graph, calls[0], without) if target.on_cpu_kernels else (graph, Counter[str]())

    def calibrated(graph: Graph, done: frozenset[str]) -> Draft:
        detailed = bool(steps - _SEQUENTIAL) or any(node.style.range_method for node in graph.nodes)
        statistics = observe(graph, place(graph), calls, detailed=detailed)
        graph = keep_destroyed_in_float(graph, statistics, target)
        graph = spread_constants(graph) if target.on_cpu_kernels else graph
        return Draft(fit(graph, statistics, target, search=False), statistics, done, rewrites)

    @cache
    def errors(draft: Draft) -> Array:
        announce("Comparing candidates")
        found = judge.errors(draft.plan, samples.choose)
        is_partly_float = draft is plain and plain.plan.placement.integer_layers < place(lowered).integer_layers
        return np.maximum(found, _SOUND_ERROR / len(found)) if is_partly_float else found

    def unless_it_hurts(after: Draft, before: Draft) -> Draft:
        if not samples.can_choose or errors(after).sum() <= _CLEARLY_WORSE * errors(before).sum():
            return after
        return before if np.mean(errors(after) > errors(before)) >= _MOST_CALLS else after

    draft = plain = calibrated(lowered, frozenset())
    if not plain.plan.calibrated and plain.plan.weights and not refinable_layers(plain.plan):
        return plain  # It came with every scale and every weight.
    if steps & _RESCALING:
        conditioned = condition(
            lowered, plain.statistics, calls, target, equalize="equalize" in steps, gains="gains" in steps
        )
        if conditioned.steps:
            draft = unless_it_hurts(calibrated(conditioned.graph, conditioned.steps), plain)
    if "range-search" in steps:
        searched = replace(draft, steps=draft.steps | {"range-search"}).refitted(draft.plan.graph, samples, judge)
        draft = unless_it_hurts(searched, draft)
    if steps & _SEQUENTIAL and refinable_layers(draft.plan):
        refined = replace(draft, steps=draft.steps | (steps & _SEQUENTIAL)).refitted(draft.plan.graph, samples, judge)
        draft = unless_it_hurts(refined, draft)
    return draft if draft is plain or errors(draft).sum() <= errors(plain).sum() else plain
