"""Types and shapes, by onnx's own inference."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from oxq.graph.ir import Feed, Graph, Node, TensorType
from oxq.graph.protos import read_graph, read_type, write_model, write_node, write_type

# A constant longer than this is data, never a shape, so inference need not see its values.
_LONGEST_SHAPE = 64


def infer_all(graph: Graph) -> None:
    """Where onnx would give another size than onnxruntime does, that tensor is taken as given, and the rest redone."""
    given: list[str] = []
    while True:
        _infer(graph, given)
        wrong = next(((n, kind) for n in graph.nodes if (kind := _as_it_runs(graph, n)) != graph.type(n.output)), None)
        if wrong is None:
            return
        given.append(wrong[0].output)
        graph.types[wrong[0].output] = wrong[1]


def _infer(graph: Graph, given: list[str]) -> None:
    nodes = [node for node in graph.nodes if node.output not in given]
    large = [name for name, value in graph.constants.items() if value.size > _LONGEST_SHAPE]
    model = write_model(graph, nodes, {name: write_type(graph.type(name)) for name in graph.inputs + large + given}, [])
    for entry in model.opset_import:
        if not entry.domain and entry.version == 13:
            entry.version = 14  # It only adds to 13, and its Reshape understands computed shapes.
    for value in onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info:
        if (kind := read_type(value.type)).dtype is not None:
            graph.types[value.name] = kind


def _as_it_runs(graph: Graph, node: Node) -> TensorType:
    """onnxruntime scales a size in float32, and starts no pooling window in the padding after the input."""
    kind = graph.type(node.output)
    is_pool = node.op in ("MaxPool", "AveragePool", "LpPool") and node.attrs.get("ceil_mode")
    scales = graph.constants.get(node.input(2)) if node.op == "Resize" and "axes" not in node.attrs else None
    if kind.shape is None or not (is_pool or (scales is not None and scales.size == len(kind.shape))):
        return kind
    shape = list(kind.shape)
    for axis, inferred in enumerate(kind.shape):
        if not isinstance(inferred, int) or (size := graph.size(node.inputs[0], axis)) is None:
            continue
        if scales is not None:
            shape[axis] = int(np.float32(size) * scales[axis])
        elif axis >= 2:
            stride, before = (
                node.attrs.get(key, [usual] * axis)[axis - 2] for key, usual in (("strides", 1), ("pads", 0))
            )
            shape[axis] = min(inferred, (size + before - 1) // stride + 1)
    return replace(kind, shape=tuple(shape))


def infer_outputs(graph: Graph, node: Node) -> dict[str, TensorType]:
    """The types of one new node's outputs, as far as its inputs tell."""
    kinds = {name: graph.type(name) for name in node.reads}
    if any(kind.dtype is None for kind in kinds.values()):
        return {}
    small = {name for name in kinds if name in graph.constants and graph.constants[name].size <= _LONGEST_SHAPE}
    inferred = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op, graph.opset),
        write_node(node),
        {name: write_type(kind) for name, kind in kinds.items()},
        {name: numpy_helper.from_array(graph.constants[name]) for name in small},
    )
    return {name: read_type(kind) for name, kind in inferred.items()}


def with_sizes_of(graph: Graph, feed: Feed) -> Graph:
    """Copy the graph, with each tensor's shape as it is in this call, as far as that follows from the inputs'."""
    concrete = graph.copy()
    concrete.types.update({name: TensorType(value.dtype, value.shape) for name, value in feed.items()})
    infer_all(concrete)
    return concrete


def element_counts(graph: Graph, feed: Feed) -> dict[str, int]:
    """How large each tensor is in one call. An axis whose length depends on values counts as 1."""
    shapes = {name: kind.shape or () for name, kind in with_sizes_of(graph, feed).types.items()}
    return {name: math.prod(dim for dim in shape if isinstance(dim, int)) for name, shape in shapes.items()}


def typed_graph(model: onnx.ModelProto) -> Graph:
    graph = read_graph(model)
    graph.opsets.setdefault("", 13)
    infer_all(graph)
    return graph
