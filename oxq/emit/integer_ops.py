"""Spell each integer op in the form that onnxruntime fuses."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oxq.emit.free_rows import per_channel_operand, write_spread
from oxq.emit.plain import operand, write_plain, write_rounding
from oxq.emit.writer import Writer
from oxq.graph import Builder, Grid, Node
from oxq.graph.grid import TOP_CODE, UNIT_GRID
from oxq.graph.ops import ON_CODES, activations, clamp_bounds, gate_span
from oxq.plan.derived import TANH_GRID, TANH_SIGMOID_GRID, relabelled


def write_integer(writer: Writer, node: Node) -> None:
    graph, grids = writer.plan.graph, writer.plan.grids
    build = Builder(writer.graph, node)
    x = activations(graph, node)[0]
    if node.op in ON_CODES and any(grids[name] != grids[x] for name in node.outputs):
        write_plain(writer, node)
    elif bounds := clamp_bounds(graph, node):
        writer.define(node.output, _clipped(build, writer.codes(x), grids[x], bounds))
    elif node.op in ON_CODES:
        _write_on_codes(writer, build, node)
    elif (grid := relabelled(graph, node, grids)) and grid == grids[node.output]:
        bounds = (0.0, 1.0) if node.op == "HardSigmoid" else (-np.inf, np.inf)
        writer.define(node.output, _clipped(build, writer.codes(x), grid, bounds))
    elif node.op == "HardSigmoid" and grids[node.output] == UNIT_GRID:
        # Shift the lower corner to zero, and let a grid that ends at the upper corner do the clipping.
        shut, open_ = gate_span(node)
        shifted = build.op("Add", writer.rounded(x), writer.constant(build, np.array(-shut)))
        writer.define(node.output, writer.quantize(build, shifted, Grid((open_ - shut) / TOP_CODE, 0)))
    elif node.op == "Tanh" and grids[node.output] == TANH_GRID:
        doubled = writer.dequantize(build, writer.codes(x), replace(grids[x], scale=2 * grids[x].scale))
        writer.define(node.output, writer.quantize(build, build.op("Sigmoid", doubled), TANH_SIGMOID_GRID))
    elif not node.style.weights and (small := per_channel_operand(graph, node)):
        write_spread(writer, build, node, small)
    elif node.op == "Sub":
        terms = operand(writer, build, node, node.inputs[0]), _negated(writer, build, node.inputs[1])
        write_rounding(writer, build, replace(node, op="Add", inputs=terms))
    else:
        write_plain(writer, node)


def _clipped(build: Builder, codes: str, grid: Grid, bounds: tuple[float, float]) -> str:
    """Usually the grid ends at the bounds, so that saturation has already done the work."""
    low, high = grid.codes(bounds)
    return codes if (low, high) == (0, TOP_CODE) else build.op("Clip", codes, np.array(low), np.array(high))


def _write_on_codes(writer: Writer, build: Builder, node: Node) -> None:
    graph, x = writer.plan.graph, node.inputs[0]
    op, attrs, rest = node.op, node.attrs, [writer.real(name) for name in node.inputs[1:]]
    if op == "Pad":
        rest[1:2] = [build.constant(np.uint8(writer.plan.grids[x].zero_point))]
    elif op == "GlobalMaxPool":
        op, axes = "ReduceMax", list(range(2, graph.rank(x) or 0))
        attrs, rest = ({"axes": axes}, []) if graph.opset < 18 else ({}, [build.constant(axes)])
    outputs = tuple(writer.graph.fresh(f"{build.stem}/codes") for _ in node.outputs)
    writer.graph.add(replace(node, op=op, attrs=attrs, inputs=(writer.codes(x), *rest), outputs=outputs))
    for tensor, codes in zip(node.outputs, outputs, strict=True):
        writer.define(tensor, codes)


def _negated(writer: Writer, build: Builder, tensor: str) -> str:
    """There is no integer Sub. On the mirrored grid, a Mul by -1 is exact."""
    grid = writer.plan.grids[tensor]
    mirrored = Grid(grid.scale, TOP_CODE - grid.zero_point)
    product = build.op("Mul", writer.rounded(tensor), writer.constant(build, np.array(-1.0)))
    return writer.dequantize(build, writer.quantize(build, product, mirrored), mirrored)
