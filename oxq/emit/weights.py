"""Write a layer's int8 weights."""

from __future__ import annotations

import numpy as np

from oxq.emit.dynamic import write_dynamic_product
from oxq.emit.writer import Writer
from oxq.graph import Array, Builder, Node
from oxq.plan import Weights


def _constants(writer: Writer, node: Node, weights: Weights) -> dict[str, Array]:
    stored = node in writer.plan.placement.stored
    grid = None if stored else writer.plan.grids[node.inputs[0]]
    weights = weights.reading(grid) if grid and not writer.plan.target.float_bias else weights
    column = (-1, *[1] * (weights.codes.ndim - 1))
    codes, zeros = weights.codes, np.zeros(len(weights.scales), np.int8)
    if weights.zero_points is not None:
        codes, zeros = (codes + weights.zero_points.reshape(column)).astype(np.uint8), weights.zero_points
    if node.spec.dynamic:
        return {"codes": codes.T.copy(), "scales": weights.scales, "bias": weights.bias.astype(np.float32)}
    if not grid:
        rows = len(codes) if node.op == "Gather" else len(weights.scales)
        scales, offsets = (np.resize(v, rows).reshape(column) for v in (weights.scales, -zeros.astype(np.float32)))
        gains = {} if weights.gains is None else {"gains": weights.gains.reshape(column[:-1])}
        return {"codes": codes, "scales": scales, "offsets": offsets, "bias": weights.bias.astype(np.float32), **gains}
    shape = () if len(weights.scales) == 1 else (-1,)
    # The kernels add the bias as it is, so its scale must be exactly this product.
    bias_scales = np.float32(grid.scale) * weights.scales
    whole_bias = not writer.plan.target.float_bias
    return {
        "codes": codes.swapaxes(0, 1) if node.op == "ConvTranspose" else codes,
        "scales": weights.scales.reshape(shape),
        "zeros": zeros.reshape(shape),
        "bias": np.rint(weights.bias / bias_scales.astype(np.float64)).astype(np.int32)
        if whole_bias
        else weights.bias.astype(np.float32),
        "bias_scales": bias_scales.reshape(shape),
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
    names, axis = _declare(writer, build, node), int(node.op == "ConvTranspose")
    operands = [build.op("DequantizeLinear", names["codes"], names["scales"], names["zeros"], axis=axis)]
    if not writer.plan.weights[node.output].bias.any():
        return operands
    if writer.plan.target.float_bias:
        return [*operands, names["bias"]]
    return [*operands, build.op("DequantizeLinear", names["bias"], names["bias_scales"], axis=0)]


def write_stored(writer: Writer, node: Node) -> None:
    """A float op on 8-bit weights. Unlike a DQ, a Cast and a Mul of constants are folded at load."""
    build = Builder(writer.graph, node)
    names = _declare(writer, build, node)
    weights = writer.plan.weights[node.output]

    if node.spec.dynamic:
        bias = names["bias"] if weights.bias.any() else ""
        write_dynamic_product(writer, node, names["codes"], names["scales"], bias)
        return

    if writer.plan.target.symmetric:
        _write_behind_dq(writer, build, node, names)
        return

    def read(key: str) -> str:
        """Of a table, only the rows that are asked for are widened."""
        return build.op("Gather", names[key], node.inputs[1]) if node.op == "Gather" else names[key]

    steps = build.op("Cast", read("codes"), to=1)
    if weights.zero_points is not None:
        steps = build.op("Add", steps, read("offsets"))
    if node.op == "Gather":
        build.op("Mul", steps, read("scales"), out=node.output)
        return
    values = build.op("Mul", steps, names["scales"])
    if "gains" in names:
        values = build.op("Mul", values, names["gains"])
    operands = [values, *([names["bias"]] if weights.bias.any() else [])]
    build.op(node.op, writer.real(node.inputs[0]), *operands, out=node.output, **node.attrs)


def _write_behind_dq(writer: Writer, build: Builder, node: Node, names: dict[str, str]) -> None:
    """TensorRT reads an int8 constant only through a DQ."""
    scales = writer.graph.constants[names["scales"]].ravel()
    scales = scales if len(scales) > 1 else scales[0]
    values = build.op("DequantizeLinear", names["codes"], scales, np.zeros_like(scales, np.int8), axis=0)
    if node.op == "Gather":
        build.op("Gather", values, node.inputs[1], out=node.output, **node.attrs)
    else:
        bias = [names["bias"]] if writer.plan.weights[node.output].bias.any() else []
        build.op(node.op, writer.real(node.inputs[0]), values, *bias, out=node.output, **node.attrs)
