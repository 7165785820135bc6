"""Pose the choice of precisions for a calibrated graph, and trace its frontier."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from oxq.allocate import ErrorModel, Frontier, Problem, assigned, frontier
from oxq.allocate.ways import DYNAMIC, FLOAT, WAYS, WEIGHT_ONLY, Way, present_way
from oxq.data.samples import Samples
from oxq.fit import fit
from oxq.fit.grids import fit_grids
from oxq.graph import Node
from oxq.graph.layers import as_layer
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
    job, placement = calibration.job, calibration.placement
    graph, costs = placement.graph, calibration.costs
    ways = {node: each for node in graph.nodes if (each := _ways_of(calibration, node, widely=widely))}
    grids, _ = fit_grids(placement, calibration.statistics, job.target, search="range-search" in calibration.steps)
    coded_outputs = {source_of(graph, name, ON_CODES) for name in graph.outputs if evaluator.export.io != "float"}

    measured = {
        (node, WEIGHT_ONLY.name): _USUAL_STORED_ERROR for node in placement.stored if not node.spec.scales_at_run_time
    }
    for way in (WEIGHT_ONLY, DYNAMIC):
        unseen = [node for node in ways if way in ways[node] and node not in placement.integer]
        unseen = [node for node in unseen if way is not present_way(placement, node) and not node.spec.fused]
        errors = _measured(calibration, evaluator, samples[:_MEASURING_CALLS], unseen, way)
        measured |= {(node, way.name): error for node, error in errors.items()}
    model = ErrorModel(placement, calibration.statistics, calibration.sensitivities, grids, coded_outputs, measured)
    problem = Problem(model, costs, ways)
    float_time = calibration.source_costs.of_source() if job.target.on_cpu_kernels else None
    if placement.run_time_layers:  # They were asked for, or are a decoder's, so no point is dropped for its speed.
        return replace(frontier(problem, None), float_time=float_time)
    return frontier(problem, float_time)


def _ways_of(calibration: Calibration, node: Node, *, widely: bool) -> list[Way]:
    """List the ways that the options leave open to a node. Empty if it can only stay float."""
    placement, target = calibration.placement, calibration.job.target
    present, spec = present_way(placement, node), node.spec
    ways = [way for way in WAYS if way.applies(placement, calibration.costs, node)]
    if target.whole_graph:  # QNN misreads the int8 weights of a float layer.
        ways = [way for way in ways if way is present or way is not WEIGHT_ONLY]
    if spec.scales_at_run_time:
        if not as_layer(placement.graph, node):
            return []
        if widely:
            return ways
        may_change = "floats" in calibration.steps
        return [way for way in ways if way is present or (may_change and (way is not FLOAT or spec.weight_bits == 8))]
    if present is FLOAT:
        # TensorRT takes an int8 constant only as a layer's weights.
        may_store = WEIGHT_ONLY in ways and not _must_stay_exact(calibration, node) and not target.symmetric
        return [WEIGHT_ONLY, FLOAT] if may_store else []
    is_settled = node.pin or spec.need or spec.weights or spec.range_method or spec.per_tensor or node.held
    may_mix = "floats" in calibration.steps and target.on_cpu_kernels and not is_settled
    if not may_mix:
        ways = [way for way in ways if way is present or (widely and not way.needs_cpu_kernels)]
    if present is WEIGHT_ONLY and not widely:
        return [way for way in ways if way is not FLOAT]
    return ways


def _must_stay_exact(calibration: Calibration, node: Node) -> bool:
    """Whether the user, a rule or a front end holds the node in float, rather than the guard or a lack of kernels."""
    unguarded = calibration.unguarded.graph.producer(next(filter(None, node.outputs)))
    if unguarded and unguarded.held:
        return True
    return any(claim.name == "front-end" for claim in calibration.placement.matches.around.get(node, ()))


def _measured(
    calibration: Calibration, evaluator: Evaluator, samples: Samples, nodes: Sequence[Node], way: Way
) -> dict[Node, float]:
    """Find the error of running these nodes that way, by doing so in a model that is otherwise float.

    They are tried together, and apart only where that error is not negligible.
    """
    placement = calibration.placement
    all_float = {node: FLOAT for node in placement.integer | placement.stored if not node.pin}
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
