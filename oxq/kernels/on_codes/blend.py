"""Blend: a weighted sum of two Gathers from one tensor, which is how a linear Resize is lowered."""

from __future__ import annotations

import numpy as np

from oxq.fused.contract import MOST_SUM_RATIO, MOST_SUM_WEIGHT
from oxq.graph import Array, Graph, Kernel, Node
from oxq.graph.operands import scalar
from oxq.kernels.kind import Scope, kernel_of
from oxq.kernels.on_codes.calls import Body, kind_on_codes, made_as_codes
from oxq.ops.qdq import DQ, Q


def _match(scope: Scope) -> list[Kernel]:
    graph = scope.placement.graph
    made = made_as_codes(scope)
    sums = [node for node in graph.nodes if node.op == "Add" and made.issuperset((*node.inputs, node.output))]
    return [kernel for node in sums if (kernel := _blend(graph, node, made))]


def _blend(graph: Graph, node: Node, made: set[str]) -> Kernel | None:
    taken = set()
    for name in node.inputs:
        product = graph.producer(name, "Mul")
        gather = graph.producer(product.inputs[0], "Gather") if product and scalar(graph, product.inputs[1]) else None
        if not gather or not made.issuperset((gather.inputs[0], gather.output)):
            return None
        places = graph.constants.get(gather.inputs[1])
        if places is None or places.ndim != 1 or (places < 0).any():
            return None
        taken.add((gather.inputs[0], gather.attrs.get("axis", 0), len(places)))
    x = taken.pop()[0]
    if taken or graph.rank(x) != graph.rank(node.output):
        return None
    return kernel_of("Blend", graph.between({x}, [node.output]), [x], {"channels_first": False})


def _parameters(body: Body) -> list[Array]:
    graph = body.graph
    *others, total = (node for node in graph.nodes if node.op not in (Q, DQ, "Gather"))
    if others or sum(node.op == Q for node in graph.nodes) > 1:
        return []
    (first, a), (second, b) = body.operands(total)
    y = body.result_grid(total)
    shares = np.array([a.scale, b.scale]) / y.scale
    # With a power of two, weights such as 3/4 stay exact, and so do their ties.
    ratio = 2 ** np.ceil(np.log2(shares.max() / MOST_SUM_WEIGHT))
    if ratio > MOST_SUM_RATIO:
        return []
    weights = np.rint(shares / ratio)
    offset = y.zero_point - ratio * weights @ [a.zero_point, b.zero_point]
    gathers = [node for name in (first, second) if (node := graph.producer(name, "Gather"))]
    places = np.array([graph.constants[node.inputs[1]] for node in gathers], np.int32)
    axis = gathers[0].attrs.get("axis", 0) % (graph.rank(graph.inputs[0]) or 1)
    return [np.array(axis, np.int32), places, np.array([*weights, ratio, offset], np.float32)]


# It reads two rows for each that it writes.
BLEND = kind_on_codes("Blend", _match, _parameters, passes=2)
