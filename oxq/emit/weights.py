"""Write a layer's int8 weights."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oxq.emit.blockwise import blockwise_constants, blockwise_product
from oxq.emit.dynamic import dynamic_product
from oxq.emit.writer import Writer
from oxq.graph import Array, Builder, Node
from oxq.ops import final_readers
from oxq.plan import Weights


def _constants(writer: Writer, node: Node, weights: Weights) -> dict[str, Array]:
    stored = node in writer.plan.placement.stored
    grid = None if stored else writer.plan.grids[node.inputs[0]]
    weights = weights.reading(grid) if grid and not writer.plan.target.float_bias else weights
    column = (-1, *[1] * (weights.codes.ndim - 1))
    in_float = {"bias": weights.bias.astype(np.float32)}
    if weights.gains is not None:
        in_float["gains"] = weights.gains.reshape(column[:-1])
    if node.spec.block_size:
        return blockwise_constants(weights.codes, weights.scales, weights.zero_points) | in_float
    codes, zeros = weights.codes, np.zeros(len(weights.scales), np.int8)
    if weights.zero_points is not None:
        codes, zeros = (codes + weights.zero_points.reshape(column)).astype(np.uint8), weights.zero_points
    if node.spec.dynamic:
        return {"codes": codes.T.copy(), "scales": weights.scales, **in_float}
    if not grid:
        rows = len(codes) if node.op == "Gather" else len(weights.scales)
        scales, offsets = (np.resize(v, rows).reshape(column) for v in (weights.scales, -zeros.astype(np.float32)))
        return {"codes": codes, "scales": scales, "offsets": offsets, **in_float}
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
    if node.output not in writer.slots:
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
    if head := writer.plan.placement.tied.get(node):
        _write_tied_table(build, node, _declare(writer, build, head))
        return

    names = _declare(writer, build, node)
    weights = writer.plan.weights[node.output]

    if node.spec.dynamic or node.spec.block_size:
        _write_integer_product(writer, build, node, names)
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


def write_in_half(writer: Writer, node: Node) -> None:
    """A float layer on float16 weights, which are widened at load."""
    x, weights, *bias = node.inputs
    widened = Builder(writer.graph, node).op("Cast", writer.graph.constants[weights].astype(np.float16), to=1)
    writer.copy(replace(node, inputs=(x, widened, *bias)))


def _write_integer_product(writer: Writer, build: Builder, node: Node, names: dict[str, str]) -> None:
    """onnxruntime merges the roundings of one input that several dynamic layers read."""
    x, fresh = writer.real(node.inputs[0]), writer.graph.fresh
    x = build.op("Mul", x, names["gains"]) if "gains" in names else x
    bias = names["bias"] if writer.plan.weights[node.output].bias.any() else ""
    if node.spec.block_size:
        weights = [names[key] for key in ("codes", "scales", "zeros") if key in names]
        readers = [reader.op for reader in final_readers(writer.plan.graph, node.output, ("Reshape",))]
        steps = blockwise_product(x, weights, node.spec.block_size, bias, node.output, readers, fresh)
    else:
        steps = dynamic_product(x, names["codes"], names["scales"], bias, node.output, fresh)
    for step in steps:
        name, attrs = fresh(f"{node.label}/{step.op_type}"), {each.name: each.i for each in step.attribute}
        writer.graph.add(Node(name, step.op_type, tuple(step.input), tuple(step.output), attrs, node.origins))


def _write_tied_table(build: Builder, node: Node, head: dict[str, str]) -> None:
    """Read the table's rows from the last layer's weights, where they are columns.

    onnxruntime folds the Transposes at load. It fuses that layer only once nothing else reads its weights.
    """
    width, tokens = build.graph.constants[head["codes"]].shape
    blocks, ids = build.graph.constants[head["scales"]].size // tokens, build.op("Reshape", node.inputs[1], [-1])
    table = build.op("Transpose", head["codes"], perm=[1, 0])
    scales = build.op("Transpose", build.op("Reshape", head["scales"], [blocks, tokens, 1]), perm=[1, 0, 2])
    codes = build.op("Reshape", build.op("Cast", build.op("Gather", table, ids), to=1), [-1, blocks, width // blocks])
    rows = build.op("Reshape", build.op("Mul", codes, build.op("Gather", scales, ids)), [-1, width])
    rows = build.op("Mul", rows, head["gains"]) if "gains" in head else rows
    build.op("Reshape", rows, build.op("Concat", build.op("Shape", node.inputs[1]), [width], axis=0), out=node.output)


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
