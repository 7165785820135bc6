"""Reshapes with constant targets, and none that undo each other."""

from __future__ import annotations

from dataclasses import replace

from oxq.graph import Builder, Graph, Node
from oxq.graph.builder import bypass
from oxq.graph.ir import Dim
from oxq.graph.layers import as_layer
from oxq.ops import RESHAPES


def fixed_target(graph: Graph, tensor: str) -> list[int] | None:
    """A constant Reshape target that gives this tensor's shape: it can leave one axis free."""
    if (shape := graph.shape(tensor)) is None:
        return None
    target = [dim if isinstance(dim, int) else -1 for dim in shape]
    return target if target and target.count(-1) <= 1 and 0 not in target else None


def fix_computed_shape(graph: Graph, node: Node) -> bool:
    if node.op != "Reshape" or node.inputs[1] in graph.constants:
        return False
    if not (target := fixed_target(graph, node.output) or _rows_of_a_gemm(graph, node.output)):
        return False
    Builder(graph, node).op("Reshape", node.inputs[0], target, out=node.output)
    graph.types[node.output] = replace(graph.type(node.output), shape=_told_by(target, graph.shape(node.output)))
    return True


def _rows_of_a_gemm(graph: Graph, tensor: str) -> list[int] | None:
    """Give the target that a dense layer's weights ask for. Keras computes it by ops that inference cannot follow."""
    layers = (as_layer(graph, reader) for reader in graph.readers(tensor) if reader.op == "Gemm")
    return next(([-1, layer.in_channels] for layer in layers if layer and layer.node.inputs[0] == tensor), None)


def _told_by(target: list[int], shape: tuple[Dim, ...] | None) -> tuple[Dim, ...]:
    inferred = shape or (None,) * len(target)
    return tuple(dim if size < 0 else size for size, dim in zip(target, inferred, strict=True))


def merge_reshapes(graph: Graph, node: Node) -> bool:
    if node.op not in RESHAPES or node.op == "Identity" or not (target := fixed_target(graph, node.output)):
        return False
    if fixed_target(graph, node.inputs[0]) == target:
        return bypass(graph, node, node.inputs[0])
    if not (before := graph.producer(node.inputs[0], *RESHAPES)):
        return False
    Builder(graph, node, before).op("Reshape", before.inputs[0], target, out=node.output)
    return True


def unflatten_softmax(graph: Graph, node: Node) -> bool:
    """onnx's converter flattens an old Softmax even where it is on the last axis, and it then runs half as fast."""
    softmax = graph.producer(node.inputs[0], "Softmax", "LogSoftmax") if node.op == "Reshape" else None
    flatten = graph.producer(softmax.inputs[0], "Flatten") if softmax else None
    if not softmax or not flatten or softmax.attrs.get("axis", -1) not in (-1, 1):
        return False
    x = flatten.inputs[0]
    target = fixed_target(graph, node.output)
    if not target or target != fixed_target(graph, x) or flatten.attrs.get("axis", 1) not in (-1, len(target) - 1):
        return False
    Builder(graph, softmax, flatten, node).op(softmax.op, x, axis=-1, out=node.output)
    return True
