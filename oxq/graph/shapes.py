"""Types and shapes, by onnx's own inference."""

from __future__ import annotations

import math

import onnx
from onnx import numpy_helper

from oxq.graph.ir import Feed, Graph, Node, TensorType
from oxq.graph.protos import read_graph, read_type, write_model, write_node, write_type

# A constant longer than this is data, never a shape, so inference need not see its values.
_LONGEST_SHAPE = 64


def infer_all(graph: Graph) -> None:
    nodes = graph.nodes
    large = [name for name, value in graph.constants.items() if value.size > _LONGEST_SHAPE]
    model = write_model(graph, nodes, {name: write_type(graph.type(name)) for name in graph.inputs + large}, [])
    for entry in model.opset_import:
        if not entry.domain and entry.version == 13:
            entry.version = 14  # It only adds to 13, and its Reshape understands computed shapes.
    for value in onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info:
        if (kind := read_type(value.type)).dtype is not None:
            graph.types[value.name] = kind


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


def element_counts(graph: Graph, feed: Feed) -> dict[str, int]:
    """How large each tensor is in one call. An axis whose length depends on values counts as 1."""
    concrete = graph.copy()
    concrete.types.update({name: TensorType(value.dtype, value.shape) for name, value in feed.items()})
    infer_all(concrete)
    shapes = {name: kind.shape or () for name, kind in concrete.types.items()}
    return {name: math.prod(dim for dim in shape if isinstance(dim, int)) for name, shape in shapes.items()}


def typed_graph(model: onnx.ModelProto) -> Graph:
    graph = read_graph(model)
    graph.opsets.setdefault("", 13)
    infer_all(graph)
    return graph
