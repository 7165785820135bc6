"""Find the nodes that, in float, buy the most fidelity for their time."""

from __future__ import annotations

import math
from collections.abc import Set

from oxq.graph import Node
from oxq.ops import activations
from oxq.ops.cost import Clock, loss
from oxq.plan import Plan
from oxq.spare.harms import Harms, is_open

# In elementwise passes. A change between codes and floats usually changes the layout too.
_EDGE_PASSES = 4.0
# At most this share of the time is spent, and one layer in this many.
_MOST_PERCENT, _FEW = 6.5, 10
_MOST_MOVES, _MOVES_WEIGHED = 24, 16


def cheapest_floats(plan: Plan, harms: Harms, clock: Clock) -> frozenset[Node]:
    if len(harms.weights) < _FEW:
        return frozenset()

    def loss_with(floats: frozenset[Node]) -> float:
        time, layers = _time(plan, clock, floats), len(harms.weights.keys() & floats)
        is_modest = time <= _MOST_PERCENT and layers <= len(harms.weights) / _FEW
        return float(loss(harms.left(floats), time)) if is_modest else math.inf

    offers = [(each.harm, each.nodes) for each in harms.tensors]
    offers += [(harm, frozenset([node])) for node, harm in harms.weights.items() if node in harms.small_layers]
    moves = [nodes for _, nodes in sorted(offers, key=lambda offer: -offer[0]) if all(map(is_open, nodes))]
    # One move may only pay once the next has followed it, so the best is picked from a whole path of them.
    path: list[frozenset[Node]] = [frozenset()]
    while len(path) <= _MOST_MOVES and (ahead := [path[-1] | nodes for nodes in moves if not nodes <= path[-1]]):
        path.append(min(ahead[:_MOVES_WEIGHED], key=loss_with))
    return min(path, key=loss_with)


def _time(plan: Plan, clock: Clock, floats: Set[Node]) -> float:
    """What these nodes take longer in float, with the conversions that they add and spare."""
    graph, integer = plan.graph, plan.placement.integer

    def converts(tensor: str, on_codes: Set[Node]) -> bool:
        sides = [graph.producer(tensor), *graph.value_readers(tensor), *[None] * graph.is_exposed(tensor)]
        return len({node in on_codes for node in sides}) > 1

    touched = sorted({name for node in floats for name in (*activations(graph, node), *node.outputs)})
    before, after = (clock.passes(x for x in touched if converts(x, nodes)) for nodes in (integer, integer - floats))
    return math.fsum(map(clock.floating, floats)) + _EDGE_PASSES * (after - before)
