"""Choose the blocks that the library runs. They are more faithful than static int8, so only time can rule one out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from oxq.allocate.program import Choice, Condition, Program
from oxq.allocate.ways import FLOAT, STATIC, WAYS, Way
from oxq.graph import Graph, Node
from oxq.graph.layers import as_layer
from oxq.graph.spec import Spec
from oxq.ops.cost import CostModel, Work
from oxq.ops.rates import USUAL_ERROR
from oxq.patterns.block_stages import can_round_pixels
from oxq.patterns.fused_blocks import find_fused_blocks
from oxq.plan import Placement, place

_REASON = "it is part of a fused block"


def with_fused_blocks(graph: Graph, costs: CostModel) -> Graph:
    """Copy the graph, with the nodes of the chosen blocks marked, and each of their layers in its fastest way."""
    placement, marked = place(graph), graph.copy()
    blocks = find_fused_blocks(graph, {node for node in graph.nodes if _may_join(placement, node)})
    for nodes in _worth_their_time(placement, costs, [block.nodes for block in blocks]):
        for node in nodes:
            marked.update(marked.specify(node, fused=True, smoothed=can_round_pixels(graph, node)), held=_REASON)
    fused = place(marked)
    for layer in fused.fused_layers:
        ways = [way for way in WAYS if way.applies(fused, costs, layer.node)]
        marked.specify(layer.node, **min(ways, key=lambda way: _time(costs, [way.work(costs, layer.node)])).spec)
    return marked


def _may_join(placement: Placement, node: Node) -> bool:
    """What the user, a rule or the model itself has settled stays as it is. Shared weights stay shared."""
    if node.held or node.pin or node.spec != Spec() or node in placement.sharing:
        return False
    return node in placement.integer or not as_layer(placement.graph, node)


def _worth_their_time(placement: Placement, costs: CostModel, blocks: list[list[Node]]) -> list[list[Node]]:
    """Put each block, and each other integer node, on codes or on floats, so that the whole takes the least time."""
    if not blocks:
        return []
    graph = placement.graph
    heads = {node: node for node in graph.nodes if node in placement.integer}
    # A network with depthwise layers loses the most to fixed scales, so its blocks get the benefit of the doubt.
    is_mobile = any(layer.is_depthwise for node in graph.nodes if (layer := as_layer(graph, node)))
    leeway = USUAL_ERROR if is_mobile else 0
    times: dict[Choice, float] = {}
    for nodes in blocks:
        heads |= dict.fromkeys(nodes, nodes[0])
        fused = sum(min(_time(costs, [costs.in_block(n, integer=each)]) for each in (True, False)) for n in nodes)
        times[nodes[0], FLOAT] = (1 - leeway) * fused
        stock = [costs.in_integers(node) if node in placement.integer else costs.in_float(node) for node in nodes]
        times[nodes[0], STATIC] = _time(costs, stock)
    for node in dict.fromkeys(heads.values()):
        times.setdefault((node, FLOAT), _time(costs, [costs.in_float(node)]))
        times.setdefault((node, STATIC), _time(costs, [costs.in_integers(node)]))
    conditions, works = zip(*_conversions(graph, costs, heads), strict=True)
    program = Program(list(times), conditions, rationed=[], allowance=0)
    chosen = program.cheapest(np.array([*times.values(), *(_time(costs, [work]) for work in works), 0]))
    return [nodes for nodes in blocks if chosen[nodes[0]] is FLOAT]


def _conversions(
    graph: Graph, costs: CostModel, heads: Mapping[Node, Node]
) -> Iterator[tuple[Sequence[Condition], Work]]:
    def on_codes(node: Node | None) -> list[tuple[Node, Way]]:
        return [(heads[node], STATIC)] if node in heads and node else []

    for tensor in (*graph.inputs, *(node.output for node in graph.nodes)):
        writer = on_codes(graph.producer(tensor))
        readers = [*map(on_codes, graph.value_readers(tensor)), *([[]] if graph.is_exposed(tensor) else [])]
        readers = [reader for reader in readers if reader != writer]
        yield [Condition(reader, writer) for reader in readers], {"kernel": 1, "quantize": costs.elements(tensor)}
        yield [Condition(writer, reader) for reader in readers], {"kernel": 1, "dequantize": costs.elements(tensor)}


def _time(costs: CostModel, works: Sequence[Work]) -> float:
    return float(costs.time(works).mean())
