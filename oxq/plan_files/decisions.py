"""The part of a plan that a person reads and edits: each node's way, each tensor's grid, and the kernels."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from oxq.errors import OxqError, did_you_mean
from oxq.graph import Constraint, Graph, Grid, Kernel, Need, Node, Way
from oxq.graph.large_constants import weight_inputs
from oxq.graph.layers import as_layer
from oxq.graph.nested import holds_products
from oxq.graph.ways import BY_PIXEL, BY_STRIP, FLOAT, WAYS, Scaling
from oxq.kernels import KINDS, Scope
from oxq.kernels.on_floats.stages import ways_of
from oxq.ops import ON_CODES
from oxq.plan import Placement, Plan, place
from oxq.plan.constraints.lstm import can_be_integer_lstm
from oxq.plan.derived import derived_grid
from oxq.plan_files.formats import KernelDecision, NodeDecision, PlanFile, TensorDecision

_WAYS_BY_NAME = {way.name: way for way in WAYS}


def node_decisions(plan: Plan) -> dict[str, NodeDecision]:
    placement = plan.placement
    return {
        node.name: NodeDecision(node.op, way.name, placement.reasons.get(node, ""), node.spec.rounds_down)
        for node, way in placement.ways.items()
        if not node.pin and (way.reads_codes or node in placement.reasons)
    }


def kernel_decisions(plan: Plan) -> dict[str, KernelDecision]:
    return {kernel.nodes[-1]: KernelDecision(kernel.op, list(kernel.nodes)) for kernel in plan.graph.kernels.values()}


def tensor_decisions(plan: Plan, *, integer_outputs: bool) -> dict[str, TensorDecision]:
    tensors = plan.grids if integer_outputs else plan.placement.quantized
    return {tensor: _tensor_decision(plan, tensor) for tensor in tensors}


def _tensor_decision(plan: Plan, tensor: str) -> TensorDecision:
    node = plan.graph.producer(tensor)
    grid = plan.grids[tensor]
    if not node or node not in plan.placement.static or grid != _derived(plan, node, plan.grids):
        return TensorDecision(grid.scale, grid.zero_point, 16 if grid.bits == 16 else 8)
    if node.op in ON_CODES and node.inputs[0] in plan.grids:
        return TensorDecision(same_as=node.inputs[0])
    return TensorDecision(derived_by=node.op)


def _derived(plan: Plan, node: Node, grids: Mapping[str, Grid]) -> Grid | None:
    return derived_grid(plan.graph, plan.placement, node, grids, plan.target)


def applied(stored: Plan, file: PlanFile, where: str) -> Plan:
    """Give the stored graph and weights the decisions that now stand in the JSON, and refuse those that cannot hold."""
    graph = stored.graph.copy()
    names = [node.name for node in graph.nodes]
    tensors = [*graph.inputs, *(name for node in graph.nodes for name in node.outputs)]
    _check_names([*file.nodes, *(name for each in file.kernels.values() for name in each.nodes)], names, "node", where)
    _check_names(file.tensors, tensors, "tensor", where)
    for node in graph.nodes:
        if decision := file.nodes.get(node.name):
            _constrain(graph, node, _way_of(stored, node, decision, where), decision)
        elif node in stored.placement.static and not node.pin:
            raise OxqError(f"The plan {where} has no entry for the node {node.name!r}. Put it back, with a precision.")
    placement = place(graph)
    kernels = [kernel for entry in file.kernels.values() for kernel in _kernels(placement, entry, where)]
    graph.kernels = {name: kernel for kernel in kernels for name in kernel.nodes}
    grids = _grids(replace(stored, placement=placement), file.tensors, where)
    holders = [node for node, way in placement.ways.items() if way.has_integer_weights]
    weights = {node.output: stored.weights[node.output] for node in holders if node.output in stored.weights}
    plan = replace(stored, placement=placement, grids=grids, weights=weights, kernels=tuple(kernels))
    if lacking := _without_scales(plan, file):
        raise OxqError(
            f"The plan {where} has no scale for {lacking[0]!r}. A node that was float cannot become integer by an "
            "edit: make a new plan, with an override for it."
        )
    return plan


def _way_of(stored: Plan, node: Node, decision: NodeDecision, where: str) -> Way:
    if not (way := _WAYS_BY_NAME.get(decision.precision)):
        raise OxqError(
            f"In the plan {where}, {node.name!r} has the precision {decision.precision!r}. "
            f"Expected one of: {', '.join(_WAYS_BY_NAME)}."
        )
    if not _fits_its_weights(stored, node, way):
        raise OxqError(f"In the plan {where}, the weights of {node.name!r} do not fit the precision {way.name}.")
    if not _can_run(stored, node, way):
        raise OxqError(f"In the plan {where}, {node.op} {node.name!r} cannot have the precision {way.name}.")
    return way


def _fits_its_weights(stored: Plan, node: Node, way: Way) -> bool:
    """Whether the stored codes suit the way. They were fitted in one form, and no edit can give them another."""
    weights = stored.weights.get(node.output)
    if not weights or not way.has_integer_weights:
        return True
    if weights.scales.ndim == 1:
        return not way.group_size and not (way.reads_codes and weights.gains is not None)
    bits = 8 if weights.zero_points is None else 4
    return (way.weight_bits, way.group_size) == (bits, weights.codes.shape[1] // weights.scales.shape[1])


def _can_run(stored: Plan, node: Node, way: Way) -> bool:
    if way.reads_codes or way.activations is Scaling.NONE:
        return way.has_integer_weights or way is FLOAT or bool(weight_inputs(stored.graph, node))
    if way in (BY_STRIP, BY_PIXEL):
        layer = as_layer(stored.graph, node)
        return way in stored.target.ways and layer is not None and way in ways_of(layer)
    has_kernel = can_be_integer_lstm if way.activations is Scaling.BY_CALL else _has_products
    return way in stored.target.ways and has_kernel(stored.graph, node)


def _has_products(graph: Graph, node: Node) -> bool:
    return (node.op == "Gemm" and as_layer(graph, node) is not None) or holds_products(graph, node)


def _constrain(graph: Graph, node: Node, way: Way, decision: NodeDecision) -> None:
    if way.reads_codes:
        node = graph.specify(node, need=Need.ALWAYS, rounds_down=decision.rounds_down)
    graph.constrain(node, Constraint.exactly(way, decision.reason or "the plan says so"))


def _kernels(placement: Placement, entry: KernelDecision, where: str) -> list[Kernel]:
    """Read an entry as the kernels that its nodes form. Any other node of it runs as a standard op."""
    kind = KINDS.get(entry.op)
    if not kind or kind.on_codes:
        raise OxqError(f"The plan {where} has a kernel {entry.op!r}, which no plan can hold. Remove that entry.")
    nodes = {placement.by_name[name] for name in entry.nodes} - placement.static
    return kind.match(Scope(placement, nodes))


def _without_scales(plan: Plan, file: PlanFile) -> list[str]:
    """List the tensors and the nodes that need a scale and have none."""
    graph = plan.graph
    placement = plan.placement
    options = file.made.options
    rounded = list(placement.quantized)
    if "io" in options:
        rounded += [
            name for name in graph.outputs if graph.is_float(name) and name not in options.get("float_outputs", ())
        ]
    holders = [node for node, way in placement.ways.items() if way.has_integer_weights]
    layers = [node for node in holders if placement.is_table(node) or as_layer(graph, node)]
    return [
        *(name for name in rounded if name not in plan.grids),
        *(node.name for node in layers if node.output not in plan.weights),
    ]


def _grids(plan: Plan, decisions: Mapping[str, TensorDecision], where: str) -> dict[str, Grid]:
    """Read the grids that are spelled out, and then, in the graph's order, those that follow from others."""
    grids = {tensor: grid for tensor, each in decisions.items() if (grid := _given_grid(plan, tensor, each, where))}
    for node in plan.graph.nodes:
        for tensor in [name for name in node.outputs if name in decisions and name not in grids]:
            decision = decisions[tensor]
            derived = _derived(plan, node, grids) if decision.derived_by else None
            grid = grids.get(decision.same_as) or derived
            if decision.scale is not None or not grid:
                raise OxqError(
                    f"In the plan {where}, {tensor!r} has no grid that follows from those before it. Give it a scale "
                    "and a zero_point, and nothing else."
                )
            grids[tensor] = grid
    return grids


def _given_grid(plan: Plan, tensor: str, decision: TensorDecision, where: str) -> Grid | None:
    if decision.scale is None or decision.zero_point is None or decision.same_as or decision.derived_by:
        return None
    grid = Grid(decision.scale, decision.zero_point, decision.bits)
    if grid.bits == 16 and plan.graph.opset < 21:
        raise OxqError(f"In the plan {where}, {tensor!r} cannot become 16-bit by an edit. Use an override.")
    if grid.zero_point > grid.top or grid != plan.graph.pins.get(tensor, grid):
        raise OxqError(f"In the plan {where}, {tensor!r} is an integer input, or has a zero point over {grid.top}.")
    return grid


def _check_names(given: Collection[str], known: list[str], kind: str, where: str) -> None:
    if unknown := set(given) - set(known):
        name = min(unknown)
        raise OxqError(f"The plan {where} names the {kind} {name!r}, which its graph lacks.{did_you_mean(name, known)}")
