"""The small idioms that several stages look for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph import Array, Graph, Node
from oxq.graph.operands import clamp_bounds, with_constant
from oxq.ops.table import GATES, REARRANGEMENTS, RESHAPES, SQUASHES, op_of


def data_inputs(node: Node) -> tuple[str, ...]:
    """The inputs that carry values, as opposed to weights, shapes, indices and conditions."""
    return node.inputs[op_of(node).data]


def gate_span(node: Node) -> tuple[float, float]:
    """The inputs below and above which the op's result no longer changes."""
    return op_of(node).span(node)


def is_bounded(graph: Graph, node: Node) -> bool:
    """Whether the op's result has limits that no input can move."""
    if bounds := clamp_bounds(graph, node):
        return bool(node.pin or np.isfinite(bounds).all())
    saturates = bool(np.isfinite(gate_span(node)).all()) or node.op in (*SQUASHES, "Erf", "Sin", "Cos", "LSTM", "GRU")
    return saturates or ("Normalization" in node.op and node.op != "BatchNormalization")


def activations(graph: Graph, node: Node) -> list[str]:
    return [name for name in data_inputs(node) if name not in graph.constants]


@dataclass(frozen=True)
class SelfGate:
    """`x * gate(gain * x)`: swish, hard-swish, and their forms with a gain."""

    x: str
    gate: Node
    gain: Array
    nodes: tuple[Node, ...]


def self_gate(graph: Graph, node: Node | None) -> SelfGate | None:
    if node is None or node.op != "Mul":
        return None
    for x, other in (node.inputs, node.inputs[::-1]):
        if not (gate := graph.producer(other, *GATES)):
            continue
        if gate.inputs[0] == x:
            return SelfGate(x, gate, np.ones(()), (gate, node))
        scaling = graph.producer(gate.inputs[0])
        if scaling and (found := with_constant(graph, scaling, "Mul")) and found[0] == x and (found[1] > 0).all():
            return SelfGate(x, gate, found[1], (scaling, gate, node))
    return None


def gated_operand(graph: Graph, node: Node) -> str | None:
    """The operand of a Mul whose other operand is a gate's output, however that was reshaped on the way."""
    if node.op != "Mul":
        return None
    for x, other in (node.inputs, node.inputs[::-1]):
        if x not in graph.constants and graph.producer(source_of(graph, other), *GATES):
            return x
    return None


def source_of(graph: Graph, tensor: str, through: tuple[str, ...] = REARRANGEMENTS) -> str:
    """The tensor that `tensor` came from by way of the ops in `through`."""
    while node := graph.producer(tensor, *through):
        tensor = node.inputs[0]
    return tensor


def final_readers(graph: Graph, tensor: str, through: tuple[str, ...] = REARRANGEMENTS) -> list[Node]:
    """The readers of `tensor`, looking past the ops in `through`."""
    found: dict[Node, None] = {}
    pending = [tensor]
    while pending:
        for node in graph.value_readers(pending.pop()):
            if node not in found and node.op in through:
                pending += node.outputs
            found[node] = None
    return [node for node in found if node.op not in through]


def logits_of(graph: Graph, tensor: str) -> str:
    """What lies behind a probability. A confident one hides its error, and its logit does not."""
    return source_of(graph, tensor, (*RESHAPES, "Transpose", *SQUASHES))
