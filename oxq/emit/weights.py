"""Write a layer's int8 weights."""

from __future__ import annotations

import numpy as np

from oxq.emit.writer import Writer
from oxq.graph import Array, Builder, Node
from oxq.plan import Weights


def _constants(writer: Writer, node: Node, weights: Weights) -> dict[str, Array]:
    if node in writer.plan.placement.stored:
        scales = weights.scales.reshape(-1, *[1] * (weights.codes.ndim - 1))
        return {"codes": weights.codes, "scales": scales, "bias": weights.bias}
    grid = writer.plan.grids[node.inputs[0]]
    weights = weights.reading(grid)
    # The kernels add the bias as it is, so its scale must be exactly this product.
    bias_scales = np.float32(grid.scale) * weights.scales
    return {
        "codes": weights.codes,
        "scales": weights.scales,
        "zeros": np.zeros(len(weights.codes), np.int8),
        "bias": np.rint(weights.bias / bias_scales.astype(np.float64)).astype(np.int32),
        "bias_scales": bias_scales,
    }


def _declare(writer: Writer, build: Builder, node: Node) -> dict[str, str]:
    values = _constants(writer, node, writer.plan.weights[node.output])
    writer.slots[node.output] = {key: build.constant(value) for key, value in values.items()}
    return writer.slots[node.output]


def replace_weights(writer: Writer, node: Node, weights: Weights) -> None:
    """Put other weights into a layer that is already written."""
    for key, value in _constants(writer, node, weights).items():
        writer.graph.constants[writer.slots[node.output][key]] = value


def integer_operands(writer: Writer, build: Builder, node: Node) -> list[str]:
    names = _declare(writer, build, node)
    operands = [build.op("DequantizeLinear", names["codes"], names["scales"], names["zeros"], axis=0)]
    if writer.plan.weights[node.output].bias.any():
        operands.append(build.op("DequantizeLinear", names["bias"], names["bias_scales"], axis=0))
    return operands


def write_stored(writer: Writer, node: Node) -> None:
    """A float op on 8-bit weights. Unlike a DQ, a Cast and a Mul of constants are folded at load."""
    build = Builder(writer.graph, node)
    names = _declare(writer, build, node)
    if node.op == "Gather":
        codes, scales = (build.op("Gather", names[key], node.inputs[1]) for key in ("codes", "scales"))
        build.op("Mul", build.op("Cast", codes, to=1), scales, out=node.output)
        return
    weights = build.op("Mul", build.op("Cast", names["codes"], to=1), names["scales"])
    bias = [names["bias"]] if writer.plan.weights[node.output].bias.any() else []
    build.op(node.op, writer.real(node.inputs[0]), weights, *bias, out=node.output, **node.attrs)
