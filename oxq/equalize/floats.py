"""Spare the few roundings that do most of the harm, where float or a scale found at run time costs little."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from oxq.calibrate import Statistics
from oxq.graph import Graph, Node
from oxq.graph.layers import Layer, as_layer
from oxq.ops import ON_CODES, Trait, activations, op_of
from oxq.ops.cost import Clock, loss
from oxq.plan import Plan, hold
from oxq.plan.pins import is_settled
from oxq.plan.placement import with_run_time_scales
from oxq.sense import Sensitivities

_REASON = "rounding here would cause much of the model's error, and float costs little time"
# The weights of a float layer stay in 8 bits if they are over this share of all.
_MOST_FLOAT_WEIGHTS = 0.005
# Of the harm of weights that are rounded to nearest, about this share is left once they make up for each other.
_UNCOMPENSATED = 0.3
# In elementwise passes. A change between codes and floats usually changes the layout too.
_EDGE_PASSES = 3.0
# A call with fewer rows holds one sample's features. With more they are tokens, and a rare one is far the largest.
_LEAST_TOKENS = 8
# Where the usual call spans this share of what all do together, a fixed scale does as well, and saves a pass.
_STEADY = 0.9
# At most this share of the time is spent. Past one layer in ten, each counts as taking this much more.
_MOST_PERCENT, _FEW, _PERCENT_A_LAYER = 5, 10, 6
_MOST_MOVES, _MOVES_WEIGHED = 24, 16


@dataclass(frozen=True, eq=False)
class _Rounding:
    """A tensor that is rounded anew, with those that only pass its codes on."""

    tensor: str
    harm: float
    #: Those that must all be float for it to go.
    nodes: frozenset[Node]


def with_cheap_floats(plan: Plan, statistics: Statistics, senses: Sensitivities, clock: Clock) -> Graph | None:
    """None if nothing is worth its time."""
    if not plan.target.on_cpu_kernels:
        return None
    graph, roundings = plan.graph, list(_roundings(plan, statistics, senses))
    layers = [layer for node in graph.nodes if node in plan.placement.integer and (layer := as_layer(graph, node))]
    few = _MOST_FLOAT_WEIGHTS * sum(layer.weights.size for layer in layers)
    small = {layer.node for layer in layers if layer.weights.size <= few and layer.node not in plan.placement.sharing}
    weights = {layer.node: _weight_harm(plan, layer, statistics, senses) for layer in layers}
    roundings += [_Rounding("", weights[node], frozenset([node])) for node in weights if node in small]
    rest = sum(harm for node, harm in weights.items() if node not in small)

    def loss_with(floats: Collection[Node]) -> float:
        harm = rest + sum(each.harm for each in roundings if not each.nodes.issubset(floats))
        time, many = _time(plan, clock, floats), max(len(weights.keys() & floats) - len(weights) // _FEW, 0)
        return float(loss(harm, time + _PERCENT_A_LAYER * many)) if time <= _MOST_PERCENT else math.inf

    # One move may only pay once the next has followed it, so the best is picked from a whole path of them.
    path: list[frozenset[Node]] = [frozenset()]
    movable = sorted((each for each in roundings if all(map(_may_float, each.nodes))), key=lambda each: -each.harm)
    for _ in range(_MOST_MOVES):
        moves = [path[-1] | each.nodes for each in movable if not each.nodes <= path[-1]][:_MOVES_WEIGHED]
        if moves := [floats for floats in moves if not floats.issuperset(weights)]:
            path.append(min(moves, key=loss_with))
    floats = min(path, key=loss_with)
    unsteady = [each for each in roundings if each.tensor and each.nodes.isdisjoint(floats)]
    unsteady = [each for each in unsteady if _needs_run_time_scale(plan, each, statistics, senses, clock)]
    dynamic = {node for each in unsteady for node in each.nodes if node.op == "Gemm"}
    if not floats and not dynamic:
        return None
    graph = with_run_time_scales(graph, [node for node in graph.nodes if node in dynamic])
    for stored in (True, False):
        nodes = [node for node in plan.graph.nodes if node in floats and stored == (node not in small)]
        graph = hold(graph, nodes, _REASON, stored=stored)
    return graph


def _may_float(node: Node) -> bool:
    """Not what the user, or the model itself, has settled."""
    return not (node.pin or node.style.need or node.style.weights or node.style.range_method or node.style.per_tensor)


def _roundings(plan: Plan, statistics: Statistics, senses: Sensitivities) -> Iterator[_Rounding]:
    graph, integer = plan.graph, plan.placement.integer
    for tensor in filter(senses.__contains__, plan.placement.quantized):
        producer = graph.producer(tensor)
        if producer and producer in integer and producer.op in ON_CODES:
            continue
        # An integer Gemm can give floats.
        nodes = (
            {producer}
            if producer and producer in integer and Trait.FLOAT_RESULT not in op_of(producer).traits
            else set()
        )
        pending = [tensor]
        while pending:
            readers = [node for node in graph.value_readers(pending.pop()) if node in integer]
            pending += [name for node in readers if node.op in ON_CODES for name in node.outputs]
            nodes.update(readers)
        if nodes and not is_settled(graph, plan.placement, tensor):
            yield _Rounding(
                tensor, senses[tensor].rounding(statistics[tensor], plan.grids[tensor].scale), frozenset(nodes)
            )


def _weight_harm(plan: Plan, layer: Layer, statistics: Statistics, senses: Sensitivities) -> float:
    sensitivity, variance = senses.get(layer.node.output), statistics[layer.x].variance
    if not sensitivity or len(variance) != layer.in_channels:
        return 0.0
    inputs = layer.by_input(variance).reshape(layer.out_channels, -1).sum(axis=1) * layer.weights[0, 0].size
    noise = np.square(plan.weights[layer.node.output].scales, dtype=np.float64) / 12 * inputs
    return _UNCOMPENSATED * float(noise @ np.resize(sensitivity.by_channel, len(noise)))


def _time(plan: Plan, clock: Clock, floats: Collection[Node]) -> float:
    """What these nodes take longer in float, with the conversions that they add and spare."""
    graph, before = plan.graph, plan.placement.integer
    after = before.difference(floats)

    def converts(tensor: str, integer: frozenset[Node]) -> bool:
        sides = [graph.producer(tensor), *graph.value_readers(tensor), *[None] * graph.is_exposed(tensor)]
        return len({node in integer for node in sides}) > 1

    touched = sorted({name for node in floats for name in (*activations(graph, node), *node.outputs)})
    edges = [clock.passes(name for name in touched if converts(name, integer)) for integer in (before, after)]
    return math.fsum(map(clock.floating, floats)) + _EDGE_PASSES * (edges[1] - edges[0])


def _needs_run_time_scale(
    plan: Plan, rounding: _Rounding, statistics: Statistics, senses: Sensitivities, clock: Clock
) -> bool:
    """Only Gemms that take floats and give floats can have one at next to no cost."""
    graph, tensor = plan.graph, rounding.tensor
    layers = [node for node in rounding.nodes if node.op not in ON_CODES]
    if not layers or graph.producer(tensor) in plan.placement.integer or not all(map(_may_float, layers)):
        return False
    if any(node.op != "Gemm" or node.output in plan.placement.quantized for node in layers):
        return False
    tokens = clock.sizes.get(tensor, 0) / graph.constants[layers[0].inputs[1]].shape[1]
    low, high = statistics[tensor].range
    return tokens >= _LEAST_TOKENS and float(senses[tensor].span or 0) < _STEADY * (max(high, 0) - min(low, 0))
