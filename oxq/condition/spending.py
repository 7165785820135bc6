"""Gains at a gate or a float edge cost a Mul each. Spend those only where the outputs gain enough."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oxq.calibrate import Statistics
from oxq.condition.gains import Rescaling
from oxq.condition.harm import RoundingProbe
from oxq.condition.noise import step_of
from oxq.graph import Array, Feed, Graph
from oxq.graph.ops import CLAMPS, ON_CODES, along
from oxq.graph.shapes import element_counts
from oxq.knobs import K
from oxq.plan import Placement
from oxq.plan.channels import Group
from oxq.plan.cost import ELEMENT_COST, node_cost
from oxq.progress import track

# What one more kernel costs before it does any work.
_KERNEL_COST = 1500


def is_free(group: Group) -> bool:
    return not (group.gates or group.entries or group.exits)


def worth_their_time(
    graph: Graph,
    placement: Placement,
    statistics: Statistics,
    calls: Sequence[Feed],
    groups: Sequence[Group],
    settled: Sequence[Rescaling],
    optional: Sequence[Rescaling],
) -> list[Rescaling]:
    optional = [r for r in optional if r.remaining < K("paiduseful", 0.7)]
    if not optional:
        return []
    probe = RoundingProbe(graph, calls[: int(K("probes", 4))])
    harms = [probe.harm(_steps(graph, r.group, statistics)) for r in track(optional, "Weighing channel gains", len(optional))]
    gains = {id(r.group): r.gains for r in settled}
    others = [group for group in groups if not any(group is r.group for r in optional)]
    rest = probe.harm({t: s for g in others for t, s in _steps(graph, g, statistics, gains.get(id(g))).items()})

    sizes = element_counts(graph, calls[0])
    total = sum(node_cost(graph, node, sizes) + _KERNEL_COST for node in graph.nodes)
    costs = [_cost(r, sizes) / total for r in optional]
    saved = [harm * (1 - r.remaining) for harm, r in zip(harms, optional, strict=True)]
    order = sorted(range(len(optional)), key=lambda index: -saved[index] / costs[index])
    errors = rest + sum(harms) + K("enough", 10**-3.5) - np.cumsum([0, *(saved[index] for index in order)])
    times = np.cumsum([0, *(costs[index] for index in order)])
    count = int(np.argmin(10 * np.log10(errors) + K("price", 0.2) * 100 * times))
    if K("show", 0):
        print("   frontier", " ".join(f"{100*t:.1f}%:{-10*math.log10(e):.1f}" for t, e in zip(times, errors)), "->", count)
    return [optional[index] for index in sorted(order[:count])]


def _steps(graph: Graph, group: Group, statistics: Statistics, gains: Array | None = None) -> dict[str, Array]:
    """The step of each tensor that the group rounds anew."""
    steps = {}
    for tensor, axis in group.axes.items():
        if tensor in group.entries or not graph.producer(tensor, *ON_CODES):
            low, high = statistics[tensor].channel_ranges
            g = np.ones(1) if gains is None else gains[group.channels[tensor]]
            if step := step_of(low / g, high / g):
                steps[tensor] = along(step * g, graph.rank(tensor) or 2, axis)
    return steps


def _cost(rescaling: Rescaling, sizes: dict[str, int]) -> float:
    group = rescaling.group
    edges = [*group.entries, *group.exits] * (1 if rescaling.shifts is None else 2)
    return sum(sizes.get(name, 0) * ELEMENT_COST + _KERNEL_COST for name in [*edges, *(g.output for g in group.gates)])
