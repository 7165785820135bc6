"""A 1×1 Conv as a Gemm over its pixels. That runs in integers too, and need not round its result."""

from __future__ import annotations

from oxq.graph import Builder, Graph
from oxq.graph.layers import Layer
from oxq.rewrites.normalize.reshapes import fixed_target


def can_be_gemm(graph: Graph, layer: Layer) -> bool:
    return bool(layer.kernel and layer.is_pointwise and fixed_target(graph, layer.node.output))


def as_gemm(graph: Graph, layer: Layer) -> None:
    build, shape = Builder(graph, layer.node), fixed_target(graph, layer.node.output) or []
    rows = build.op("Reshape", build.channels_last(layer.x), [-1, layer.in_channels])
    product = build.op("Gemm", rows, layer.weights.reshape(layer.out_channels, -1), layer.bias, transB=1)
    build.channels_first(build.op("Reshape", product, [shape[0], *shape[2:], shape[1]]), out=layer.node.output)
