"""Gate: a feature map times one factor for each sample and channel, as at the end of a squeeze-excite."""

from __future__ import annotations

from collections.abc import Set

from oxq.graph import Array, Graph, Kernel, Node
from oxq.kernels.kind import Scope, kernel_of
from oxq.kernels.on_codes.calls import Body, has_channels_first, kind_on_codes
from oxq.ops import source_of


def _match(scope: Scope) -> list[Kernel]:
    graph = scope.placement.graph
    found = (_gate(graph, node, scope.coded) for node in graph.nodes if node in scope.placement.static)
    return [kernel for kernel in found if kernel]


def _gate(graph: Graph, node: Node, coded: Set[str]) -> Kernel | None:
    rank = graph.rank(node.output) or 0
    if node.op != "Mul" or rank < 3 or not coded >= {*node.inputs, node.output}:
        return None
    for x, other in (node.inputs, node.inputs[::-1]):
        gate = source_of(graph, other, ("Tile",))
        channels_first = has_channels_first(graph, x)
        channels = graph.size(x, 1 if channels_first else -1)
        pixel = [1] * (rank - 2)
        one_pixel = (channels, *pixel) if channels_first else (*pixel, channels)
        is_gate = gate in coded and (graph.shape(gate) or ())[1:] == one_pixel
        keeps_batch = graph.size(x, 0) != 1 or graph.size(node.output, 0) == 1
        if channels and is_gate and keeps_batch and graph.rank(x) == rank:
            nodes = graph.between({x, gate}, [node.output])
            return kernel_of("Gate", nodes, [x, gate], {"channels_first": channels_first})
    return None


def _parameters(body: Body) -> list[Array]:
    return [body.product_terms(body.products[0])]


GATE = kind_on_codes("Gate", _match, _parameters)
