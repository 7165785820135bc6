"""Choose the kernels that the library runs. They are more faithful than static int8, so only time can rule one out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial

import numpy as np

from oxq.allocate.program import Condition, Program
from oxq.allocate.ways import LEAST_STORED
from oxq.graph import Array, Constraint, Graph, Kernel, Node, Way
from oxq.graph.layers import as_layer
from oxq.graph.ways import FLOAT, STATIC
from oxq.kernels import KINDS, Scope, kernels_between, kernels_on_floats
from oxq.ops.cost import CostModel, Work, is_grouped
from oxq.plan import Placement, place

_REASON = "it is part of a fused block"


class _Side(Enum):
    """What a node takes and gives. A kernel of the library is on floats, and its nodes as onnxruntime's on codes."""

    FLOATS = auto()
    CODES = auto()


@dataclass(frozen=True)
class _Prices:
    """Times as shares of the model's, so that each of the target's CPUs counts the same."""

    placement: Placement
    costs: CostModel

    @cached_property
    def _total(self) -> Array:
        return self.costs.total(self.placement.static)

    def of(self, *works: Work) -> float:
        return self.costs.percent(works, self._total)

    def inside(self, kernel: Kernel, node: Node, way: Way) -> float:
        return self.of(KINDS[kernel.op].work(self.costs, kernel, node, way))

    def ways_inside(self, kernel: Kernel, node: Node) -> tuple[Way, ...]:
        """List the ways that a kernel has for one of its nodes, with the fastest first."""
        if not (layer := as_layer(self.placement.graph, node)):
            return (FLOAT,)
        ways = KINDS[kernel.op].ways(layer)
        is_worth_storing = layer.weights.size >= LEAST_STORED
        candidates = [way for way in ways if way.multiplies_in_integers or is_worth_storing]
        fastest = min([*candidates, FLOAT], key=partial(self.inside, kernel, node))
        return tuple(dict.fromkeys([fastest, *ways, FLOAT]))

    def of_kernel(self, kernel: Kernel) -> float:
        """With each node in its fastest way."""
        nodes = map(self.placement.by_name.__getitem__, kernel.nodes)
        inside = sum(self.inside(kernel, node, self.ways_inside(kernel, node)[0]) for node in nodes)
        return inside + self.of({"kernel": 1})

    def beats_block(self, kernel: Kernel) -> bool:
        return self.of_kernel(kernel) <= self.of_kernel(replace(kernel, op="Block"))


def with_kernels(source: Graph, costs: CostModel) -> Graph:
    """Copy the graph, with the kernels that are worth their time, and each of their layers in its fastest way."""
    placement = place(source)
    prices = _Prices(placement, costs)
    nodes = {node for node in placement.ways if _may_join(placement, node)}
    offered = kernels_on_floats(Scope(placement, nodes, is_wanted=prices.beats_block))
    graph = source.copy()
    for kernel in _worth_their_time(prices, offered):
        graph.kernels |= dict.fromkeys(kernel.nodes, kernel)
        for node in map(placement.by_name.__getitem__, kernel.nodes):
            graph.constrain(node, Constraint(prices.ways_inside(kernel, node), _REASON))
    return graph


def _may_join(placement: Placement, node: Node) -> bool:
    """Whether nothing has settled the node's way. Shared weights stay shared."""
    if not node.is_unconstrained or node in placement.sharing:
        return False
    return node in placement.static or not as_layer(placement.graph, node)


def _stock_works(prices: _Prices) -> dict[Node, Work]:
    """Give each node's work without the kernels on floats: that of onnxruntime's kernel, or of a fused op."""
    placement = prices.placement
    costs = prices.costs
    works = {node: (costs.in_integers if node in placement.static else costs.in_float)(node) for node in placement.ways}
    for node in placement.static:
        if (layer := as_layer(placement.graph, node)) and is_grouped(layer):
            works[node] = min(works[node], costs.in_float_between_codes(node), key=prices.of)
    for kernel in kernels_between(placement, placement.quantized):
        for node in map(placement.by_name.__getitem__, kernel.nodes):
            works[node] = KINDS[kernel.op].work(costs, kernel, node, STATIC)
    return works


def _worth_their_time(prices: _Prices, kernels: list[Kernel]) -> list[Kernel]:
    """Put each kernel, and each other static node, on codes or on floats, so that the whole takes the least time."""
    if not kernels:
        return []
    placement = prices.placement
    costs = prices.costs
    graph = placement.graph
    # The nodes of a kernel go together, so its first one stands for them.
    heads = {node: node for node in graph.nodes if node in placement.static}
    stock = _stock_works(prices)
    times: dict[tuple[Node, _Side], float] = {}
    for kernel in kernels:
        nodes = [placement.by_name[name] for name in kernel.nodes]
        heads |= dict.fromkeys(nodes, nodes[0])
        times[nodes[0], _Side.FLOATS] = prices.of_kernel(kernel)
        times[nodes[0], _Side.CODES] = prices.of(*(stock[node] for node in nodes))
    for node in dict.fromkeys(heads.values()):
        times.setdefault((node, _Side.FLOATS), prices.of(costs.in_float(node)))
        times.setdefault((node, _Side.CODES), prices.of(stock[node]))
    conditions, works = zip(*_conversions(graph, costs, heads), strict=True)
    program = Program(list(times), conditions, rationed=[], allowance=0)
    chosen = program.cheapest(np.array([*times.values(), *map(prices.of, works), 0]))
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
