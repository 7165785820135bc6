"""A pointwise Conv as a Gemm over its pixels. That runs in integers too, and need not round its result."""

from __future__ import annotations

from oxq.graph import Builder, Graph, Node
from oxq.graph.layers import as_layer
from oxq.graph.ways import FLOAT_RESULT
from oxq.rewrites.normalize.reshapes import fixed_target


def can_be_gemm(graph: Graph, node: Node) -> bool:
    layer = as_layer(graph, node)
    return bool(layer and layer.kernel and layer.is_pointwise and fixed_target(graph, node.output))


def conv_as_gemm(graph: Graph, node: Node) -> bool:
    layer = as_layer(graph, node)
    shape = fixed_target(graph, node.output)
    if node.constraint.ways[0] is not FLOAT_RESULT or not layer or not layer.kernel or not shape:
        return False
    build = Builder(graph, node)
    rows = build.op("Reshape", build.channels_last(layer.x), [-1, layer.in_channels])
    product = build.op("Gemm", rows, layer.weights.reshape(layer.out_channels, -1), layer.bias, transB=1)
    build.channels_first(build.op("Reshape", product, [shape[0], *shape[2:], shape[1]]), out=node.output)
    return True
