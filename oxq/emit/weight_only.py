"""Write a float op on 8-bit weights. Unlike a DQ, a Cast and a Mul of constants are folded at load."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from oxq.emit.constants import write_with_stored_constants
from oxq.emit.layers import bias_of, by_row, float_constants, stored_codes
from oxq.emit.writer import Writer
from oxq.graph import Array, Node
from oxq.plan import Plan, Weights


def write(writer: Writer, node: Node) -> None:
    plan = writer.plan
    if node.output not in plan.weights:
        write_with_stored_constants(writer, node)
    elif head := plan.placement.tied.get(node):
        _write_tied_table(writer, node, head)
    elif plan.target.form.symmetric:
        _write_behind_dq(writer, node)
    elif node.op == "Gather":
        _write_table(writer, node)
    else:
        _write_layer(writer, node)


def lay_out(plan: Plan, node: Node, weights: Weights) -> dict[str, Array]:
    codes, zeros = stored_codes(weights)
    # A table's scales are gathered with its rows, so each row needs its own.
    rows = len(codes) if node.op == "Gather" else len(weights.scales)
    scales = by_row(np.resize(weights.scales, rows), weights)
    offsets = by_row(np.resize(-zeros.astype(np.float32), rows), weights)
    return {"codes": codes, "scales": scales, "offsets": offsets, **float_constants(weights)}


def _write_layer(writer: Writer, node: Node) -> None:
    build = writer.builder(node)
    names = writer.weight_names[node.output]
    values = build.op("Cast", names["codes"], to=TensorProto.FLOAT)
    if writer.plan.weights[node.output].zero_points is not None:
        values = build.op("Add", values, names["offsets"])
    values = build.op("Mul", values, names["scales"])
    if "gains" in names:
        values = _with_gains(writer, node, values)
    _write_on(writer, node, values)


def _with_gains(writer: Writer, node: Node, weights: str) -> str:
    """Multiply by the gain of each input channel. In a grouped Conv, each group's rows read channels of their own."""
    build = writer.builder(node)
    gains = writer.weight_names[node.output]["gains"]
    if (groups := node.attrs.get("group", 1)) == 1:
        return build.op("Mul", weights, gains)
    shape = writer.plan.weights[node.output].codes.shape
    rows = build.op("Reshape", weights, [groups, shape[0] // groups, shape[1], -1])
    return build.op("Reshape", build.op("Mul", rows, build.op("Reshape", gains, [groups, 1, -1, 1])), shape)


def _write_on(writer: Writer, node: Node, weights: str) -> None:
    operands = filter(None, [writer.real(node.inputs[0]), weights, bias_of(writer, node)])
    writer.builder(node).op(node.op, *operands, out=node.output, **node.attrs)


def _write_table(writer: Writer, node: Node) -> None:
    """Widen only the rows that are asked for."""
    build = writer.builder(node)

    def rows_of(key: str) -> str:
        return build.op("Gather", writer.weight_names[node.output][key], node.inputs[1])

    steps = build.op("Cast", rows_of("codes"), to=TensorProto.FLOAT)
    if writer.plan.weights[node.output].zero_points is not None:
        steps = build.op("Add", steps, rows_of("offsets"))
    build.op("Mul", steps, rows_of("scales"), out=node.output)


def _write_tied_table(writer: Writer, node: Node, head: Node) -> None:
    """Read the table's rows from the last layer's weights, where they are columns.

    onnxruntime folds the Transposes at load. It fuses that layer only once nothing else reads its weights.
    """
    build = writer.builder(node)
    names = writer.weight_names[head.output]
    width, tokens = writer.graph.constants[names["codes"]].shape
    groups = writer.graph.constants[names["scales"]].size // tokens
    ids = build.op("Reshape", node.inputs[1], [-1])
    table = build.op("Transpose", names["codes"], perm=[1, 0])
    scales = build.op("Transpose", build.op("Reshape", names["scales"], [groups, tokens, 1]), perm=[1, 0, 2])
    steps = build.op("Cast", build.op("Gather", table, ids), to=TensorProto.FLOAT)
    grouped = build.op("Reshape", steps, [-1, groups, width // groups])
    rows = build.op("Reshape", build.op("Mul", grouped, build.op("Gather", scales, ids)), [-1, width])
    if "gains" in names:
        rows = build.op("Mul", rows, names["gains"])
    shape = build.op("Concat", build.op("Shape", node.inputs[1]), [width], axis=0)
    build.op("Reshape", rows, shape, out=node.output)


def _write_behind_dq(writer: Writer, node: Node) -> None:
    """Widen the weights by a DQ, since TensorRT reads an int8 constant in no other way."""
    build = writer.builder(node)
    names = writer.weight_names[node.output]
    scales = writer.graph.constants[names["scales"]].ravel()
    scales = scales if len(scales) > 1 else scales[0]
    values = build.op("DequantizeLinear", names["codes"], scales, np.zeros_like(scales, np.int8), axis=0)
    if node.op == "Gather":
        build.op("Gather", values, node.inputs[1], out=node.output, **node.attrs)
    else:
        _write_on(writer, node, values)
