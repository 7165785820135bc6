"""Time alternatives on this CPU, and keep the fastest that is no less faithful."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from oxq.config import Config
from oxq.data.split import Split
from oxq.facts.parts import BudgetOutcome, Tuning
from oxq.graph import Feed, Graph, Node
from oxq.graph.shapes import element_counts
from oxq.measure.timing import cpu_name, race, speedups
from oxq.models.runnable import Runnable
from oxq.ops import WEIGHT_OPS
from oxq.ops.cost import node_cost
from oxq.plan import hold
from oxq.progress import announce, track
from oxq.rewrites.lower import OPTIONAL
from oxq.search.evaluator import Evaluator
from oxq.stages import Candidate, calibrated, lowered

#: A finished candidate, and how it stands with the budget if there is one.
Finalist = tuple[Candidate, BudgetOutcome | None]

_REGIONS, _SKETCH_CALLS = 6, 4
# A win must be this large, and then repeat itself, or it is taken for noise.
_LEAST_WIN = 1.02
_HEAT_SECONDS, _FINAL_SECONDS = 0.4, 3.0
# Two equally good fits differ by about this much error.
_SAME_ERROR = 1.05


@dataclass(frozen=True)
class _Alternative:
    floats: frozenset[int] = frozenset()
    without: frozenset[str] = frozenset()


def tune(
    graph: Graph,
    default: Finalist,
    finish: Callable[[Graph, frozenset[str]], Finalist],
    samples: Split,
    evaluator: Evaluator,
    feed: Feed,
    config: Config,
) -> tuple[Finalist, Tuning]:
    """Rough sketches of many alternatives race first. `finish` then does the full work for the finalists."""
    regions, threads = _regions(graph, feed), config.threads
    export = replace(evaluator.export, fused_ops=config.fused_ops)
    everything = frozenset(range(len(regions)))

    def held(alternative: _Alternative) -> Graph:
        nodes = [node for index in alternative.floats for node in regions[index]]
        return hold(graph, nodes, "float is faster for it on this CPU, so only its weights are 8-bit", stored=True)

    def timed(candidate: Candidate) -> Runnable:
        return Runnable(export(candidate.plan), "an alternative", threads=threads, fused=config.fused_ops)

    def sketch(alternative: _Alternative) -> Runnable:
        calls = evaluator.inside(samples.fit[:_SKETCH_CALLS], graph)
        start = lowered(held(alternative), calls, evaluator.target, frozenset(), (), alternative.without)
        return timed(calibrated(start, start.placement))

    changes = [_Alternative(without=frozenset([name])) for name in OPTIONAL if default[0].start.rewrites[name]]
    changes += [
        _Alternative(frozenset(part))
        for cut in range(1, len(regions))
        for part in (range(cut), range(cut, len(regions)))
    ]
    changes += [_Alternative(frozenset([index])) for index in range(1, len(regions) - 1)]
    best = _Alternative()
    champion = sketch(best)
    for change in track(changes, "Timing alternatives", len(changes)):
        tried = _Alternative(best.floats | change.floats, best.without | change.without)
        if tried != best and tried.floats != everything:
            rival = sketch(tried)
            if all(speedups(race([champion, rival], feed, _HEAT_SECONDS))[1] > _LEAST_WIN for _ in range(2)):
                best, champion = tried, rival

    announce("Timing the finalists")
    original = Runnable(evaluator.export.original, "the float model", threads=threads)
    finalists = {_Alternative(): default}
    allowed = _SAME_ERROR * evaluator.errors(default[0].plan, samples.choose).sum()
    close_to_float = speedups(race([original, timed(default[0])], feed, _HEAT_SECONDS))[1] < 1.25
    for alternative in dict.fromkeys([best, _Alternative(everything)] if close_to_float else [best]):
        if alternative not in finalists:
            candidate, outcome = finish(held(alternative), alternative.without)
            if (outcome is None or outcome.met) and evaluator.errors(candidate.plan, samples.choose).sum() <= allowed:
                finalists[alternative] = candidate, outcome
    over_default = speedups(
        race([*(timed(candidate) for candidate, _ in finalists.values()), original], feed, _FINAL_SECONDS)
    )
    winner = int(over_default[:-1].argmax())
    if over_default[winner] < _LEAST_WIN and over_default[-1] * _LEAST_WIN < 1:
        winner = 0
    chosen = list(finalists)[winner]
    gains = float(over_default[winner]), float(over_default[winner] / over_default[-1])
    return finalists[chosen], Tuning(_describe(chosen, regions), *gains, len(changes) + 2, cpu_name())


def _regions(graph: Graph, feed: Feed) -> list[list[Node]]:
    """Runs of about equal cost. Each starts at a layer, where as few tensors as possible cross the border."""
    nodes = graph.nodes
    sizes = element_counts(graph, feed)
    spent = np.cumsum([node_cost(graph, node, sizes) + 1 for node in nodes])
    place = {node: index for index, node in enumerate(nodes)}
    crossing = np.zeros(len(nodes) + 1)
    for node in nodes:
        for name in node.outputs:
            last_read = max((place[reader] for reader in graph.readers(name)), default=0)
            crossing[place[node] + 1 : last_read + 1] += sizes.get(name, 0)
    layers = [index for index, node in enumerate(nodes) if node.op in WEIGHT_OPS][1:]
    starts = {0}
    for region in range(1, _REGIONS):
        near = [index for index in layers if abs(spent[index - 1] / spent[-1] * _REGIONS - region) <= 0.5]
        starts.add(min(near, key=lambda index: crossing[index], default=0))
    return [nodes[start:end] for start, end in zip(sorted(starts), [*sorted(starts)[1:], len(nodes)], strict=True)]


def _describe(alternative: _Alternative, regions: list[list[Node]]) -> str:
    if len(alternative.floats) == len(regions):
        return "everything in float, on 8-bit weights"
    parts = [f"no {name}" for name in sorted(alternative.without)]
    if alternative.floats:
        layers = [sum(node.op in WEIGHT_OPS for node in region) for region in regions]
        parts.append(f"{sum(layers[index] for index in alternative.floats)} of {sum(layers)} layers in float")
    return ", ".join(parts) or "the default"
