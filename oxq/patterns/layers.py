"""The ops that hold weights."""

from __future__ import annotations

import numpy as np

from oxq.graph import Graph, Need, Node
from oxq.graph.layers import as_layer
from oxq.graph.ops import REARRANGEMENTS, activations, final_readers, source_of
from oxq.patterns.claims import Claim, pattern

# A smaller table saves too few bytes to be worth any error.
_LEAST_TABLE = 1024


def _layer(graph: Graph, node: Node) -> Claim | str:
    if not (layer := as_layer(graph, node)):
        return "its weights or bias are computed at run time"
    if not (np.isfinite(layer.weights).all() and np.isfinite(layer.bias).all()):
        return "its weights are not all finite"
    return Claim((node,), Need.ALWAYS)


@pattern("conv", "Conv")
def conv(graph: Graph, node: Node) -> Claim | str:
    return _layer(graph, node)


@pattern("gemm", "Gemm")
def gemm(graph: Graph, node: Node) -> Claim | str:
    return _layer(graph, node)


@pattern("conv-transpose", "ConvTranspose")
def conv_transpose(graph: Graph, node: Node) -> str:
    """One that is still here could not be lowered."""
    return "onnxruntime has no integer ConvTranspose, and this one's groups, dilations or sizes rule out a Conv"


@pattern("matmul", "MatMul")
def product(graph: Graph, node: Node) -> Claim | str:
    """Normalization has made a Gemm of every MatMul by a constant matrix."""
    if len(activations(graph, node)) != 2:
        return "its constant operand is not a matrix"
    weighs = any(graph.producer(source_of(graph, x), "Softmax") for x in node.inputs)
    after = final_readers(graph, node.output, (*REARRANGEMENTS, "Mul", "Div", "Add", "Where"))
    if weighs or (after and all(reader.op == "Softmax" for reader in after)):
        return Claim((node,), Need.NEVER, "attention needs more than 8 bits around its Softmax", name="attention")
    return Claim((node,), Need.EAGER)


@pattern("embedding", "Gather")
def embedding(graph: Graph, node: Node) -> Claim | str | None:
    if (table := graph.constants.get(node.inputs[0])) is None:
        return None
    if table.ndim != 2 or node.attrs.get("axis", 0) or table.size < _LEAST_TABLE or not np.isfinite(table).all():
        return "it reads a small constant, or one that is not a table of finite rows"
    peaks = np.abs(table).max(axis=0)
    if np.median(peaks) * 32 < peaks.max():
        return "the columns of its table differ too much to share a scale"
    return Claim((node,), Need.STORED, "its table is stored in 8 bits, and only the rows read are widened")
