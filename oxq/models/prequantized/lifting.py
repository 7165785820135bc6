"""Lift the Q and DQ nodes of an already quantized model into pins, which leaves a float graph like any other.

A DQ that reads an integer input, and a Q that gives an integer output, stay. Each has a pin on its float side.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oxq.graph import Builder, Constraint, Graph, Grid, Node, Pin
from oxq.graph.builder import Operand, bypass
from oxq.graph.operands import along
from oxq.ops import CLAMPS, ON_CODES, data_inputs, source_of
from oxq.ops.qdq import DQ, Q, grid_of, grids_of

PER_CHANNEL = "its input came with a scale per channel, and no integer kernel takes that"


def drop_dynamic_quantization(graph: Graph, node: Node) -> bool:
    source = graph.producer(node.input(0), "DynamicQuantizeLinear") if node.op == DQ else None
    return source is not None and node.inputs == source.outputs and bypass(graph, node, source.inputs[0])


def hoist_dequantize(graph: Graph, node: Node) -> bool:
    """`DQ(op(codes))` becomes `op(DQ(codes))`, until the DQ meets its Q."""
    step = graph.producer(node.input(0), *ON_CODES, "Concat") if node.op == DQ else None
    if not step or not (grid := grid_of(graph, node)) or step.op == "Relu":
        return False
    if step.op in ("Clip", "Pad") and not all(name in graph.constants for name in step.inputs[1:] if name):
        return False
    build = Builder(graph, node)
    data = data_inputs(step)
    scalars = [graph.constants[name].ravel()[0] for name in node.inputs[1:] if name]
    operands: list[Operand] = [build.op(DQ, name, *scalars) for name in data]
    operands += step.inputs[len(data) :]
    if step.op == "Clip":
        operands[1:] = [grid.values(graph.constants[name]) if name else "" for name in step.inputs[1:]]
    elif step.op == "Pad":
        fill = graph.constants.get(step.input(2), np.zeros((), graph.type(step.output).dtype))
        operands[2:3] = [grid.values(fill)]
    outputs = tuple(node.output if name == node.inputs[0] else graph.fresh(f"{name}/unused") for name in step.outputs)
    inputs = tuple(map(build.constant, operands))
    graph.add(replace(step, name=graph.fresh(step.name), inputs=inputs, outputs=outputs))
    return True


def pair_as_pin(graph: Graph, node: Node) -> bool:
    source = graph.producer(node.input(0), Q) if node.op == DQ else None
    if not source or not (written := grid_of(graph, source)) or not (read := grid_of(graph, node)):
        return False
    y = _pinned(graph, source, source.inputs[0], written)
    if read != written:
        # The same codes, read on another grid.
        build = Builder(graph, node)
        y = build.op("Add", y, written.scale * (written.zero_point - read.zero_point))
        y = _pinned(graph, node, build.op("Mul", y, read.scale / written.scale), read)
    return bypass(graph, node, y)


def per_channel_pair_as_pin(graph: Graph, node: Node) -> bool:
    """One grid, between two Muls that the layers around it may be able to absorb."""
    source = graph.producer(node.input(0), Q) if node.op == DQ else None
    grids = grids_of(graph, source)
    rank = graph.rank(node.output)
    if not source or not rank or len(set(grids)) < 2 or grids != grids_of(graph, node):
        return False
    if (axis := node.attrs.get("axis", 1) % rank) != source.attrs.get("axis", 1) % rank:
        return False
    widest = max(grids, key=lambda grid: grid.scale)
    gains = along(np.array([grid.scale / widest.scale for grid in grids]), rank, axis)
    y = _pinned(graph, source, Builder(graph, source).op("Mul", source.inputs[0], 1 / gains), widest)
    build = Builder(graph, node)
    build.constraint = Constraint.in_float(PER_CHANNEL)
    build.op("Mul", y, gains, out=node.output)
    return True


def pin_integer_ends(graph: Graph, node: Node) -> bool:
    if not (grid := grid_of(graph, node)):
        return False
    if node.op == Q:
        pinned = _pinned(graph, node, node.inputs[0], grid)
        return pinned != node.inputs[0] and bool(graph.update(node, inputs=(pinned, *node.inputs[1:])))
    if (reader := graph.sole_reader(node.output)) and reader.pin == Pin(grid):
        return False
    build = Builder(graph, node)
    build.pin(build.op(DQ, *node.inputs, **node.attrs), Pin(grid), node.output)
    return True


def merge_pins(graph: Graph, node: Node) -> bool:
    """A pin on values that are on its grid already."""
    if not node.pin or not node.pin.grid:
        return False
    return _lies_on(graph, node.inputs[0], node.pin) and bypass(graph, node, node.inputs[0])


def _lies_on(graph: Graph, x: str, pin: Pin) -> bool:
    source = graph.producer(source_of(graph, x, tuple(op for op in ON_CODES if op not in (*CLAMPS, "Resize", "Pad"))))
    if source and source.op == "Pad" and not graph.constants.get(source.input(2), np.zeros(())).any():
        return _lies_on(graph, source.inputs[0], pin)
    return source is not None and source.pin == pin


def _pinned(graph: Graph, source: Node, x: str, grid: Grid) -> str:
    if _lies_on(graph, x, pin := Pin(grid)):
        return x
    twin = next((reader for reader in graph.readers(x) if reader.pin == pin), None)
    return twin.output if twin else Builder(graph, source).pin(x, pin)
