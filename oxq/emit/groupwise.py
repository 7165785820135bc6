"""Write a product by group-wise weights, as a blocked DequantizeLinear and a MatMul. They fuse into MatMulNBits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx
from onnx import helper

from oxq.emit.layers import add_steps, bias_of, float_constants, smoothed_input
from oxq.emit.subgraphs import InnerProduct, write_with_integer_products
from oxq.emit.writer import Writer
from oxq.graph import Array, Node, Way
from oxq.ops import CLAMPS, final_readers, source_of
from oxq.plan import Plan, Weights
from oxq.plan.groupwise import group_grids

_UINT4 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.UINT4)
#: The operands of the DQ.
_KEYS = ("codes", "scales", "zeros")


def write(writer: Writer, node: Node) -> None:
    way = writer.plan.placement.ways[node]
    fresh = writer.graph.fresh
    if node.output not in writer.plan.weights:
        write_with_integer_products(writer, node, partial(_rounded, way), partial(_inner_steps, way, fresh))
        return
    names = writer.weight_names[node.output]
    weights = [names[key] for key in _KEYS if key in names]
    readers = [reader.op for reader in final_readers(writer.plan.graph, node.output, ("Reshape",))]
    x = smoothed_input(writer, node)
    if "gains" not in names and writer.is_coded(source_of(writer.plan.graph, node.inputs[0], ("Reshape",))):
        # onnxruntime fuses a product of two DQs into a kernel that can saturate, so a copy comes between.
        x = writer.builder(node).op("Sum", x)
    steps = groupwise_product(x, weights, way.group_size, bias_of(writer, node), node.output, readers, fresh)
    add_steps(writer, node, steps)


def lay_out(plan: Plan, node: Node, weights: Weights) -> dict[str, Array]:
    return _by_column(weights.codes, weights.scales, weights.zero_points) | float_constants(weights)


def groupwise_product(
    x: str,
    weights: Sequence[str],
    group_size: int,
    bias: str,
    out: str,
    readers: Sequence[str],
    fresh: Callable[[str], str],
) -> list[onnx.NodeProto]:
    """Spell a product. `weights` names the codes, the scales and any zero points, and `readers` the ops after it."""
    values = fresh(f"{out}/weights")
    steps = [("MatMul", [values])]
    if bias:
        steps.append(("Add", [bias]))
    if len(readers) == 1 and readers[0] in CLAMPS:
        steps.append(("Sum", []))  # onnxruntime fuses no product that only these read, so a copy comes between.
    nodes = [helper.make_node("DequantizeLinear", weights, [values], axis=0, block_size=group_size)]
    for op, operands in steps:
        result = out if op == steps[-1][0] else fresh(f"{out}/{op}")
        nodes.append(helper.make_node(op, [x, *operands], [result]))
        x = result
    return nodes


def _by_column(codes: Array, scales: Array, zero_points: Array | None) -> dict[str, Array]:
    """Turn rows that are outputs into the `(inputs, outputs)` of a MatMul."""
    if zero_points is None:
        return {"codes": codes.T.copy(), "scales": scales.T.copy()}
    unsigned = codes + zero_points.astype(np.int8).repeat(codes.shape[1] // zero_points.shape[1], axis=1)
    return {
        "codes": np.ascontiguousarray(unsigned.T).astype(_UINT4),
        "scales": scales.T.copy(),
        "zeros": np.ascontiguousarray(zero_points.T).astype(_UINT4),
    }


def _rounded(way: Way, matrix: Array) -> list[Array]:
    """Round the weights of a product in a subgraph. They are stored transposed: see `_inner_steps`."""
    if len(matrix) % way.group_size:
        return []
    grids = group_grids(matrix.T, way.weight_bits, way.group_size)
    return [value.T.copy() for value in _by_column(grids.nearest(matrix.T), grids.scales, grids.zero_points).values()]


def _inner_steps(way: Way, fresh: Callable[[str], str], product: InnerProduct) -> list[onnx.NodeProto]:
    # onnxruntime fuses only weights of the body's own, which it makes by folding these Transposes at load.
    own = [fresh(f"{name}/own") for name in product.weights]
    copies = [
        helper.make_node("Transpose", [outer], [inner]) for outer, inner in zip(product.weights, own, strict=True)
    ]
    readers = _reading_ops(product.body, product.output)
    return copies + groupwise_product(product.x, own, way.group_size, product.bias, product.output, readers, fresh)


def _reading_ops(body: onnx.GraphProto, tensor: str) -> list[str]:
    """List the ops that read a tensor, past an Add, which onnxruntime may merge into the product as its bias."""
    readers = [node for node in body.node if tensor in node.input]
    if [node.op_type for node in readers] == ["Add"]:
        readers = [node for node in body.node if readers[0].output[0] in node.input]
    return [node.op_type for node in readers]
