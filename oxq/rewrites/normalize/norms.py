"""A LayerNorm or an RMS norm that is written out, in the form that onnxruntime runs as one kernel."""

from __future__ import annotations

import math

import numpy as np

from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.builder import Operand
from oxq.graph.operands import integers, with_scalar
from oxq.models.function_opsets import LAYER_NORM_OPSET, RMS_NORM_OPSET
from oxq.ops import source_of
from oxq.rewrites.normalize.moments import MEANS, Deviation, Norm, norm_of

_FUSED_RMS_STEPS = ["Pow", "ReduceMean", "Add", "Sqrt", "Div"]
_ALL_BUT_ROWS = [0, 2, 3]


def norm_as_one_op(graph: Graph, node: Node) -> bool:
    """Replace the norm that this mean is part of. Its axes are moved last for it, and back."""
    if node.op not in MEANS or not graph.is_float(node.output):
        return False
    x = _averaged(graph, node)
    norm = norm_of(graph, x, node) if graph.rank(x) else None
    if not norm or not _has_a_better_form(graph, norm):
        return False
    rank = graph.rank(x) or 0
    sizes = [graph.size(x, axis) or 0 for axis in norm.axes]
    order = [axis for axis in range(rank) if axis not in norm.axes] + list(norm.axes)
    if not all(sizes) or len(norm.layout) != rank:
        return False
    gain, offset = (_in_order(values, order) for values in (norm.gain, norm.offset))
    build = Builder(graph, *graph.between({x}, [norm.y])[::-1])
    moved = x if order == sorted(order) else build.op("Transpose", x, perm=order)
    y = _write_with_any_factors(build, moved, norm, sizes, gain, offset)
    units = iter(axis for axis in range(rank) if axis not in norm.layout)
    back = [order.index(next(units) if axis is None else axis) for axis in norm.layout]
    build.op("Transpose", y, perm=back, out=norm.y)
    return True


def write_layer_norm(build: Builder, x: str, gain: Operand, offset: Operand, epsilon: float) -> str:
    """Write a LayerNorm over the last axis: as one op, or at a lower opset in the steps that onnxruntime fuses."""
    if build.graph.opset >= LAYER_NORM_OPSET:
        return build.op("LayerNormalization", x, gain, offset, axis=-1, epsilon=epsilon)
    centred = build.op("Sub", x, _mean_of_last_axis(build, x))
    return build.op("Add", write_rms_norm(build, centred, gain, epsilon), offset)


def write_rms_norm(build: Builder, x: str, gain: Operand, epsilon: float) -> str:
    """Write an RMS norm over the last axis: as one op, or at a lower opset in the steps that onnxruntime fuses."""
    if build.graph.opset >= RMS_NORM_OPSET:
        return build.op("RMSNormalization", x, gain, axis=-1, epsilon=epsilon)
    mean_square = _mean_of_last_axis(build, build.op("Pow", x, 2.0))
    return build.op("Mul", build.op("Div", x, build.op("Sqrt", build.op("Add", mean_square, epsilon))), gain)


def _mean_of_last_axis(build: Builder, x: str) -> str:
    return build.op("ReduceMean", x, axes=[-1]) if build.graph.opset < 18 else build.op("ReduceMean", x, [-1])


def _averaged(graph: Graph, mean: Node) -> str:
    """Give the tensor whose mean, or mean square, this is."""
    x = source_of(graph, mean.inputs[0], ("Transpose",))
    square = graph.producer(x, "Pow", "Mul")
    if square and (square.op == "Pow" or square.inputs[0] == square.inputs[1]):
        return source_of(graph, square.inputs[0], ("Transpose",))
    return x


def _has_a_better_form(graph: Graph, norm: Norm) -> bool:
    if norm.deviation.is_centred:
        return graph.opset >= LAYER_NORM_OPSET
    if graph.opset >= RMS_NORM_OPSET:
        return True
    # In steps, it would not stay between the Transposes that make its axis the last.
    is_over_last_axis = norm.axes == ((graph.rank(norm.x) or 0) - 1,)
    steps = [step.op for step in graph.between({norm.x}, [norm.y]) if step.op != "Transpose"]
    return is_over_last_axis and steps[: len(_FUSED_RMS_STEPS)] != _FUSED_RMS_STEPS


def _in_order(values: Array, order: list[int]) -> Array:
    return values.reshape((1,) * (len(order) - values.ndim) + values.shape).transpose(order)


def _write_with_any_factors(build: Builder, x: str, norm: Norm, sizes: list[int], gain: Array, offset: Array) -> str:
    """Write the norm. A gain or an offset that differs between its rows, as an instance norm's does, comes after it."""
    count = len(sizes)
    if any(math.prod(values.shape[:-count]) > 1 for values in (gain, offset)):
        plain = _write_with_any_factors(build, x, norm, sizes, np.ones([1] * count), np.zeros([1] * count))
        return build.op("Add", build.op("Mul", plain, gain), offset)
    gain, offset = (np.broadcast_to(values.reshape(values.shape[-count:]), sizes).ravel() for values in (gain, offset))
    if count == 1:
        return _write_over_last_axis(build, x, norm.deviation, gain, offset)
    # An NPU has these ops for one axis only.
    kept = [0] * (len(norm.layout) - count)
    rows = build.op("Reshape", x, [*kept, gain.size])
    return build.op("Reshape", _write_over_last_axis(build, rows, norm.deviation, gain, offset), [*kept, *sizes])


def _write_over_last_axis(build: Builder, x: str, deviation: Deviation, gain: Array, offset: Array) -> str:
    if deviation.is_centred:
        return write_layer_norm(build, x, gain, offset, deviation.epsilon)
    return build.op("Add", write_rms_norm(build, x, gain, deviation.epsilon), offset)


def batch_norm_as_layer_norm(graph: Graph, node: Node) -> bool:
    """Replace a BatchNorm by its own input's moments. Keras 2 writes a LayerNorm so, with a channel for each row."""
    if node.op != "BatchNormalization" or graph.opset < LAYER_NORM_OPSET or not graph.is_float(node.output):
        return False
    x, gain, offset, mean, variance = node.inputs
    is_plain = _is_full_of(graph, gain, 1) and _is_full_of(graph, offset, 0) and not any(node.outputs[1:])
    if not is_plain or not _are_moments_of_rows(graph, x, mean, variance):
        return False
    build = Builder(graph, node)
    rows = build.op("Reshape", build.op("Transpose", x, perm=[1, 0, 2, 3]), [0, -1])
    if width := _row_width(graph, x):
        ones = build.constant(np.ones(width))
    else:
        ones = build.op("Expand", 1.0, build.op("Shape", rows, start=1))
    y = build.op("LayerNormalization", rows, ones, axis=-1, epsilon=node.attrs.get("epsilon", 1e-5))
    y = build.op("Reshape", y, build.op("Gather", build.op("Shape", x), [1, 0, 2, 3]))
    build.op("Transpose", y, perm=[1, 0, 2, 3], out=node.output)
    return True


def _is_full_of(graph: Graph, tensor: str, number: float) -> bool:
    values = graph.constants.get(source_of(graph, tensor, ("Expand",)))
    return values is not None and bool((values == number).all())


def _row_width(graph: Graph, x: str) -> int:
    """Count the elements that share a place on axis 1. Give 0 if that is not fixed."""
    return math.prod(graph.size(x, axis) or 0 for axis in _ALL_BUT_ROWS)


def _are_moments_of_rows(graph: Graph, x: str, mean: str, variance: str) -> bool:
    average = graph.producer(source_of(graph, mean), "ReduceMean")
    total = _divided_by_row_width(graph, x, variance)
    squares = graph.producer(total, "ReduceSumSquare")
    centred = graph.producer(squares.inputs[0], "Sub") if squares else None
    if not average or not squares or not centred or centred.inputs != (x, average.output) or average.inputs[0] != x:
        return False
    are_over_rows = all(integers(graph, each, "axes", 1) == _ALL_BUT_ROWS for each in (average, squares))
    return are_over_rows and bool(average.attrs.get("keepdims", 1)) and graph.rank(x) == 4


def _divided_by_row_width(graph: Graph, x: str, quotient: str) -> str:
    """Give the tensor that was divided by the width of the rows of `x`, be that a constant or read from its shape."""
    if scaled := with_scalar(graph, graph.producer(quotient), "Mul"):
        return scaled[0] if math.isclose(scaled[1] * _row_width(graph, x), 1, rel_tol=1e-6) else ""
    division = graph.producer(quotient, "Div")
    count = graph.producer(source_of(graph, division.inputs[1], ("Cast",)), "ReduceProd") if division else None
    sizes = graph.producer(count.inputs[0], "Gather") if count else None
    shape = graph.producer(sizes.inputs[0], "Shape") if sizes else None
    if not division or not sizes or not shape or shape.inputs[0] != x or shape.attrs:
        return ""
    return division.inputs[0] if integers(graph, sizes, "indices", 1) == _ALL_BUT_ROWS else ""
