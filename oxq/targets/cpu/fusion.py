"""Explain why onnxruntime leaves nodes of a quantized model in float, whoever quantized it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx

from oxq.facts.parts import FloatNode
from oxq.graph import Graph, Node
from oxq.graph.operands import clamp_bounds
from oxq.graph.protos import read_graph
from oxq.graph.shapes import infer_all
from oxq.ops import CLAMPS, ON_CODES, WEIGHT_OPS, data_inputs
from oxq.ops.qdq import DQ, Q
from oxq.ops.record import Trait
from oxq.ops.table import having
from oxq.runtime import optimized

_FUSABLE = having(Trait.FUSES)
# onnxruntime's own float kernels, by the standard op that they started as.
_ALIASES = {
    "FusedConv": "Conv",
    "FusedGemm": "Gemm",
    "FusedMatMul": "MatMul",
    "MatMulNBits": "MatMul",
    "QuickGelu": "Sigmoid",
}


def unfused(model: onnx.ModelProto, what: str) -> list[FloatNode]:
    """Every kernel that still computes in float, read from the graph as it is after fusion."""
    graph = read_graph(optimized(model, what, "fused"))
    infer_all(graph)
    floats = {name for name in (*graph.inputs, *graph.constants) if graph.is_float(name)}
    found = []
    for node in graph.nodes:
        kind = node.op.rpartition(":")[2]
        op = _ALIASES.get(kind, kind)
        on_codes = kind.startswith(("QLinear", "Quantize", "DynamicQuantizeLinear")) or (
            kind == "QGemm" and node.input(7)
        )
        if (kind in (DQ, "QGemm", "MatMulIntegerToFloat", "DynamicQuantizeMatMul") and not on_codes) or node.attrs.get(
            "accuracy_level"
        ) == 4:
            floats.update(node.outputs)
        elif not on_codes and (
            graph.is_float(node.output)
            or (floats.intersection(data_inputs(node)) and graph.type(node.output).dtype is None)
        ):
            floats.update(node.outputs)
            if not _from_constants(graph, node):
                found.append(
                    FloatNode(node.name, op, next(_obstacles(graph, node, op), "onnxruntime declined to fuse it"))
                )
    return found


def _from_constants(graph: Graph, node: Node) -> bool:
    return all(name in graph.constants for name in node.reads)


def _obstacles(graph: Graph, node: Node, op: str) -> Iterator[str]:
    if op in CLAMPS:
        yield "it is removed only just before a Q whose range lies inside its own"
    if op not in (*_FUSABLE, *ON_CODES):
        yield "onnxruntime has no integer kernel for it"
    operands = node.inputs[:2] if op in WEIGHT_OPS else data_inputs(node)
    for index, name in enumerate(operands):
        yield from _operand_obstacles(graph, name, is_weight=op in WEIGHT_OPS and index == 1)
    if "activation" in node.attrs or ((after := graph.sole_reader(node.output)) and clamp_bounds(graph, after)):
        yield "the Relu or Clip after it stays, since the next Q's range is not inside its own"
    readers = graph.readers(node.output)
    if not any(reader.op.endswith(Q) and not reader.op.endswith(DQ) for reader in readers):
        yield "its result does not go to a QuantizeLinear"
    if len(readers) > 1 or node.output in graph.outputs:
        yield "its result has another reader beside its QuantizeLinear"
    if op == "Resize":
        yield "only a nearest Resize is fused, and only with one scale on both sides"
    if op in ON_CODES:
        yield "the scales before and after it differ"
    if op in ("Conv", "Gemm") and node.input(2):
        yield "its bias is not int32 at the input's scale times the weights', or alpha or beta is not 1"


def _operand_obstacles(graph: Graph, name: str, *, is_weight: bool) -> Iterator[str]:
    source = graph.producer(name, DQ, f"com.microsoft:{DQ}")
    if not source:
        what = (
            "its weights are" if is_weight else "its constant operand is" if name in graph.constants else "an input is"
        )
        yield f"{what} float, not from a DequantizeLinear"
        return
    if is_weight:
        return
    scale, zero_point = (graph.constants.get(source.input(index)) for index in (1, 2))
    dtype = graph.type(source.inputs[0]).dtype if zero_point is None else zero_point.dtype
    if scale is None:
        yield "the scale of an input is not a constant"
    elif scale.size > 1:
        yield "an input has a scale per channel, and the kernels take one per tensor"
    if dtype == np.int8:
        yield "an input is int8: x86 kernels take uint8, and int8 with several readers is not converted"
    elif dtype is not None and dtype != np.uint8:
        yield f"an input is {dtype}, and the kernels take 8 bits"
