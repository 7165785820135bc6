"""Constrain a graph to the form that its target wants."""

from __future__ import annotations

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Builder, Constraint, Graph, Need, Node
from oxq.models.prequantized.checks import shown
from oxq.ops import SelfGate, self_gate
from oxq.ops.qdq import DQ
from oxq.plan.constraints.edits import overrule
from oxq.targets import Target


def suit_target(graph: Graph, target: Target, bits: int) -> None:
    if not target.form.plain_qdq and bits == 8:
        return
    for node in graph.nodes:
        _check_imported(node, target)
        is_float = graph.is_float(node.output) and node.op != DQ and node.may_be_static
        has_weights = node.op == "ConvTranspose" and node.inputs[1] in graph.constants and target.form.plain_qdq
        if target.form.whole_graph and node.op in ("If", "Loop", "Scan"):
            raise OxqError(
                f"{target.runtime.name} runs no If, Loop or Scan, and the model has {node.op} {node.label!r}."
            )
        graph.specify(
            node, bits=bits, need=Need.ALWAYS if is_float and (target.form.whole_graph or has_weights) else None
        )
    for node in graph.nodes if target.form.rounded_ops else ():
        if node in graph and (gated := self_gate(graph, node)):
            _leave_to_runtime(graph, node, gated, target)


def _leave_to_runtime(graph: Graph, node: Node, gated: SelfGate, target: Target) -> None:
    """Keep a swish in float. The runtime fuses it into the layer before, and a hard-swish too if that is one op."""
    reason = f"{target.runtime.name} fuses it into the layer before it, and only its result is rounded"
    constraint = Constraint.in_float(reason)
    slope_and_offset = [gated.gate.attrs.get("alpha", 0.2), gated.gate.attrs.get("beta", 0.5)]
    if len(gated.nodes) == 2 and np.allclose(slope_and_offset, [1 / 6, 0.5]) and graph.opset >= 14:
        build = Builder(graph, node, gated.gate)
        build.constraint = constraint
        build.op("HardSwish", gated.x, out=node.output)
    else:
        overrule(graph, gated.nodes, constraint)


def _check_imported(node: Node, target: Target) -> None:
    """Refuse the scales that a model came with if the target cannot keep them exactly."""
    advice = "Choose another target, or start from the float model."
    grid = node.pin and node.pin.grid
    weights = node.spec.weights
    if grid and (grid.bits not in target.form.activation_bits or (target.form.symmetric and grid.zero_point != 128)):
        found = f"{grid.bits}-bit, with its zero at code {grid.zero_point} of 0 to {grid.top}"
        raise OxqError(f"The tensor at {node.label!r} is {found}, which {target.runtime.name} cannot run. {advice}")
    if weights and target.form.plain_qdq:
        points = weights.zero_points - 128 * weights.signed
        if len(set(points.tolist())) > 1 or (target.form.symmetric and (points.any() or not weights.signed)):
            raise OxqError(
                f"The weights of {node.label!r} have the zero points {shown(points)}, which {target.runtime.name} "
                f"cannot run. {advice}"
            )
