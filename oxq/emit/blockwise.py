"""Products by blockwise weights, as a DequantizeLinear and a MatMul. onnxruntime fuses the two into MatMulNBits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import helper

from oxq.graph import Array
from oxq.ops import CLAMPS

_UINT4 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.UINT4)


def blockwise_constants(codes: Array, scales: Array, zero_points: Array | None) -> dict[str, Array]:
    """From rows that are outputs to the `(inputs, outputs)` of a MatMul."""
    if zero_points is None:
        return {"codes": codes.T.copy(), "scales": scales.T.copy()}
    unsigned = codes + zero_points.astype(np.int8).repeat(codes.shape[1] // zero_points.shape[1], axis=1)
    packed = {"codes": unsigned, "zeros": zero_points}
    return {
        "scales": scales.T.copy(),
        **{key: np.ascontiguousarray(each.T).astype(_UINT4) for key, each in packed.items()},
    }


def blockwise_product(
    x: str,
    weights: Sequence[str],
    block_size: int,
    bias: str,
    out: str,
    readers: Sequence[str],
    fresh: Callable[[str], str],
) -> list[onnx.NodeProto]:
    """`weights` names the codes, the scales, and any zero points. `readers` are the ops that read the result."""
    values = fresh(f"{out}/weights")
    steps = [("MatMul", [values]), *([("Add", [bias])] if bias else [])]
    if len(readers) == 1 and readers[0] in CLAMPS:
        steps.append(("Sum", []))  # onnxruntime fuses no product that only these read, so a copy comes between.
    nodes = [helper.make_node("DequantizeLinear", weights, [values], axis=0, block_size=block_size)]
    for op, operands in steps:
        result = out if op == steps[-1][0] else fresh(f"{out}/{op}")
        nodes.append(helper.make_node(op, [x, *operands], [result]))
        x = result
    return nodes
