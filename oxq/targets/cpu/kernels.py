"""Read the graph that onnxruntime made of a model."""

from __future__ import annotations

from collections import Counter

import numpy as np
import onnx

from oxq import bulk
from oxq.facts.parts import Kernels
from oxq.graph import Builder, Graph, TensorType
from oxq.graph.layers import can_saturate, to_rows
from oxq.graph.protos import all_graphs, all_nodes, subgraphs, write_model
from oxq.runtime import Session

# Each integer kernel with weights, and which input holds them.
_INTEGER = {
    "QLinearConv": 3,
    "QGemm": 3,
    "QLinearMatMul": 3,
    "ConvInteger": 1,
    "MatMulInteger": 1,
    "MatMulIntegerToFloat": 1,
    "DynamicQuantizeMatMul": 1,
    "QAttention": 1,
}
_FLOAT = (
    "Conv",
    "FusedConv",
    "NhwcFusedConv",
    "ConvTranspose",
    "Gemm",
    "FusedGemm",
    "MatMul",
    "FusedMatMul",
    "TransposeMatMul",
    "MatMulNBits",
    "MatMulBnb4",
    "MatMulFpQ4",
    "ConvTransposeWithDynamicPads",
    "DeformConv",
    "CausalConvWithState",
    "VarlenCausalConvWithState",
    "WordConvEmbedding",
    "AttnLSTM",
    "MoE",
    "QMoE",
)
# These are layers only where one of their first two operands is stored. ONNX's own Attention has no weights.
_MAYBE_FLOAT = ("Attention", "Einsum")

_RECURRENT = ("LSTM", "GRU", "RNN")
_INTEGER_RECURRENT = "DynamicQuantizeLSTM"


def count_kernels(optimized: onnx.ModelProto) -> Kernels:
    ops = Counter(node.op_type for node in all_nodes(optimized))
    integer = sum(ops[op] for op in (*_INTEGER, _INTEGER_RECURRENT))
    stored = _stored(optimized)
    products = _products(optimized, stored)
    other_layers = sum(n.op_type in _MAYBE_FLOAT and not stored.isdisjoint(n.input[:2]) for n in all_nodes(optimized))
    # At this level, it rounds its input to 8 bits.
    groupwise = sum(
        a.name == "accuracy_level" and a.i == 4
        for n in all_nodes(optimized)
        if n.op_type == "MatMulNBits"
        for a in n.attribute
    )
    return Kernels(
        integer=integer + groupwise,
        total=integer + other_layers + sum(ops[op] for op in (*_FLOAT, *_RECURRENT)),
        recurrent=sum(ops[op] for op in (*_RECURRENT, _INTEGER_RECURRENT)),
        products=len(products),
        integer_products=sum(op in _INTEGER for op in products),
        round_trips=ops["QuantizeLinear"] + ops["DequantizeLinear"],
        saturating=_saturating(optimized),
        by_op=dict(ops.most_common()),
    )


def _stored(optimized: onnx.ModelProto) -> set[str]:
    """Name the initializers, and what is computed from them alone."""
    stored = {tensor.name for graph in all_graphs(optimized.graph) for tensor in graph.initializer}
    for node in all_nodes(optimized):
        if stored.issuperset(filter(None, node.input)) and not subgraphs(node):
            stored.update(node.output)
    return stored


def _products(optimized: onnx.ModelProto, stored: set[str]) -> list[str]:
    """Give the op of each MatMul that has no weights: both its operands are computed."""
    matmuls = [node for node in all_nodes(optimized) if "MatMul" in node.op_type]
    return [n.op_type for n in matmuls if stored.isdisjoint([n.input[0], n.input[_INTEGER.get(n.op_type, 1)]])]


def _saturating(optimized: onnx.ModelProto) -> int:
    """How many kernels have a pair of weights whose products can overflow 16 bits on x86 without VNNI."""
    stored = {
        tensor.name: tensor for tensor in optimized.graph.initializer if tensor.data_type == onnx.TensorProto.INT8
    }
    count = 0
    for node in all_nodes(optimized):
        if node.op_type not in _INTEGER or (tensor := stored.get(node.input[_INTEGER[node.op_type]])) is None:
            continue
        weights = bulk.to_array(tensor)
        attrs = {attribute.name: attribute.i for attribute in node.attribute}
        if "Conv" in node.op_type:
            depthwise = weights.shape[:2] == (attrs.get("group", 1), 1)
            rows = weights[:, :0].reshape(len(weights), 0) if depthwise else to_rows(weights)
        else:
            rows = weights if attrs.get("transB") or weights.ndim < 2 else weights.swapaxes(-1, -2)
        count += can_saturate(rows)
    return count


def this_cpu_saturates() -> bool:
    graph = Graph(["x"], ["y"], {"": 13})
    graph.types["x"] = TensorType(np.dtype(np.uint8), (1, 2))
    Builder(graph).op("MatMulInteger", "x", np.full((2, 1), 127, np.int8), out="y")
    return bool(Session(write_model(graph)).run({"x": np.full((1, 2), 255, np.uint8)})["y"] != 2 * 255 * 127)


def is_integer_kernel(op: str) -> bool:
    return op in _INTEGER or op.startswith("QLinear")


def is_float_layer(op: str) -> bool:
    return op in (*_FLOAT, *_RECURRENT)
