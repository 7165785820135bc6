"""The part of a plan that a person reads and edits: each node's precision, and each tensor's grid."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from oxq.errors import OxqError, did_you_mean
from oxq.graph import Graph, Grid, Need, Node
from oxq.graph.layers import as_layer
from oxq.graph.operands import blends
from oxq.ops import ON_CODES
from oxq.patterns.block_stages import can_round_pixels
from oxq.plan import Placement, Plan, place
from oxq.plan.derived import derived_grid
from oxq.plan.files.formats import NodeDecision, PlanFile, TensorDecision
from oxq.plan.placement import can_be_dynamic
from oxq.targets import Target


def node_decisions(plan: Plan) -> dict[str, NodeDecision]:
    placement = plan.placement
    return {
        node.name: _decision(placement, node)
        for node in plan.graph.nodes
        if not node.pin and (node in placement.integer or node in placement.reasons)
    }


def _decision(placement: Placement, node: Node) -> NodeDecision:
    if node in placement.integer:
        return NodeDecision(node.op, "integer")
    reason, fused = placement.reasons[node], node.spec.fused
    if node in placement.blockwise:
        return NodeDecision(node.op, "blockwise", reason)
    if node in placement.dynamic or node.spec.by_pixel:
        return NodeDecision(node.op, "dynamic", reason, fused)
    return NodeDecision(node.op, "weights" if node in placement.stored else "float", reason, fused)


def tensor_decisions(plan: Plan, *, integer_outputs: bool) -> dict[str, TensorDecision]:
    decisions = {}
    for tensor in plan.grids if integer_outputs else plan.placement.quantized:
        node, grid = plan.graph.producer(tensor), plan.grids[tensor]
        if (
            node not in plan.placement.integer
            or not node
            or grid != derived_grid(plan.graph, plan.placement, node, plan.grids, plan.target)
        ):
            decisions[tensor] = TensorDecision(grid.scale, grid.zero_point, 16 if grid.bits == 16 else 8)
        elif node.op in ON_CODES and node.inputs[0] in plan.grids:
            decisions[tensor] = TensorDecision(same_as=node.inputs[0])
        else:
            decisions[tensor] = TensorDecision(derived_by=node.op)
    return decisions


def applied(stored: Plan, file: PlanFile, where: str) -> Plan:
    graph = stored.graph.copy()
    _check_names(file.nodes, [node.name for node in graph.nodes], "node", where)
    _check_names(
        file.tensors, [*graph.inputs, *(name for node in graph.nodes for name in node.outputs)], "tensor", where
    )
    for node in graph.nodes:
        decision = file.nodes.get(node.name)
        if decision:
            _check_form(node, decision, where)
        if decision and decision.precision == "integer":
            graph.specify(node, need=Need.ALWAYS, truncates=file.format == 1 and blends(node))
        elif decision:
            _hold(graph, node, decision, stored.target, where)
        elif node in stored.placement.integer and not node.pin:
            raise OxqError(f"The plan {where} has no entry for the node {node.name!r}. Put it back, with a precision.")
    placement = place(graph)
    grids = _grids(replace(stored, placement=placement), file.tensors, where)
    holders = [node for node in graph.nodes if node in placement.stored or node in placement.integer]
    lacking = [name for name in placement.quantized if name not in grids]
    coded = set(graph.outputs) - set(file.made.options.get("float_outputs", ())) if "io" in file.made.options else set()
    lacking += [name for name in graph.outputs if name in coded and graph.is_float(name) and name not in grids]
    lacking += [
        node.name for node in holders if _has_weights(graph, placement, node) and node.output not in stored.weights
    ]
    if lacking:
        raise OxqError(
            f"The plan {where} has no scale for {lacking[0]!r}. A node that was float cannot become integer by an "
            "edit: make a new plan, with an override for it."
        )
    weights = {node.output: stored.weights[node.output] for node in holders if node.output in stored.weights}
    return replace(stored, placement=placement, grids=grids, weights=weights)


def _check_form(node: Node, decision: NodeDecision, where: str) -> None:
    """The stored codes were fitted in one form, and no edit can give them another."""
    is_blockwise, precision = node.spec.block_size > 0, decision.precision
    if precision != "float" and (
        is_blockwise != (precision == "blockwise") or (node.spec.smoothed and precision == "integer")
    ):
        raise OxqError(f"In the plan {where}, the weights of {node.name!r} do not fit the precision {precision}.")


def _hold(graph: Graph, node: Node, decision: NodeDecision, target: Target, where: str) -> None:
    is_dynamic, fused = decision.precision == "dynamic", decision.fused
    can_be = can_round_pixels(graph, node) if fused else can_be_dynamic(graph, node)
    if is_dynamic and not (can_be and target.on_cpu_kernels):
        raise OxqError(f"In the plan {where}, {node.op} {node.name!r} cannot have the precision dynamic.")
    stored, block_size = decision.precision != "float", node.spec.block_size * (decision.precision == "blockwise")
    scaling = {"dynamic": is_dynamic and not fused, "by_pixel": is_dynamic and fused, "block_size": block_size}
    marked = graph.specify(node, stored=stored, fused=fused, **scaling)
    graph.update(marked, held=decision.reason or "the plan says so")


def _has_weights(graph: Graph, placement: Placement, node: Node) -> bool:
    return placement.is_table(node) or as_layer(graph, node) is not None


def _grids(plan: Plan, decisions: Mapping[str, TensorDecision], where: str) -> dict[str, Grid]:
    grids = {}
    for tensor, decision in decisions.items():
        if (
            decision.scale is not None
            and decision.zero_point is not None
            and not (decision.same_as or decision.derived_by)
        ):
            grids[tensor] = grid = Grid(decision.scale, decision.zero_point, decision.bits)
            if grid.bits == 16 and plan.graph.opset < 21:
                raise OxqError(f"In the plan {where}, {tensor!r} cannot become 16-bit by an edit. Use an override.")
            if grid.zero_point > grid.top or grid != plan.graph.pins.get(tensor, grid):
                raise OxqError(
                    f"In the plan {where}, {tensor!r} is an integer input, or has a zero point over {grid.top}."
                )
    for tensor in (
        name for node in plan.graph.nodes for name in node.outputs if name in decisions and name not in grids
    ):
        decision, node = decisions[tensor], plan.graph.producer(tensor)
        derived = node and decision.derived_by and derived_grid(plan.graph, plan.placement, node, grids, plan.target)
        if decision.scale is not None or not (found := grids.get(decision.same_as) or derived):
            raise OxqError(
                f"In the plan {where}, {tensor!r} has no grid that follows from those before it. Give it a scale and "
                "a zero_point, and nothing else."
            )
        grids[tensor] = found
    return grids


def _check_names(given: Collection[str], known: list[str], kind: str, where: str) -> None:
    if unknown := set(given) - set(known):
        name = min(unknown)
        raise OxqError(f"The plan {where} names the {kind} {name!r}, which its graph lacks.{did_you_mean(name, known)}")
