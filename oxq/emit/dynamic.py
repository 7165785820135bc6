"""Write a product whose input has a scale for each row, in a spelling that fuses into MatMulIntegerToFloat.

    peak = Max(ReduceMax(LeakyRelu(x), -1), tiny)
    y    = MatMul(DQ(Q(x / peak)), DQ(weights)) * peak + bias

The LeakyRelu folds the negative values over, as an Abs would, but weighs them by the codes that each side has.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from onnx import helper

from oxq.emit.layers import add_steps, bias_of, float_constants, smoothed_input, stored_codes
from oxq.emit.subgraphs import InnerProduct, write_with_integer_products
from oxq.emit.writer import Writer
from oxq.graph import Array, Node
from oxq.graph.grid import TOP_CODE
from oxq.plan import Plan, Weights
from oxq.plan.codes import rounded_by_column
from oxq.plan.rows import CENTRE

# A row of zeros must not be divided by zero.
_LEAST_PEAK = 1e-30
# From this opset on, a reduction takes its axes as an input.
_AXES_AS_INPUT = 18


@dataclass(frozen=True)
class _Rows:
    """An input, as the product of its rows' peaks and their rounded values."""

    peaks: str
    rounded: str


def write(writer: Writer, node: Node) -> None:
    if node.output not in writer.plan.weights:
        write_with_integer_products(writer, node, partial(_rounded, writer.plan), partial(_inner_steps, writer, node))
        return
    x = smoothed_input(writer, node)
    fitted = writer.plan.weights[node.output].input_zero_point
    zero_point = CENTRE if fitted is None else int(fitted)
    # A layer's queries, keys and values read one input, and share its codes.
    key = "rows", x, zero_point
    if key not in writer.shared:
        steps, writer.shared[key] = _scaling_steps(writer, node, x, zero_point)
        add_steps(writer, node, steps)
    names = writer.weight_names[node.output]
    weights = [names["codes"], names["scales"], names["zeros"]]
    add_steps(writer, node, _product_steps(writer, writer.shared[key], weights, bias_of(writer, node), node.output))


def lay_out(plan: Plan, node: Node, weights: Weights) -> dict[str, Array]:
    codes, zeros = stored_codes(weights)
    shape = () if len(weights.scales) == 1 else (-1,)
    grid = {"scales": weights.scales.reshape(shape), "zeros": zeros.reshape(shape)}
    return {"codes": codes.T.copy(), **grid, **float_constants(weights)}


def _scaling_steps(writer: Writer, node: Node, x: str, zero_point: int) -> tuple[list[onnx.NodeProto], _Rows]:
    constant = writer.builder(node).constant
    parts = ("folded", "largest", "peaks", "unit", "codes", "rounded")
    folded, largest, peaks, unit, codes, rounded = (writer.graph.fresh(f"{node.label}/{part}") for part in parts)
    codes_above = TOP_CODE - zero_point
    grid = [constant(1 / codes_above), constant(np.uint8(zero_point))]
    if writer.graph.opset >= _AXES_AS_INPUT:
        reduction = helper.make_node("ReduceMax", [folded, constant([-1])], [largest])
    else:
        reduction = helper.make_node("ReduceMax", [folded], [largest], axes=[-1])
    steps = [
        helper.make_node("LeakyRelu", [x], [folded], alpha=-codes_above / zero_point),
        reduction,
        helper.make_node("Max", [largest, constant(_LEAST_PEAK)], [peaks]),
        helper.make_node("Div", [x, peaks], [unit]),
        helper.make_node("QuantizeLinear", [unit, *grid], [codes]),
        helper.make_node("DequantizeLinear", [codes, *grid], [rounded]),
    ]
    return steps, _Rows(peaks, rounded)


def _product_steps(writer: Writer, rows: _Rows, weights: list[str], bias: str, out: str) -> list[onnx.NodeProto]:
    values, product, scaled = (writer.graph.fresh(f"{out}/{part}") for part in ("weights", "product", "scaled"))
    steps = [
        helper.make_node("DequantizeLinear", weights, [values], axis=1),
        helper.make_node("MatMul", [rows.rounded, values], [product]),
        helper.make_node("Mul", [product, rows.peaks], [scaled if bias else out]),
    ]
    if bias:
        steps.append(helper.make_node("Add", [scaled, bias], [out]))
    return steps


def _rounded(plan: Plan, matrix: Array) -> list[Array]:
    codes, scales = rounded_by_column(matrix, paired=plan.target.form.pair_safe)
    return [codes, scales, np.zeros(len(scales), np.int8)]


def _inner_steps(writer: Writer, node: Node, product: InnerProduct) -> list[onnx.NodeProto]:
    steps, rows = _scaling_steps(writer, node, product.x, CENTRE)
    return steps + _product_steps(writer, rows, product.weights, product.bias, product.output)
