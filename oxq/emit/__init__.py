"""From a plan to a QDQ model. Nothing else in oxq writes a Q or a DQ."""

from __future__ import annotations

from oxq.emit.integer_ops import write_integer
from oxq.emit.weights import write_stored
from oxq.emit.writer import Writer
from oxq.plan import Plan


def write(plan: Plan) -> Writer:
    """The quantized graph, with float inputs and outputs."""
    writer = Writer(plan)
    for node in plan.graph.nodes:
        if node in plan.placement.integer:
            write_integer(writer, node)
        elif node in plan.placement.stored:
            write_stored(writer, node)
        else:
            writer.copy(node)
    for name in plan.graph.outputs:
        writer.real(name)
    return writer
