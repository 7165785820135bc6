"""Sink Transposes towards the outputs until they meet and cancel."""

from __future__ import annotations

from typing import Any

import numpy as np

from oxq.graph import Builder, Graph, Node
from oxq.graph.builder import Operand, bypass
from oxq.graph.operands import integers, needs_channels_first, permutation
from oxq.ops import BINARY, UNARY, data_inputs
from oxq.rewrites.normalize.reshapes import fixed_target

_REDUCTIONS = ("ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum")
#: tf2onnx writes SpaceToBatch as a SpaceToDepth between two of these.
SWAP_BATCH = [1, 0, 2, 3]


def merge_transposes(graph: Graph, node: Node) -> bool:
    if node.op != "Transpose" or (perm := permutation(graph, node)) is None:
        return False
    if perm == sorted(perm):
        return bypass(graph, node, node.inputs[0])
    before = graph.producer(node.inputs[0], "Transpose")
    if not before or (first := permutation(graph, before)) is None:
        return False
    merged = [first[axis] for axis in perm]
    if merged == sorted(merged):
        return bypass(graph, node, before.inputs[0])
    Builder(graph, node, before).op("Transpose", before.inputs[0], perm=merged, out=node.output)
    return True


def unit_transpose_as_reshape(graph: Graph, node: Node) -> bool:
    """A Transpose that only moves axes of length 1, once it can sink no further."""
    if node.op != "Transpose" or not _moves_nothing(graph, node.inputs[0], permutation(graph, node)):
        return False
    if any(reader.op in (*UNARY, *BINARY, "Transpose") for reader in graph.readers(node.output)):
        return False
    if not (target := fixed_target(graph, node.output)):
        return False
    Builder(graph, node).op("Reshape", node.inputs[0], target, out=node.output)
    return True


def _moves_nothing(graph: Graph, tensor: str, perm: list[int] | None) -> bool:
    if perm is None or graph.rank(tensor) != len(perm):
        return False
    long_axes = [axis for axis in perm if graph.size(tensor, axis) != 1]
    return long_axes == sorted(long_axes)


def sink_transpose(graph: Graph, node: Node) -> bool:
    """`op(Transpose(x))` becomes `Transpose(op(x))`."""
    if node.op not in (*UNARY, *BINARY, *_REDUCTIONS, "Concat", "Pad", "Softmax", "Resize", "Slice"):
        return False
    data = data_inputs(node)
    transposes = [found for name in data if (found := graph.producer(name, "Transpose"))]
    if not transposes or (perm := permutation(graph, transposes[0])) is None or graph.rank(node.output) is None:
        return False
    back = [int(axis) for axis in np.argsort(perm)]
    if not all(_turns_freely(graph, name, perm, back) for name in data):
        return False
    # Between tensors of one pixel, the Transpose would only change sides, and back again.
    if _moves_nothing(graph, transposes[0].inputs[0], perm) and any(_needs_transpose(graph, x, perm) for x in data):
        return False
    if (moved := _moved_settings(graph, node, perm, back)) is None:
        return False
    settings, attrs, after = moved
    build = Builder(graph, node)
    result = build.op(node.op, *(_turned(build, name, perm, back) for name in data), *settings, **attrs)
    Builder(graph, transposes[0]).op("Transpose", result, perm=after, out=node.output)
    return True


def _turns_freely(graph: Graph, tensor: str, perm: list[int], back: list[int]) -> bool:
    if tensor in graph.constants:
        return graph.constants[tensor].ndim <= len(perm)
    transpose = graph.producer(tensor, "Transpose")
    return (transpose is not None and permutation(graph, transpose) == perm) or _moves_nothing(graph, tensor, back)


def _needs_transpose(graph: Graph, tensor: str, perm: list[int]) -> bool:
    transpose = graph.producer(tensor, "Transpose")
    if tensor in graph.constants or (transpose and permutation(graph, transpose) == perm):
        return False
    return not (graph.producer(tensor, "Reshape") and fixed_target(graph, tensor))


def _can_resize_before(graph: Graph, node: Node, perm: list[int]) -> bool:
    """onnxruntime interpolates only along the axes of a picture, with its channels first or last."""
    if (
        needs_channels_first(node)
        or "axes" in node.attrs
        or not all(x in graph.constants for x in node.inputs[1:] if x)
    ):
        return False
    scales = graph.constants.get(node.input(2), np.zeros(0))
    before = graph.shape(node.inputs[0]) or (None,) * len(perm)
    after = graph.shape(node.output) or ()
    changed = (
        scales != 1 if scales.size else [old is None or old != new for old, new in zip(before, after, strict=True)]
    )
    axes = {perm[axis] for axis in np.flatnonzero(changed)}
    return node.attrs.get("mode", "nearest") == "nearest" or not axes & {0, 1} or (len(perm) == 4 and axes <= {1, 2})


def _turned(build: Builder, tensor: str, perm: list[int], back: list[int]) -> Operand:
    graph = build.graph
    if (value := graph.constants.get(tensor)) is not None:
        return (
            tensor if not value.ndim else value.reshape((1,) * (len(perm) - value.ndim) + value.shape).transpose(back)
        )
    if (transpose := graph.producer(tensor, "Transpose")) and permutation(graph, transpose) == perm:
        return transpose.inputs[0]
    if (reshape := graph.producer(tensor, "Reshape")) and (target := fixed_target(graph, tensor)):
        return Builder(graph, reshape).op("Reshape", reshape.inputs[0], [target[axis] for axis in back])
    return build.op("Transpose", tensor, perm=back)


def _moved_settings(
    graph: Graph, node: Node, perm: list[int], back: list[int]
) -> tuple[list[Operand], dict[str, Any], list[int]] | None:
    """The node's other inputs and its attributes in the earlier layout, and the Transpose that must follow."""
    settings: list[Operand] = list(node.inputs[len(data_inputs(node)) :])
    attrs = dict(node.attrs)
    if node.op in ("Concat", "Softmax"):
        attrs["axis"] = perm[attrs.get("axis", -1)]
    elif node.op == "Pad":
        if node.input(3) or node.inputs[1] not in graph.constants:
            return None
        settings[0] = graph.constants[node.inputs[1]].reshape(2, -1)[:, back].ravel()
    elif node.op == "Slice":
        # Only the crop of a BatchToSpace. Elsewhere a Slice is at least as cheap in the layout that it has.
        if perm != SWAP_BATCH or not (axes := integers(graph, node, "axes", 3)) or min(axes) < 2:
            return None
    elif node.op == "Resize":
        if not _can_resize_before(graph, node, perm):
            return None
        values = [graph.constants.get(name, np.zeros(0)) for name in node.inputs[1:]]
        settings = [v.reshape(-1, len(perm))[:, back].ravel() if v.size else "" for v in values]
    elif node.op in _REDUCTIONS:
        if not (axes := integers(graph, node, "axes", 1)):
            return None
        axes = sorted(perm[axis] for axis in axes)
        settings, attrs = ([axes], attrs) if settings else ([], {**attrs, "axes": axes})
        if not attrs.get("keepdims", 1):
            kept = [axis for axis in perm if axis not in axes]
            return (settings, attrs, [sorted(kept).index(axis) for axis in kept]) if kept else None
    return settings, attrs, perm
