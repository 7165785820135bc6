"""Families of ops, and readers for the small idioms that several steps look for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph.ir import Array, Graph, Node

#: Keep every element, in order.
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
#: Keep every element, in any order.
REARRANGEMENTS = (*RESHAPES, "Transpose", "DepthToSpace", "SpaceToDepth", "Expand", "Tile")
#: Keep some of the elements.
SELECTIONS = ("Slice", "Split", "Gather", "MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin")
CLAMPS = ("Relu", "Clip")
GATES = ("Sigmoid", "HardSigmoid")
AVERAGES = ("GlobalAveragePool", "AveragePool")
#: Give values within the range of their first input, so they can run on its codes as they are.
ON_CODES = (*REARRANGEMENTS, *SELECTIONS, *CLAMPS, "Pad", "Resize")
UNARY = (*CLAMPS, *GATES, "LeakyRelu", "Tanh", "Erf", "Elu", "Selu", "Softplus", "Gelu", "Mish", "Exp", "Abs", "Sqrt")
BINARY = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "PRelu")
#: The ops that do a model's heavy arithmetic.
WEIGHT_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")

# Past this, a sigmoid is within half an 8-bit step of 0 or 1.
_SIGMOID_REACH = 6.3


def data_inputs(node: Node) -> tuple[str, ...]:
    """The inputs that carry values, as opposed to weights, shapes, indices and conditions."""
    if node.op == "Where":
        return node.inputs[1:]
    return node.inputs if node.op in (*BINARY, "Concat", "MatMul") else node.inputs[:1]


def activations(graph: Graph, node: Node) -> list[str]:
    return [name for name in data_inputs(node) if name not in graph.constants]


def scalar(graph: Graph, tensor: str) -> float | None:
    value = graph.constants.get(tensor)
    return float(value.item()) if value is not None and value.size == 1 else None


def integers(graph: Graph, node: Node, attribute: str, index: int) -> list[int] | None:
    """A list that is an attribute in some opsets and an input in others: empty if absent, None if computed."""
    if not (name := node.input(index)):
        return list(node.attrs.get(attribute, []))
    return [int(item) for item in graph.constants[name].ravel()] if name in graph.constants else None


def with_constant(graph: Graph, node: Node | None, op: str) -> tuple[str, Array] | None:
    """The activation and the constant of a float Add or Mul, in either order."""
    if node is None or node.op != op or not graph.is_float(node.output):
        return None
    for x, constant in (node.inputs, node.inputs[::-1]):
        if constant in graph.constants and x not in graph.constants:
            return x, graph.constants[constant]
    return None


def with_scalar(graph: Graph, node: Node | None, op: str) -> tuple[str, float] | None:
    """Like `with_constant`, for one finite number that leaves the shape alone."""
    found = with_constant(graph, node, op)
    if not found or found[1].size != 1 or found[1].ndim > (graph.rank(found[0]) or 0):
        return None
    return (found[0], float(found[1].item())) if np.isfinite(found[1]).all() else None


def per_channel(value: Array, rank: int, axis: int, channels: int) -> Array | None:
    """A constant as one number per channel, if it varies along no other axis."""
    if value.ndim > rank:
        return None
    shape = (1,) * (rank - value.ndim) + value.shape
    fits = value.size == 1 or value.size == shape[axis] == channels
    return np.broadcast_to(value.ravel(), channels) if fits else None


def along(values: Array, rank: int, axis: int) -> Array:
    """One number per channel, shaped to broadcast along `axis`."""
    return values.reshape([-1 if index == axis else 1 for index in range(rank)])


def clamp_bounds(graph: Graph, node: Node) -> tuple[float, float] | None:
    """The limits of a Relu or of a Clip with constant bounds."""
    if node.op == "Relu":
        return 0.0, np.inf
    if node.op != "Clip":
        return None
    low = scalar(graph, node.input(1)) if node.input(1) else -np.inf
    high = scalar(graph, node.input(2)) if node.input(2) else np.inf
    return None if low is None or high is None or not low <= high else (low, high)


def gate_span(node: Node) -> tuple[float, float]:
    """The inputs below which a gate is shut and above which it is open."""
    if node.op == "Sigmoid":
        return -_SIGMOID_REACH, _SIGMOID_REACH
    alpha, beta = node.attrs.get("alpha", 0.2), node.attrs.get("beta", 0.5)
    return (-beta / alpha, (1 - beta) / alpha) if alpha > 0 else (-np.inf, np.inf)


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


def permutation(graph: Graph, node: Node) -> list[int] | None:
    rank = graph.rank(node.inputs[0])
    return list(node.attrs.get("perm", range(rank or 0)[::-1])) or None
