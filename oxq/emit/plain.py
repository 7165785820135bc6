"""Plain QDQ: a DQ on each rounded input of an op, and a Q on each rounded result."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oxq.emit.layers import bias_of
from oxq.emit.writer import Writer
from oxq.graph import Array, Builder, Grid, Node
from oxq.ops import data_inputs

_NORMS = ("LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization")


def write_plain(writer: Writer, node: Node) -> None:
    build = Builder(writer.graph, node)
    if node.output in writer.plan.weights:
        inputs = [operand(writer, build, node, node.inputs[0]), *_weight_operands(writer, build, node)]
    elif (
        node.op in _NORMS
        and writer.plan.target.form.whole_graph
        and set(node.inputs[1:]) <= writer.graph.constants.keys()
    ):
        inputs = _norm_operands(writer, build, node)
    else:
        inputs = [operand(writer, build, node, name) for name in node.inputs]
    write_rounding(writer, build, replace(node, inputs=tuple(inputs)))


def _weight_operands(writer: Writer, build: Builder, node: Node) -> list[str]:
    names = writer.weight_names[node.output]
    axis = 1 if node.op == "ConvTranspose" else 0
    weights = build.op("DequantizeLinear", names["codes"], names["scales"], names["zeros"], axis=axis)
    if not (bias := bias_of(writer, node)):
        return [weights]
    if writer.plan.target.form.float_bias:
        return [weights, bias]
    return [weights, build.op("DequantizeLinear", bias, names["bias_scales"], axis=0)]


def write_rounding(writer: Writer, build: Builder, node: Node) -> None:
    """Add the node, with a Q after each result that is rounded."""
    reals = {name: writer.graph.fresh(f"{build.stem}/real") for name in node.outputs if name in writer.edges}
    for name in node.captures:
        writer.real(name)
    node = writer.kept_apart(node)
    writer.graph.add(replace(node, outputs=tuple(reals.get(name, name) for name in node.outputs)))
    for name, real in reals.items():
        writer.define(name, writer.quantize(build, real, writer.plan.grids[name]))


def write_comparison(writer: Writer, node: Node) -> None:
    """Write a comparison of codes with codes, as an NPU needs. A constant's grid spans the other side too."""
    plan = writer.plan
    build = Builder(writer.graph, node)
    grid = next((plan.grids[name] for name in node.inputs if writer.is_coded(name)), None)
    inputs = []
    for name in node.inputs:
        if not grid or (value := plan.graph.constants.get(name)) is None:
            inputs.append(writer.real(name))
            continue
        low = min(grid.range[0], value.min())
        high = max(grid.range[1], value.max())
        inputs.append(writer.constant(build, value, Grid.covering(low, high, grid.bits)))
    writer.graph.add(replace(node, inputs=tuple(inputs)))


def operand(writer: Writer, build: Builder, node: Node, name: str) -> str:
    plan = writer.plan
    if (value := plan.graph.constants.get(name)) is None:
        wanted = name in data_inputs(node) or node not in plan.placement.matches.around
        return writer.rounded(name) if wanted and name in writer.edges else writer.real(name)
    if plan.target.form.rounded_ops or name not in data_inputs(node) or value.dtype != np.float32:
        return name
    shared = plan.grids.get(node.output) if node.op in ("Concat", "Where", "Gather") else None
    return writer.constant(build, value, _given_grid(node, value) or shared)


def _given_grid(node: Node, value: Array) -> Grid | None:
    """Give the grid that a quantized model gave this constant."""
    if not (given := node.spec.weights) or given.scales.size != 1:
        return None
    grid = Grid(float(given.scales[0]), int(given.zero_points[0]))
    return grid if np.allclose(grid.values(grid.codes(value)), value, rtol=1e-6) else None


def _norm_operands(writer: Writer, build: Builder, node: Node) -> list[str]:
    """Give a norm the operands of a layer: 8-bit weights, and an int32 bias in the product of the two scales."""
    gamma, *betas = (writer.graph.constants[name] for name in node.inputs[1:])
    grid = Grid.covering(gamma.min(), gamma.max())
    step = np.float32(writer.plan.grids[node.inputs[0]].scale) * np.float32(grid.scale)
    biases = [np.rint(beta / np.float64(step)).clip(-(2**31), 2**31 - 1).astype(np.int32) for beta in betas]
    x = operand(writer, build, node, node.inputs[0])
    weights = writer.constant(build, gamma, grid)
    return [x, weights, *(build.op("DequantizeLinear", bias, step) for bias in biases)]
