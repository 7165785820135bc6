"""Types and shapes, by onnx's own inference."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
import onnx
from onnx import numpy_helper

from oxq.graph.ir import Feed, Graph, Node, TensorType
from oxq.graph.protos import read_graph, read_type, write_model, write_node, write_type
from oxq.runtime import Session

# A constant longer than this is data, never a shape, so inference need not see its values.
_LONGEST_SHAPE = 64
_WINDOWS = ("MaxPool", "AveragePool", "LpPool", "ConvTranspose")
_ANY_SIZE = 64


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
    kind = graph.type(node.output)
    sizes = _resized(graph, node) if node.op == "Resize" else _windowed(graph, node)
    if kind.shape is None or not sizes:
        return kind
    shape = (sizes.get(axis, size) if isinstance(size, int) else size for axis, size in enumerate(kind.shape))
    return replace(kind, shape=tuple(shape))


def _resized(graph: Graph, node: Node) -> dict[int, int]:
    """onnxruntime scales a size in float32."""
    scales = graph.constants.get(node.input(2), ())
    rank = graph.rank(node.inputs[0]) or 1
    by_axis = {axis % rank: scale for axis, scale in zip(node.attrs.get("axes", range(rank)), scales, strict=False)}
    sizes = {axis: graph.size(node.inputs[0], axis) for axis in by_axis}
    return {axis: int(np.float32(size) * by_axis[axis]) for axis, size in sizes.items() if size is not None}


def _windowed(graph: Graph, node: Node) -> dict[int, int]:
    """Where a window's padding is implied, the two differ in many ways. So onnxruntime is asked, on one channel."""
    is_same = "SAME" in str(node.attrs.get("auto_pad"))
    if node.op not in _WINDOWS or not (is_same or node.attrs.get("ceil_mode") or "output_shape" in node.attrs):
        return {}
    sizes = [graph.size(node.inputs[0], axis) for axis in range(2, graph.rank(node.inputs[0]) or 0)]
    kernel = node.attrs.get("kernel_shape") or (graph.shape(node.input(1)) or ())[2:]
    if not any(sizes) or not kernel or not all(isinstance(size, int) for size in kernel):
        return {}
    operands = {"x": (1, 1, *(size or _ANY_SIZE for size in sizes))}
    if node.op == "ConvTranspose":
        operands["weights"] = (1, 1, *kernel)
    attrs = {key: value for key, value in node.attrs.items() if key != "group"}
    probe = Graph(operands, ["y"], {"": graph.opset})
    probe.types = {name: TensorType(np.dtype(np.float32), shape) for name, shape in operands.items()}
    probe.add(Node("probe", node.op, tuple(operands), ("y",), attrs))
    found = _shape_when_run(write_model(probe).SerializeToString())
    return {axis: found[axis] for axis, size in enumerate(sizes, 2) if size}


@lru_cache(maxsize=1024)
def _shape_when_run(serialized: bytes) -> tuple[int, ...]:
    model = onnx.load_model_from_string(serialized)
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in model.graph.input}
    for value in model.graph.input:  # Or the session would trust onnx's inference.
        value.type.tensor_type.ClearField("shape")
    feed = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    return tuple(Session(model, f"a {model.graph.node[0].op_type}", level="none", pooled=False).run(feed)["y"].shape)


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
