"""Spell each integer op in the form that onnxruntime fuses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from oxq.emit.plain import operand, write_plain, write_rounding
from oxq.emit.writer import Writer
from oxq.graph import Builder, Grid, Node
from oxq.graph.grid import TOP_CODE, UNIT_GRID
from oxq.graph.operands import blends, clamp_bounds
from oxq.ops import activations, gate_span
from oxq.ops.record import IntegerForm
from oxq.ops.table import op_of
from oxq.plan.derived import TANH_GRID, TANH_SIGMOID_GRID, relabelled
from oxq.rewrites.lower.broadcast import free_row_operands, repeat_along_free_row


def write_for_cpu_kernel(writer: Writer, node: Node) -> None:
    """Write a node in its op's integer form. A form may decline by returning False, which leaves it to plain QDQ."""
    if not _FORMS[op_of(node).form](writer, Builder(writer.graph, node), node):
        write_plain(writer, node)


def _keeps_its_grid(writer: Writer, node: Node) -> bool:
    grids = writer.plan.grids
    return all(grids[name] == grids[node.inputs[0]] for name in node.outputs)


def _as_clamp(writer: Writer, build: Builder, node: Node) -> bool:
    x = node.inputs[0]
    bounds = clamp_bounds(writer.plan.graph, node)
    if not bounds or not _keeps_its_grid(writer, node):
        return False
    writer.define(node.output, _clipped(build, writer.codes(x), writer.plan.grids[x], bounds))
    return True


def _as_same_codes(writer: Writer, build: Builder, node: Node, bounds: tuple[float, float]) -> bool:
    graph = writer.plan.graph
    grids = writer.plan.grids
    if relabelled(graph, node, grids) != grids[node.output]:
        return False
    codes = writer.codes(activations(graph, node)[0])
    writer.define(node.output, _clipped(build, codes, grids[node.output], bounds))
    return True


def _as_affine(writer: Writer, build: Builder, node: Node) -> bool:
    return _as_same_codes(writer, build, node, (-np.inf, np.inf)) or _along_free_row(writer, build, node)


def _as_hard_sigmoid(writer: Writer, build: Builder, node: Node) -> bool:
    if _as_same_codes(writer, build, node, (0.0, 1.0)):
        return True
    if writer.plan.grids[node.output] != UNIT_GRID:
        return False
    # Shift the lower corner to zero, and let a grid that ends at the upper corner do the clipping.
    shut, open_ = gate_span(node)
    shifted = build.op("Add", writer.rounded(node.inputs[0]), writer.constant(build, np.array(-shut)))
    writer.define(node.output, writer.quantize(build, shifted, Grid((open_ - shut) / TOP_CODE, 0)))
    return True


def _as_sigmoid_of_double(writer: Writer, build: Builder, node: Node) -> bool:
    x = node.inputs[0]
    grids = writer.plan.grids
    if grids[node.output] != TANH_GRID:
        return False
    doubled = writer.dequantize(build, writer.codes(x), replace(grids[x], scale=2 * grids[x].scale))
    writer.define(node.output, writer.quantize(build, build.op("Sigmoid", doubled), TANH_SIGMOID_GRID))
    return True


def _as_sum(writer: Writer, build: Builder, node: Node) -> bool:
    terms = operand(writer, build, node, node.inputs[0]), _negated(writer, build, node.inputs[1])
    write_rounding(writer, build, replace(node, op="Add", inputs=terms))
    return True


def _along_free_row(writer: Writer, build: Builder, node: Node) -> bool:
    graph = writer.plan.graph
    grids = writer.plan.grids
    if node.spec.weights or not (operands := free_row_operands(graph, node)):
        return False
    large, small = operands
    if (value := graph.constants.get(small)) is None:
        codes = writer.codes(small)
        grid = grids[small]
    else:
        grid = Grid.covering(value.min(), value.max())
        codes = build.constant(grid.codes(value))
    picture, row = repeat_along_free_row(build, writer.codes(large), codes)
    product = build.op("Mul", writer.dequantize(build, picture, grids[large]), writer.dequantize(build, row, grid))
    result = writer.quantize(build, product, grids[node.output])
    writer.define(node.output, build.op("Transpose", result, perm=[0, 3, 1, 2]))
    return True


def _clipped(build: Builder, codes: str, grid: Grid, bounds: tuple[float, float]) -> str:
    """Clip codes to the bounds. Usually the grid ends there, so that saturation has already done the work."""
    low, high = grid.codes(bounds)
    return codes if (low, high) == (0, TOP_CODE) else build.op("Clip", codes, np.array(low), np.array(high))


def _on_codes(writer: Writer, build: Builder, node: Node) -> bool:
    if not _keeps_its_grid(writer, node):
        return False
    graph = writer.plan.graph
    x = node.inputs[0]
    op = node.op
    attrs = node.attrs
    rest = [writer.real(name) for name in node.inputs[1:]]
    if op == "SpaceToDepth":
        writer.define(node.output, _space_to_depth(build, writer.codes(x), attrs["blocksize"]))
        return True
    if op == "Pad":
        rest[1:2] = [build.constant(np.uint8(writer.plan.grids[x].zero_point))]
    elif op == "GlobalMaxPool":
        op = "ReduceMax"
        axes = list(range(2, graph.rank(x) or 0))
        attrs, rest = ({"axes": axes}, []) if graph.opset < 18 else ({}, [build.constant(axes)])
    outputs = tuple(writer.graph.fresh(f"{build.stem}/codes") for _ in node.outputs)
    writer.graph.add(replace(node, op=op, attrs=attrs, inputs=(writer.codes(x), *rest), outputs=outputs))
    for tensor, codes in zip(node.outputs, outputs, strict=True):
        writer.define(tensor, codes)
    return True


def _space_to_depth(build: Builder, codes: str, size: int) -> str:
    """Write a SpaceToDepth of codes as strided Slices, since an older onnxruntime has none for uint8."""
    places = [[row, column] for row in range(size) for column in range(size)]
    parts = [build.op("Slice", codes, place, [2**31 - 1] * 2, [2, 3], [size] * 2) for place in places]
    return build.op("Concat", *parts, axis=1)


def _as_resize(writer: Writer, build: Builder, node: Node) -> bool:
    """Resize on codes, unless it blends. onnxruntime's 8-bit kernel rounds a blend down, and others to nearest."""
    return (node.spec.rounds_down or not blends(node)) and _on_codes(writer, build, node)


def _negated(writer: Writer, build: Builder, tensor: str) -> str:
    """Negate a tensor, since there is no integer Sub. On the mirrored grid, a Mul by -1 is exact."""
    grid = writer.plan.grids[tensor]
    mirrored = Grid(grid.scale, TOP_CODE - grid.zero_point)
    product = build.op("Mul", writer.rounded(tensor), writer.constant(build, np.array(-1.0)))
    return writer.dequantize(build, writer.quantize(build, product, mirrored), mirrored)


_FORMS: dict[IntegerForm, Callable[[Writer, Builder, Node], bool]] = {
    IntegerForm.QDQ: lambda writer, build, node: False,
    IntegerForm.CODES: _on_codes,
    IntegerForm.RESIZE: _as_resize,
    IntegerForm.CLAMP: _as_clamp,
    IntegerForm.AFFINE: _as_affine,
    IntegerForm.HARD_SIGMOID: _as_hard_sigmoid,
    IntegerForm.TANH: _as_sigmoid_of_double,
    IntegerForm.SUBTRACTION: _as_sum,
}
