"""Integer products whose input is rounded on a scale found at run time, in the spelling that onnxruntime fuses."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper

from oxq.emit.writer import Writer
from oxq.graph import Array, Builder, Node
from oxq.plan.codes import Limits, round_rows, row_scales

_MICROSOFT = "com.microsoft"


def by_column(matrix: Array, *, pair_safe: bool) -> tuple[Array, Array]:
    """The codes of an `(inputs, outputs)` matrix, and a scale for each output."""
    limits = Limits(paired=pair_safe)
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


def write_dynamic_lstm(writer: Writer, node: Node) -> None:
    """onnxruntime's own op. It takes both matrices transposed, and their scales after all the usual inputs."""
    build, matrices, grids = Builder(writer.graph, node), [], []
    for name in node.inputs[1:3]:
        directions = [by_column(w.T, pair_safe=writer.plan.target.pair_safe) for w in writer.plan.graph.constants[name]]
        codes, scales = map(np.stack, zip(*directions, strict=True))
        matrices.append(build.constant(codes))
        grids += [build.constant(scales), build.constant(np.zeros(scales.shape, np.int8))]
    inputs = (node.inputs[0], *matrices, *(node.input(index) for index in range(3, 8)), *grids)
    attrs = {key: value for key, value in node.attrs.items() if key != "layout"}
    writer.graph.opsets.setdefault(_MICROSOFT, 1)
    writer.copy(Node(node.name, f"{_MICROSOFT}:DynamicQuantizeLSTM", inputs, node.outputs, attrs, node.origins))
