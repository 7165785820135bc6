"""Choose the kernels that the library runs. They are more faithful than static int8, so only time can rule one out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto

import numpy as np

from oxq.allocate.program import Condition, Program
from oxq.allocate.ways import LEAST_STORED
from oxq.graph import Constraint, Graph, Kernel, Node, Way
from oxq.graph.layers import as_layer
from oxq.graph.ways import BY_PIXEL, FLOAT, SMOOTHED_WEIGHT_ONLY, WEIGHT_ONLY
from oxq.kernels import KINDS, Scope, kernels_on_floats
from oxq.kernels.block.stages import can_round_pixels
from oxq.ops.cost import CostModel, Work
from oxq.ops.rates import USUAL_ERROR
from oxq.plan import Placement, place

_REASON = "it is part of a fused block"


class _Side(Enum):
    """What a node takes and gives. A kernel of the library is on floats, and its nodes as onnxruntime's on codes."""

    FLOATS = auto()
    CODES = auto()


def with_kernels(source: Graph, costs: CostModel) -> Graph:
    """Copy the graph, with the kernels that are worth their time, and each of their layers in its fastest way."""
    placement = place(source)
    offered = kernels_on_floats(Scope(placement, {node for node in placement.ways if _may_join(placement, node)}))
    graph = source.copy()
    for kernel in _worth_their_time(placement, costs, offered):
        graph.kernels |= dict.fromkeys(kernel.nodes, kernel)
        for node in map(placement.by_name.__getitem__, kernel.nodes):
            graph.constrain(node, Constraint(_ways_inside(source, costs, kernel, node), _REASON))
    return graph


def _may_join(placement: Placement, node: Node) -> bool:
    """Whether nothing has settled the node's way. Shared weights stay shared."""
    if not node.is_unconstrained or node in placement.sharing:
        return False
    return node in placement.static or not as_layer(placement.graph, node)


def _ways_inside(graph: Graph, costs: CostModel, kernel: Kernel, node: Node) -> tuple[Way, ...]:
    """List the ways that a kernel has for one of its nodes, with the fastest first."""
    if not (layer := as_layer(graph, node)):
        return (FLOAT,)
    ways = [BY_PIXEL, SMOOTHED_WEIGHT_ONLY] if can_round_pixels(graph, node) else [WEIGHT_ONLY]
    is_worth_storing = layer.weights.size >= LEAST_STORED
    candidates = [way for way in ways if way.multiplies_in_integers or is_worth_storing]
    fastest = min([*candidates, FLOAT], key=lambda way: _time_inside(costs, kernel, node, way))
    return tuple(dict.fromkeys([fastest, *ways, FLOAT]))


def _worth_their_time(placement: Placement, costs: CostModel, kernels: list[Kernel]) -> list[Kernel]:
    """Put each kernel, and each other static node, on codes or on floats, so that the whole takes the least time."""
    if not kernels:
        return []
    graph = placement.graph
    # The nodes of a kernel go together, so its first one stands for them.
    heads = {node: node for node in graph.nodes if node in placement.static}
    # A network with depthwise layers loses the most to fixed scales, so its kernels get the benefit of the doubt.
    is_mobile = any(layer.is_depthwise for node in graph.nodes if (layer := as_layer(graph, node)))
    leeway = USUAL_ERROR if is_mobile else 0
    times: dict[tuple[Node, _Side], float] = {}
    for kernel in kernels:
        nodes = [placement.by_name[name] for name in kernel.nodes]
        heads |= dict.fromkeys(nodes, nodes[0])
        fused = sum(min(_time_inside(costs, kernel, node, way) for way in (BY_PIXEL, FLOAT)) for node in nodes)
        stock = [costs.in_integers(node) if node in placement.static else costs.in_float(node) for node in nodes]
        times[nodes[0], _Side.FLOATS] = (1 - leeway) * fused
        times[nodes[0], _Side.CODES] = _time(costs, stock)
    for node in dict.fromkeys(heads.values()):
        times.setdefault((node, _Side.FLOATS), _time(costs, [costs.in_float(node)]))
        times.setdefault((node, _Side.CODES), _time(costs, [costs.in_integers(node)]))
    conditions, works = zip(*_conversions(graph, costs, heads), strict=True)
    program = Program(list(times), conditions, rationed=[], allowance=0)
    chosen = program.cheapest(np.array([*times.values(), *(_time(costs, [work]) for work in works), 0]))
    return [kernel for kernel in kernels if chosen[placement.by_name[kernel.nodes[0]]] is _Side.FLOATS]


def _conversions(
    graph: Graph, costs: CostModel, heads: Mapping[Node, Node]
) -> Iterator[tuple[Sequence[Condition[_Side]], Work]]:
    """List, for each tensor, when it must be quantized and when it must be dequantized."""

    def on_codes(node: Node | None) -> list[tuple[Node, _Side]]:
        return [(heads[node], _Side.CODES)] if node and node in heads else []

    for tensor in (*graph.inputs, *(node.output for node in graph.nodes)):
        writer = on_codes(graph.producer(tensor))
        readers = [on_codes(node) for node in graph.value_readers(tensor)]
        if graph.is_exposed(tensor):
            readers.append([])
        readers = [reader for reader in readers if reader != writer]
        yield [Condition(reader, writer) for reader in readers], {"kernel": 1, "quantize": costs.elements(tensor)}
        yield [Condition(writer, reader) for reader in readers], {"kernel": 1, "dequantize": costs.elements(tensor)}


def _time_inside(costs: CostModel, kernel: Kernel, node: Node, way: Way) -> float:
    return _time(costs, [KINDS[kernel.op].work(costs, kernel, node, way)])


def _time(costs: CostModel, works: Sequence[Work]) -> float:
    return float(costs.time(works).mean())
