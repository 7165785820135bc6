"""Integer products whose input is rounded on a scale found at run time, in the spelling that onnxruntime fuses."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
from onnx import helper

from oxq.emit.layers import add_steps, bias_of, float_constants, smoothed_input, stored_codes
from oxq.emit.subgraphs import InnerProduct, write_with_integer_products
from oxq.emit.writer import Writer
from oxq.graph import Array, Node
from oxq.plan import Plan, Weights
from oxq.plan.codes import Limits, round_rows, row_scales

_MICROSOFT = "com.microsoft"


def write(writer: Writer, node: Node) -> None:
    fresh = writer.graph.fresh

    def inner_steps(product: InnerProduct) -> list[onnx.NodeProto]:
        codes, scales = product.weights
        return dynamic_product(product.x, codes, scales, product.bias, product.output, fresh)

    if node.op == "LSTM":
        _write_lstm(writer, node)
    elif node.output in writer.plan.weights:
        # onnxruntime merges the roundings of one input that several layers read.
        names = writer.weight_names[node.output]
        x = smoothed_input(writer, node)
        steps = dynamic_product(x, names["codes"], names["scales"], bias_of(writer, node), node.output, fresh)
        add_steps(writer, node, steps)
    else:
        write_with_integer_products(writer, node, partial(_by_column, writer.plan), inner_steps)


def lay_out(plan: Plan, node: Node, weights: Weights) -> dict[str, Array]:
    codes, _ = stored_codes(weights)
    return {"codes": codes.T.copy(), "scales": weights.scales, **float_constants(weights)}


def _by_column(plan: Plan, matrix: Array) -> tuple[Array, Array]:
    """Round an `(inputs, outputs)` matrix, and give its codes and a scale for each output."""
    limits = Limits(paired=plan.target.form.pair_safe)
    scales = row_scales(matrix.T, limits)
    return np.ascontiguousarray(round_rows(matrix.T, scales, limits).T), scales


def dynamic_product(
    x: str, codes: str, scales: str, bias: str, out: str, fresh: Callable[[str], str]
) -> list[onnx.NodeProto]:
    rounded, step, zero, steps, sums, real = (
        fresh(f"{out}/{part}") for part in ("codes", "step", "zero", "steps", "sums", "real")
    )
    product = fresh(f"{out}/product") if bias else out
    return [
        helper.make_node("DynamicQuantizeLinear", [x], [rounded, step, zero]),
        helper.make_node("Mul", [step, scales], [steps]),
        helper.make_node("MatMulInteger", [rounded, codes, zero], [sums]),
        helper.make_node("Cast", [sums], [real], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", [real, steps], [product]),
        *([helper.make_node("Add", [product, bias], [out])] if bias else []),
    ]


def _write_lstm(writer: Writer, node: Node) -> None:
    """Write onnxruntime's own op. It takes both matrices transposed, and their scales after all the usual inputs."""
    build = writer.builder(node)
    matrices = []
    grids = []
    for name in node.inputs[1:3]:
        directions = [_by_column(writer.plan, matrix.T) for matrix in writer.plan.graph.constants[name]]
        codes, scales = map(np.stack, zip(*directions, strict=True))
        matrices.append(build.constant(codes))
        grids += [build.constant(scales), build.constant(np.zeros(scales.shape, np.int8))]
    inputs = (node.inputs[0], *matrices, *(node.input(index) for index in range(3, 8)), *grids)
    attrs = {key: value for key, value in node.attrs.items() if key != "layout"}
    writer.graph.opsets.setdefault(_MICROSOFT, 1)
    writer.copy(Node(node.name, f"{_MICROSOFT}:DynamicQuantizeLSTM", inputs, node.outputs, attrs, node.origins))
