"""Read a node's constant operands and attributes."""

from __future__ import annotations

import numpy as np

from oxq.graph.ir import Array, Graph, Node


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


def permutation(graph: Graph, node: Node) -> list[int] | None:
    rank = graph.rank(node.inputs[0])
    return list(node.attrs.get("perm", range(rank or 0)[::-1])) or None


def blends(node: Node) -> bool:
    return node.op == "Resize" and node.attrs.get("mode") == "linear"


def needs_channels_first(node: Node) -> bool:
    """onnxruntime has such a Resize for one layout only."""
    is_unusual = node.attrs.get("mode") == "cubic" or node.attrs.get("antialias") or "axes" in node.attrs
    return node.op == "Resize" and bool(is_unusual)
