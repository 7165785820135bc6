"""From a plan to a QDQ model. Nothing else in oxq writes a Q or a DQ."""

from __future__ import annotations

from oxq.emit.ways import SPELLINGS
from oxq.emit.writer import Writer
from oxq.graph import Node
from oxq.plan import Plan, Weights


def write(plan: Plan) -> Writer:
    """Write each node in the way that the plan gives it, with the inputs and outputs of the plan's graph."""
    writer = Writer(plan)
    # A table may read the weights of a later layer, so all are named first.
    for node in plan.placement.ways:
        if node.output in plan.weights and node not in plan.placement.tied:
            store_weights(writer, node, plan.weights[node.output])
    for node, way in plan.placement.ways.items():
        SPELLINGS[way].write(writer, node)
    for name in plan.graph.outputs:
        writer.real(name)
    return writer


def store_weights(writer: Writer, node: Node, weights: Weights) -> None:
    """Put a node's weights into the graph's constants, or in the place of those that are there."""
    lay_out = SPELLINGS[writer.plan.placement.ways[node]].lay_out
    assert lay_out is not None
    names = writer.weight_names.setdefault(node.output, {})
    for key, value in lay_out(writer.plan, node, weights).items():
        if key in names:
            writer.graph.constants[names[key]] = value
        else:
            names[key] = writer.builder(node).constant(value)
