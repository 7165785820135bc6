"""One spelling for plain arithmetic, and no node that does nothing."""

from __future__ import annotations

import numpy as np

from oxq.graph import Builder, Graph, Node
from oxq.graph.builder import bypass
from oxq.graph.operands import along, with_constant
from oxq.ops import RESHAPES

# Erf, because onnxruntime finds a Gelu by its Div. The others jump, so the last bit of a quotient matters.
_NEED_THE_DIV = ("Erf", "Floor", "Ceil", "Round", "Cast", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")


def drop_no_op(graph: Graph, node: Node) -> bool:
    source = _unchanged_input(graph, node)
    return bool(source) and bypass(graph, node, source)


def _unchanged_input(graph: Graph, node: Node) -> str:
    x = node.input(0)
    if node.op == "Identity" or (node.op in ("Concat", "Sum") and len(node.inputs) == 1):
        return x
    if node.op == "Dropout":
        training = node.input(2) and graph.constants.get(node.input(2), np.array(True)).any()
        return "" if training or any(graph.readers(y) or y in graph.outputs for y in node.outputs[1:]) else x
    if node.op == "Cast":
        return x if graph.is_float(x) and graph.is_float(node.output) else ""
    for op, neutral in (("Add", 0), ("Mul", 1)):
        if (found := with_constant(graph, node, op)) and (found[1] == neutral).all():
            shape = graph.shape(found[0]) or ()
            dims = found[1].shape
            spreads = len(dims) > len(shape) or any(
                d not in (1, s) for d, s in zip(dims[::-1], shape[::-1], strict=False)
            )
            return "" if spreads else found[0]
    return ""


def arithmetic_as_mul_and_add(graph: Graph, node: Node) -> bool:
    """Neg, and Sub or Div with a constant."""
    if node.op not in ("Neg", "Sub", "Div") or not graph.is_float(node.output):
        return False
    left, right = (graph.constants.get(node.input(index)) for index in (0, 1))
    build = Builder(graph, node)
    if node.op == "Neg":
        build.op("Mul", node.inputs[0], -1.0, out=node.output)
    elif node.op == "Sub" and right is not None:
        build.op("Add", node.inputs[0], -right, out=node.output)
    elif node.op == "Sub" and left is not None:
        build.op("Add", build.op("Mul", node.inputs[1], -1.0), left, out=node.output)
    elif node.op == "Div" and right is not None and (np.abs(right) > 1e-30).all():
        if any(reader.op in _NEED_THE_DIV for reader in graph.readers(node.output)):
            return False
        build.op("Mul", node.inputs[0], 1 / right, out=node.output)
    else:
        return False
    return True


def batch_norm_as_mul_and_add(graph: Graph, node: Node) -> bool:
    if node.op != "BatchNormalization" or node.attrs.get("training_mode") or any(node.outputs[1:]):
        return False
    rank = graph.rank(node.inputs[0])
    if not rank or rank < 2 or not graph.is_float(node.output) or not set(node.inputs[1:]) <= graph.constants.keys():
        return False
    gamma, beta, mean, variance = (graph.constants[name].astype(np.float64) for name in node.inputs[1:])
    if not ((variance := variance + node.attrs.get("epsilon", 1e-5)) > 0).all():
        return False
    factor = gamma / np.sqrt(variance)
    build = Builder(graph, node)
    scaled = build.op("Mul", node.inputs[0], along(factor, rank, 1))
    build.op("Add", scaled, along(beta - mean * factor, rank, 1), out=node.output)
    return True


def split_variadic(graph: Graph, node: Node) -> bool:
    """Sum and Mean as a chain of Adds."""
    if node.op not in ("Sum", "Mean") or not graph.is_float(node.output):
        return False
    build = Builder(graph, node)
    total = node.inputs[0]
    for term in node.inputs[1:]:
        total = build.op("Add", total, term)
    build.op("Mul", total, 1 / len(node.inputs) if node.op == "Mean" else 1.0, out=node.output)
    return True


def merge_twins(graph: Graph, node: Node) -> bool:
    """Two equal layout changes of one tensor become one, so that it is quantized once."""
    if node.op not in (*RESHAPES, "Transpose") or graph.is_exposed(node.output):
        return False

    def spelled(other: Node) -> object:
        rest = [graph.constants[x].tolist() if x in graph.constants else x for x in other.inputs[1:]]
        return other.op, other.inputs[0], other.attrs, rest

    twins = (other for other in graph.readers(node.inputs[0]) if other.op == node.op and other is not node)
    twin = next((other for other in twins if spelled(other) == spelled(node)), None)
    return twin is not None and not graph.is_exposed(twin.output) and bypass(graph, node, twin.output)
