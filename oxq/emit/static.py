"""Write a node that reads codes on fixed grids."""

from __future__ import annotations

import numpy as np

from oxq.emit.integer_ops import write_for_cpu_kernel
from oxq.emit.layers import stored_codes
from oxq.emit.pins import write_pin
from oxq.emit.plain import write_plain
from oxq.emit.writer import Writer
from oxq.graph import Array, Node
from oxq.plan import Plan, Weights
from oxq.plan.derived import has_cpu_kernel


def write(writer: Writer, node: Node) -> None:
    plan = writer.plan
    if node.pin:
        write_pin(writer, node)
    elif has_cpu_kernel(plan.graph, plan.placement, node, plan.grids, plan.target):
        write_for_cpu_kernel(writer, node)
    else:
        write_plain(writer, node)


def lay_out(plan: Plan, node: Node, weights: Weights) -> dict[str, Array]:
    """Give the operands of the two DQs that a layer reads, for its weights and for its bias."""
    grid = plan.grids[node.inputs[0]]
    has_float_bias = plan.target.form.float_bias
    if not has_float_bias:
        weights = weights.reading(grid)
    codes, zeros = stored_codes(weights)
    shape = () if len(weights.scales) == 1 else (-1,)
    # The kernels add the bias as it is, so its scale must be exactly this product.
    bias_scales = np.float32(grid.scale) * weights.scales
    if has_float_bias:
        bias = weights.bias.astype(np.float32)
    else:
        bias = np.rint(weights.bias / bias_scales.astype(np.float64)).astype(np.int32)
    return {
        "codes": codes.swapaxes(0, 1) if node.op == "ConvTranspose" else codes,
        "scales": weights.scales.reshape(shape),
        "zeros": zeros.reshape(shape),
        "bias": bias,
        "bias_scales": bias_scales.reshape(shape),
    }
