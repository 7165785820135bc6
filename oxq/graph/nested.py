"""The weights of a recurrent op, and those that a subgraph holds or reads."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oxq.graph.ir import Array, Graph, Node
from oxq.graph.protos import all_graphs

# Fewer save too few bytes to be worth any error. A larger value is a mask's.
LEAST_WEIGHTS = 1024
_LARGEST_WEIGHT = 1e6


def bodies(node: Node) -> list[onnx.GraphProto]:
    """Copies of its subgraphs, nested ones too."""
    attributes = [value for value in node.attrs.values() if isinstance(value, onnx.AttributeProto)]
    return [graph for attribute in attributes if attribute.HasField("g") for graph in all_graphs(attribute.g)]


def outer_weights(graph: Graph, node: Node) -> list[str]:
    names = node.inputs[1:3] if node.op in ("LSTM", "GRU", "RNN") else node.captures
    return [name for name in names if name in graph.constants and are_weights(graph.constants[name])]


def inner_weights(body: onnx.GraphProto) -> dict[str, Array]:
    tensors = {tensor.name: tensor for tensor in body.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in body.node if node.op_type == "Constant"}
    floats = {name: tensor for name, tensor in tensors.items() if tensor.data_type == onnx.TensorProto.FLOAT}
    arrays = {name: numpy_helper.to_array(tensor) for name, tensor in floats.items()}
    return {name: values for name, values in arrays.items() if are_weights(values)}


def are_weights(values: Array, *, may_be_flat: bool = False) -> bool:
    is_flat = sum(size > 1 for size in values.shape) < 2
    if values.dtype != np.float32 or values.size < LEAST_WEIGHTS or (is_flat and not may_be_flat):
        return False
    # Whole numbers, such as places, must stay exact.
    return bool((np.abs(values) < _LARGEST_WEIGHT).all() and (values != np.rint(values)).any())


def product_weights(node: onnx.NodeProto, weights: Mapping[str, Array]) -> Array | None:
    """As `(inputs, outputs)`, if the node is a plain product by a matrix among `weights`."""
    if node.op_type not in ("MatMul", "Gemm") or node.domain or (matrix := weights.get(node.input[1])) is None:
        return None
    attrs = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if matrix.ndim != 2 or attrs.get("transA") or attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1:
        return None
    return matrix.T if attrs.get("transB") else matrix


def holds_products(graph: Graph, node: Node) -> bool:
    return any(product_sizes(graph, node))


def product_sizes(graph: Graph, node: Node) -> list[list[int]]:
    """Count the weights of each product, in each of the node's subgraphs."""
    weights = {name: graph.constants[name] for name in outer_weights(graph, node)}
    for body in (found := bodies(node)):
        weights |= inner_weights(body)
    matrices = [[product_weights(inner, weights) for inner in body.node] for body in found]
    return [[matrix.size for matrix in each if matrix is not None] for each in matrices]
