"""Pose the choice of precisions for a calibrated graph, and trace its frontier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from oxq.allocate import ErrorModel, Frontier, Problem, assigned, frontier
from oxq.allocate.ways import PRICINGS
from oxq.data.samples import Samples
from oxq.fit import fit
from oxq.fit.grids import fit_grids
from oxq.graph import Node, Way
from oxq.graph.layers import as_layer
from oxq.graph.ways import DYNAMIC, FLOAT, PORTABLE, WAYS, WEIGHT_ONLY
from oxq.noise import NEGLIGIBLE
from oxq.ops import ON_CODES, source_of
from oxq.plan import place
from oxq.progress import announce
from oxq.search.evaluator import Evaluator
from oxq.stages import Calibration

_MEASURING_CALLS = 6
# What rounding to nearest leaves of a table or a recurrent layer, which no gradient reaches: about 45 dB.
_USUAL_STORED_ERROR = NEGLIGIBLE / 10


def frontier_of(calibration: Calibration, evaluator: Evaluator, samples: Samples, *, widely: bool = False) -> Frontier:
    """Trace the frontier. With `widely`, any node may go back to float."""
    announce("Allocating precision")
    job = calibration.job
    placement = calibration.placement
    graph = placement.graph
    costs = calibration.costs
    ways = {node: each for node in graph.nodes if (each := _ways_of(calibration, node, widely=widely))}
    grids, _ = fit_grids(placement, calibration.statistics, job.target, search="range-search" in calibration.steps)
    coded_outputs = {source_of(graph, name, ON_CODES) for name in graph.outputs if evaluator.export.io != "float"}

    measured = _errors_without_gradients(calibration, evaluator, samples[:_MEASURING_CALLS], ways)
    model = ErrorModel(placement, calibration.statistics, calibration.sensitivities, grids, coded_outputs, measured)
    problem = Problem(model, costs, ways)
    float_time = calibration.source_costs.of_source() if job.target.rates else None
    if placement.unrounded_layers:  # They were asked for, or are a decoder's, so no point is dropped for its speed.
        return replace(frontier(problem, None), float_time=float_time)
    return frontier(problem, float_time)


def _ways_of(calibration: Calibration, node: Node, *, widely: bool) -> list[Way]:
    """List the ways among which the allocator may choose for a node. Empty if there is nothing to weigh."""
    placement = calibration.placement
    target = calibration.job.target
    present = placement.ways[node]
    allowed = [way for way in target.ways if way in node.constraint.ways]
    possible = [way for way in allowed if PRICINGS[way].applies(placement, calibration.costs, node)]
    ways = [way for way in WAYS if way is present or way in possible]
    may_mix = "floats" in calibration.steps and bool(target.rates)

    if present.group_size or node.name in placement.graph.kernels:
        if not as_layer(placement.graph, node):
            return []
        if widely:
            return ways
        # Whoever asks for 4 bits wants no layer in float.
        return [way for way in ways if way is not FLOAT or present.weight_bits != 4] if may_mix else [present]
    if present is FLOAT:
        # TensorRT takes an int8 constant only as a layer's weights.
        is_storable = all(claim.can_store_weights for claim in placement.matches.around.get(node, ()))
        return ways if WEIGHT_ONLY in ways and is_storable and not target.form.symmetric else []
    if not may_mix or _has_settings(node):
        ways = [way for way in ways if way is present or (widely and way in PORTABLE)]
    if present is WEIGHT_ONLY and not widely:
        return [way for way in ways if way is not FLOAT]
    return ways


def _has_settings(node: Node) -> bool:
    """Whether the user, a rule or the model itself has said how this node is to be quantized."""
    spec = node.spec
    return bool(node.pin or spec.need or spec.weights or spec.range_method or spec.per_tensor) or not node.may_be_static


def _errors_without_gradients(
    calibration: Calibration, evaluator: Evaluator, samples: Samples, ways: Mapping[Node, Sequence[Way]]
) -> dict[tuple[Node, Way], float]:
    """Give the errors of the nodes that no gradient reaches, such as tables, subgraphs and large constants."""
    placement = calibration.placement
    nodes = [node for node in ways if node not in placement.static and node.name not in placement.graph.kernels]
    stored = [node for node in nodes if placement.ways[node] in (WEIGHT_ONLY, DYNAMIC)]
    errors = {(node, WEIGHT_ONLY): _USUAL_STORED_ERROR for node in stored}
    for way in (WEIGHT_ONLY, DYNAMIC):
        moved = [node for node in nodes if way in ways[node] and way is not placement.ways[node]]
        errors |= {(node, way): error for node, error in _measured(calibration, evaluator, samples, moved, way).items()}
    return errors


def _measured(
    calibration: Calibration, evaluator: Evaluator, samples: Samples, nodes: Sequence[Node], way: Way
) -> dict[Node, float]:
    """Find the error of running these nodes that way, by doing so in a model that is otherwise float.

    They are tried together, and apart only where that error is not negligible.
    """
    placement = calibration.placement
    all_float = {node: FLOAT for node in placement.ways if not node.pin}
    reasons = dict.fromkeys(placement.graph.nodes, "it is being measured")

    def error_with(chosen: Sequence[Node]) -> float:
        graph = assigned(placement, all_float | dict.fromkeys(chosen, way), reasons)
        plan = fit(place(graph), calibration.statistics, calibration.job.target)
        return float(evaluator.errors(plan, samples).sum())

    # Random ops, and roundings that the model came with, leave an error of their own.
    floor = cache(partial(error_with, ()))

    def shares(chosen: Sequence[Node]) -> dict[Node, float]:
        error = error_with(chosen)
        error = error if error < NEGLIGIBLE else max(error - 2 * floor(), 0)
        if error < NEGLIGIBLE or len(chosen) == 1:
            return dict.fromkeys(chosen, error / len(chosen))
        return shares(chosen[: len(chosen) // 2]) | shares(chosen[len(chosen) // 2 :])

    return shares(nodes) if nodes else {}
