"""From a plan to a QDQ model. Nothing else in oxq writes a Q or a DQ."""

from __future__ import annotations

from oxq.emit.constants import write_with_stored_constants
from oxq.emit.integer_ops import write_integer
from oxq.emit.pins import write_exit, write_pin
from oxq.emit.plain import write_comparison, write_plain
from oxq.emit.weights import write_in_half, write_stored
from oxq.emit.writer import Writer
from oxq.ops.qdq import Q
from oxq.plan import Plan
from oxq.plan.derived import is_on_kernels

_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")


def write(plan: Plan) -> Writer:
    """The quantized graph, with the inputs and outputs of the plan's."""
    writer = Writer(plan)
    for node in plan.graph.nodes:
        if node.pin:
            write_pin(writer, node)
        elif node in plan.placement.integer:
            on_kernels = is_on_kernels(plan.graph, plan.placement, node, plan.grids, plan.target)
            (write_integer if on_kernels else write_plain)(writer, node)
        elif node in plan.placement.stored:
            (write_stored if node.output in plan.weights else write_with_stored_constants)(writer, node)
        elif node.spec.weight_bits == 16 and node.op == "Gemm":
            write_in_half(writer, node)
        elif node.op in _COMPARISONS and plan.target.whole_graph:
            write_comparison(writer, node)
        elif node.op == Q:
            write_exit(writer, node)
        else:
            writer.copy(node)
    for name in plan.graph.outputs:
        writer.real(name)
    return writer
