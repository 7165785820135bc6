"""A weighted sum as Muls and Adds, where it was written as a reduction over a stack."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.operands import integers, with_constant

# Each Add rounds its result, so a long sum is better left as one float op.
_MOST_TERMS = 8


def stack_as_sum(graph: Graph, node: Node) -> bool:
    """Add up the tensors that a ReduceSum or a ReduceMean reads as a stack. Add has an integer kernel."""
    if node.op not in ("ReduceSum", "ReduceMean") or not graph.is_float(node.output):
        return False
    axes = integers(graph, node, "axes", 1)
    stack, weights, scalings = _before_weights(graph, node.inputs[0])
    concat = graph.producer(stack, "Concat")
    rank = graph.rank(stack)
    if not concat or not rank or not axes or len(axes) > 1 or weights.ndim > rank:
        return False
    axis = axes[0] % rank
    parts = concat.inputs
    is_stack = concat.attrs["axis"] % rank == axis and all(graph.size(part, axis) == 1 for part in parts)
    if not is_stack or not 1 < len(parts) <= _MOST_TERMS or not graph.constants.keys().isdisjoint(parts):
        return False
    weights = weights.reshape((1,) * (rank - weights.ndim) + weights.shape)
    weights = np.moveaxis(weights / (len(parts) if node.op == "ReduceMean" else 1), axis, 0)
    weights = np.broadcast_to(weights, (len(parts), *weights.shape[1:]))
    build = Builder(graph, node, *scalings, concat)
    terms = [build.op("Mul", _unstacked(build, part, axis), w) for part, w in zip(parts, weights, strict=True)]
    total = reduce(partial(build.op, "Add"), terms)
    if node.attrs.get("keepdims", 1):
        total = build.op("Unsqueeze", total, [axis])
    build.op("Identity", total, out=node.output)
    return True


def _before_weights(graph: Graph, tensor: str) -> tuple[str, Array, list[Node]]:
    """Look past Muls by constants. Give the tensor that they scale, their product, and their nodes."""
    weights = np.ones(())
    scalings = []
    while (step := graph.producer(tensor)) and (found := with_constant(graph, step, "Mul")):
        tensor = found[0]
        weights = weights * found[1]
        scalings.append(step)
    return tensor, weights, scalings


def _unstacked(build: Builder, part: str, axis: int) -> str:
    """Give a part of the stack without the axis that it was stacked along."""
    graph = build.graph
    source = graph.producer(part, "Unsqueeze")
    if source and integers(graph, source, "axes", 1) in ([axis], [axis - (graph.rank(part) or 0)]):
        return source.inputs[0]
    return build.op("Squeeze", part, [axis])
