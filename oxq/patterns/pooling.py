"""Averages. Each is an integer sum with an output scale of its own."""

from __future__ import annotations

import math

from oxq.graph import Graph, Need, Node
from oxq.patterns.claims import Claim, pattern

_MOST_PIXELS = 1 << 23


@pattern("global-pool", "GlobalAveragePool")
def global_pool(graph: Graph, node: Node) -> Claim | str:
    sizes = (graph.shape(node.inputs[0]) or ())[2:]
    if math.prod(size for size in sizes if isinstance(size, int)) >= _MOST_PIXELS:
        return "its sum could overflow 32 bits"
    return Claim((node,), Need.EAGER)


@pattern("average-pool", "AveragePool")
def average_pool(graph: Graph, node: Node) -> Claim | str:
    if "dilations" in node.attrs:
        return "onnxruntime's integer AveragePool takes no dilations"
    if node.attrs.get("ceil_mode") and node.attrs.get("count_include_pad"):
        return "onnxruntime's integer AveragePool is wrong with both ceil_mode and count_include_pad"
    return Claim((node,), Need.BETWEEN)
