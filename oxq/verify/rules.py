"""Check a QDQ model against the documented rules of a runtime that cannot be run here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np
import onnx

from oxq.graph import Graph, Grid, Node
from oxq.graph.ops import CLAMPS, WEIGHT_OPS, activations, data_inputs, source_of
from oxq.graph.protos import read_graph
from oxq.graph.qdq import DQ, Q, grid_of, parameters
from oxq.graph.shapes import infer_all
from oxq.report.facts import FloatNode, Kernels


def qdq_graph(model: onnx.ModelProto) -> Graph:
    graph = read_graph(model)
    infer_all(graph)
    return graph


def marked_kernels(graph: Graph) -> Kernels:
    ops = Counter(node.op for node in graph.nodes)
    layers = sum(ops[op] for op in WEIGHT_OPS)
    return Kernels(layers - len(unmarked_layers(graph)), layers, ops[Q], 0, dict(ops))


def unmarked_layers(graph: Graph) -> list[FloatNode]:
    return [
        FloatNode(node.name, node.op, "its input or its weights do not come from a DequantizeLinear")
        for node in graph.nodes
        if node.op in WEIGHT_OPS and not all(graph.producer(name, DQ) for name in node.inputs[:2])
    ]


def broken_rules(graph: Graph, runtime: str) -> list[str]:
    found = [fault for node in graph.nodes for fault in _RULES[runtime](graph, node)]
    if runtime == "QNN":
        free = [name for name in graph.inputs if not all(isinstance(d, int) for d in graph.shape(name) or [None])]
        found += [f"input {name!r} has a free size" for name in free if graph.shape(name) != ()]
    return found


def _tensorrt(graph: Graph, node: Node) -> Iterator[str]:
    at = f"{node.op} {node.name!r}"
    if node.op.startswith("QLinear") or "Integer" in node.op or ":" in node.op:
        yield f"{at} is neither a standard float op nor a Q or DQ"
    if node.op not in (Q, DQ):
        yield from _tensorrt_placement(graph, node, at)
    elif not (found := parameters(graph, node)):
        yield f"{at} has a scale that is not a constant"
    elif found[1].dtype != np.int8 or found[1].any():
        yield f"{at} is not int8 with zero point 0"
    elif found[0].size > 1:
        yield from _per_channel_faults(graph, node, at)


def _tensorrt_placement(graph: Graph, node: Node, at: str) -> Iterator[str]:
    if any(graph.producer(name, Q) for name in node.inputs):
        yield f"{at} works on codes, with no DQ before it"
    rounded = [bool(graph.producer(name, DQ)) for name in node.inputs]
    if node.op in WEIGHT_OPS and rounded[0] != rounded[1]:
        yield f"{at} has only one of its input and its weights quantized"
    if node.op == "Add" and len(activations(graph, node)) == 2 and not any(rounded):
        layers = [graph.producer(name, "Conv") for name in node.inputs]
        if any(layer and graph.producer(layer.inputs[0], DQ) and graph.sole_reader(layer.output) for layer in layers):
            yield f"{at} is a residual sum whose skip is not quantized, so it cannot fuse with its Conv"


def _per_channel_faults(graph: Graph, node: Node, at: str) -> Iterator[str]:
    if source_of(graph, node.inputs[0], (Q,)) not in graph.constants:
        yield f"{at} gives an activation a scale per channel"
    for reader in graph.readers(node.output) if node.op == DQ else ():
        by_column = reader.op == "MatMul" or (reader.op == "Gemm" and not reader.attrs.get("transB"))
        is_weight = reader.op in WEIGHT_OPS and reader.input(1) == node.output
        if is_weight and node.attrs.get("axis", 1) != int(by_column or reader.op == "ConvTranspose"):
            yield f"{at} has its scales on an axis other than the output channels"


def _qnn(graph: Graph, node: Node) -> Iterator[str]:
    at = f"{node.op} {node.name!r}"
    if node.op in ("If", "Loop", "Scan"):
        yield f"{at} is control flow"
    elif node.op in (Q, DQ):
        found = parameters(graph, node)
        if not found or found[1].dtype.name not in ("uint8", "uint16", "int8", "int32"):
            yield f"{at} does not have constant parameters of uint8, uint16, int8 or int32"
        elif found[1].dtype == np.int8 and found[1].any() and node.inputs[0] in graph.constants:
            yield f"{at} gives int8 weights a zero point"
        elif found[0].size > 1:
            yield from _per_channel_faults(graph, node, at)
    elif graph.is_float(node.output):
        yield from _qnn_unit(graph, node, at)


def _qnn_unit(graph: Graph, node: Node, at: str) -> Iterator[str]:
    """Each op lies between DQs and a Q. A Relu or Clip counts as part of the op before it."""
    operands = [name for name in (node.inputs if node.op in WEIGHT_OPS else data_inputs(node)) if graph.is_float(name)]
    if node.op not in CLAMPS and not all(graph.producer(name, DQ) for name in operands):
        yield f"{at} has a float operand, so it would fall back to the CPU"
        return
    result = node.output
    while clamp := graph.sole_reader(result, *CLAMPS):
        result = clamp.output
    readers = graph.value_readers(result)
    if result in graph.outputs or not all(reader.op == Q for reader in readers):
        yield f"{at} has a float result, so it would fall back to the CPU"
    elif (
        (grid := grid_of(graph, graph.sole_reader(node.output)))
        and grid.bits == 16
        and grid != _FIXED_GRIDS.get(node.op, grid)
    ):
        yield f"{at} does not have the 16-bit output grid that is required of it"


_FIXED_GRIDS = {"Sigmoid": Grid(2**-16, 0, 16), "Tanh": Grid(2**-15, 2**15, 16)}
_RULES = {"TensorRT": _tensorrt, "QNN": _qnn}
CHECKED_RUNTIMES = tuple(_RULES)
