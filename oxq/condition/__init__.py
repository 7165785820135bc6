"""Rescale channels so that a float graph computes the same and quantizes better."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from oxq.calibrate import Statistics
from oxq.condition.forks import helpful_splits
from oxq.condition.gains import rescaling
from oxq.condition.rescale import rescale
from oxq.condition.spending import Market
from oxq.condition.spread import destroyed, keep_destroyed_in_float
from oxq.graph import Feed, Graph
from oxq.plan import place
from oxq.plan.channels import channel_groups
from oxq.targets import Target

__all__ = ["Conditioned", "condition", "keep_destroyed_in_float"]

# Gains that promise less than this are within the estimate's own error. From few samples they must promise more.
_MOST_REMAINING = 0.9


@dataclass(frozen=True)
class Conditioned:
    graph: Graph
    #: Which of "equalize" and "gains" found anything to do.
    steps: frozenset[str]


def condition(
    graph: Graph, statistics: Statistics, calls: Sequence[Feed], target: Target, *, equalize: bool, gains: bool
) -> Conditioned:
    """Equalizing is free, since weights take up the factors. Gains need a Mul at a gate, a fork or a float edge."""
    placement = place(graph)
    doomed = destroyed(graph, placement, statistics, target).keys()
    groups = [group for group in channel_groups(graph, placement) if group.readers or doomed & group.axes.keys()]
    allowed = [group for group in groups if (equalize if group.is_free else gains)]
    # At an edge, gains take a float Mul.
    allowed = [group for group in allowed if not (target.whole_graph and (group.entries or group.exits))]
    found = [r for group in allowed if (r := rescaling(graph, group, statistics))]
    market = Market(graph, statistics, calls, groups, found)
    if equalize and gains:
        for split in helpful_splits(graph, statistics, found):
            if market.is_worth_splitting(split):
                return condition(split.graph, split.statistics, calls, target, equalize=True, gains=True)
    rows = min((stats.rows for stats in statistics.values() if stats.rows), default=0)
    useful = [r for r in found if r.remaining < _MOST_REMAINING * rows / (rows + 4)]
    settled = [r for r in useful if r.group.is_free or doomed & r.group.axes.keys()]
    chosen = settled + market.worth_their_time([r for r in useful if r not in settled], settled)
    steps = frozenset("equalize" if r.group.is_free else "gains" for r in chosen)
    return Conditioned(rescale(graph, chosen), steps)
