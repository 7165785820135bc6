"""Rescale channels so that a float graph computes the same and quantizes better."""

from __future__ import annotations

from collections.abc import Sequence

from oxq.calibrate import Statistics
from oxq.condition.gains import rescaling
from oxq.condition.rescale import rescale
from oxq.condition.spending import is_free, worth_their_time
from oxq.condition.spread import destroyed, keep_destroyed_in_float
from oxq.graph import Feed, Graph
from oxq.knobs import K
from oxq.plan import place
from oxq.plan.channels import channel_groups

__all__ = ["condition", "keep_destroyed_in_float"]


def condition(graph: Graph, statistics: Statistics, calls: Sequence[Feed], *, equalize: bool, gains: bool) -> tuple[Graph, int, int]:
    """The rescaled graph, how many groups were equalized, and how many were given gains.

    Equalizing costs nothing, since weights take up the factors. Gains need a Mul at a gate or a float edge.
    """
    placement = place(graph)
    doomed = destroyed(graph, placement, statistics)
    groups = [g for g in channel_groups(graph, placement) if g.readers or not doomed.keys().isdisjoint(g.axes)]
    found = [r for group in groups if (r := rescaling(graph, group, statistics)) and r.remaining < K("useful", 0.9)]
    free = [r for r in found if is_free(r.group)] if equalize else []
    paid = [r for r in found if not is_free(r.group)] if gains else []
    rescued = [r for r in paid if not doomed.keys().isdisjoint(r.group.axes)]
    optional = [r for r in paid if not any(r is other for other in rescued)]
    bought = worth_their_time(graph, placement, statistics, calls, groups, free + rescued, optional)
    chosen = free + rescued + bought
    return (rescale(graph, chosen) if chosen else graph), len(free), len(rescued) + len(bought)
