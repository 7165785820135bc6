"""Rescale channels so that a float graph computes the same and quantizes better."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from oxq.calibrate import Statistics
from oxq.equalize.forks import helpful_splits
from oxq.equalize.gains import rescaling
from oxq.equalize.guard import destroyed, keep_destroyed_in_float
from oxq.equalize.pricing import GainPricing
from oxq.equalize.rescale import rescale
from oxq.graph import Graph
from oxq.ops.cost import Clock
from oxq.plan.channels import channel_groups
from oxq.plan.placement import Placement
from oxq.sense import Sensitivities
from oxq.targets import Target

__all__ = ["Equalized", "equalize", "keep_destroyed_in_float"]

# Gains that promise less than this are within the estimate's own error. From few samples they must promise more.
_MOST_REMAINING = 0.9


@dataclass(frozen=True)
class Equalized:
    graph: Graph
    #: Which of "equalize" and "gains" found anything to do.
    steps: frozenset[str]


def equalize(
    placement: Placement,
    statistics: Statistics,
    senses: Sensitivities,
    clock: Clock,
    target: Target,
    steps: Container[str],
) -> Equalized:
    """Equalizing is free, since weights take up the factors. Gains need a Mul at a gate, a fork or a float edge."""
    graph, free, paid = placement.graph, "equalize" in steps, "gains" in steps
    doomed = destroyed(placement, statistics, target).keys()
    groups = [group for group in channel_groups(placement) if group.readers or doomed & group.axes.keys()]
    allowed = [group for group in groups if (free if group.is_free else paid)]
    # At an edge, gains take a float Mul.
    allowed = [group for group in allowed if not (target.whole_graph and (group.entries or group.exits))]
    found = [r for group in allowed if (r := rescaling(graph, group, statistics, senses))]
    pricing = GainPricing(clock, found)
    if free and paid:
        for split in helpful_splits(graph, statistics, senses, found):
            if pricing.is_worth_splitting(split):
                return equalize(split.placement, split.statistics, split.senses, clock, target, steps)
    rows = min((stats.rows for stats in statistics.values() if stats.rows), default=0)
    useful = [r for r in found if r.remaining < _MOST_REMAINING * rows / (rows + 4)]
    settled = [r for r in useful if r.group.is_free or doomed & r.group.axes.keys()]
    chosen = settled + pricing.worth_their_time([r for r in useful if r not in settled], settled)
    used = frozenset("equalize" if r.group.is_free else "gains" for r in chosen)
    return Equalized(rescale(graph, chosen), used)
