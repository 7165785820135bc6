"""Pose the choice of precisions for a calibrated graph, and trace its frontier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cache, partial

from oxq.allocate import ErrorModel, Frontier, Point, Problem, assigned, frontier
from oxq.allocate.frontier import best, clear_frontier
from oxq.allocate.ways import PRICINGS, is_layer_of_tokens
from oxq.data.samples import Samples
from oxq.fit import fit
from oxq.fit.grids import fit_grids
from oxq.graph import Array, Node, Way
from oxq.graph.layers import as_layer
from oxq.graph.ways import BY_CALL, DYNAMIC, FLOAT, HALF_WEIGHTS, PORTABLE, SMOOTHED_DYNAMIC, WAYS, WEIGHT_ONLY
from oxq.noise import NEGLIGIBLE
from oxq.ops import ON_CODES, source_of
from oxq.ops.rates import SHORTEST_CALL
from oxq.plan import place
from oxq.progress import announce
from oxq.search.evaluator import Evaluator
from oxq.stages import Calibration

_MEASURING_CALLS = 6
# What rounding to nearest leaves of a table or a recurrent layer, which no gradient reaches: about 45 dB.
_USUAL_STORED_ERROR = NEGLIGIBLE / 10


class Freedom(Enum):
    """Which nodes the allocator may take back to float."""

    #: Those that the options leave open.
    USUAL = auto()
    #: Tables and recurrent layers too, and any weights may have 16 bits. What the user has settled stays as it is.
    UNSETTLED = auto()
    #: Even those that the options or the user have settled.
    ANY = auto()


def frontier_of(calibration: Calibration, evaluator: Evaluator, samples: Samples, freedom: Freedom) -> Frontier:
    announce("Allocating precision")
    job = calibration.job
    placement = calibration.placement
    graph = placement.graph
    costs = calibration.costs
    ways = {node: each for node in graph.nodes if (each := _ways_of(calibration, node, freedom))}
    grids, _ = fit_grids(placement, calibration.statistics, job.target, search="range-search" in calibration.steps)
    coded_outputs = {source_of(graph, name, ON_CODES) for name in graph.outputs if evaluator.export.io != "float"}

    measured = _errors_without_gradients(calibration, evaluator, samples[:_MEASURING_CALLS], ways)
    model = ErrorModel(placement, calibration.statistics, calibration.sensitivities, grids, coded_outputs, measured)
    problem = Problem(model, costs, ways)
    float_time = calibration.source_costs.of_source() if job.target.rates else None
    if float_time is not None and job.target.trusts_estimates:
        return clear_frontier(problem, float_time)
    if not placement.unrounded_layers:
        return frontier(problem, float_time)
    # They were asked for, or are a decoder's, so no point is dropped for its speed.
    found = replace(frontier(problem, None), float_time=float_time)
    if calibration.takes_steps and (fast := _with_fast_prompts(calibration, found.points)):
        return replace(found, default=best(fast))
    return found


def _with_fast_prompts(calibration: Calibration, points: list[Point]) -> list[Point]:
    """List the points that read a prompt as fast as float on every CPU. Group-wise weights gain only on few tokens."""
    graph = calibration.placement.graph
    costs = calibration.prompt_costs
    in_float = costs.total(())

    def time_of(point: Point) -> Array:
        ways = {node: point.assignment.get(node, FLOAT) for node in graph.nodes}
        return costs.time(PRICINGS[way].work(costs, node, way) for node, way in ways.items())

    if in_float.min() < SHORTEST_CALL:
        return points
    return [point for point in points if point.integer_layers and (time_of(point) <= in_float).all()]


def _ways_of(calibration: Calibration, node: Node, freedom: Freedom) -> list[Way]:
    """List the ways among which the allocator may choose for a node. Empty if there is nothing to weigh."""
    placement = calibration.placement
    target = calibration.job.target
    present = placement.ways[node]
    ways = _possible_ways(calibration, node, freedom)
    may_mix = "floats" in calibration.steps and bool(target.rates)
    may_fall_back = freedom is Freedom.ANY or (target.trusts_estimates and not _has_settings(node))

    if present.smoothed or node.name in placement.graph.kernels:
        if not as_layer(placement.graph, node):
            return ways if present.group_size and may_mix and len(ways) > 1 else []
        if freedom is Freedom.ANY:
            return ways
        if may_mix:
            # Whoever asks for 4 bits wants no layer in float.
            return [way for way in ways if way is not FLOAT or present.weight_bits != 4]
        return [way for way in ways if way is present or (may_fall_back and way in PORTABLE)]
    if present is FLOAT:
        # TensorRT takes an int8 constant only as a layer's weights.
        is_storable = all(claim.can_store_weights for claim in placement.matches.around.get(node, ()))
        return ways if WEIGHT_ONLY in ways and is_storable and not target.form.symmetric else []
    if not may_mix or _has_settings(node) or present is BY_CALL:
        ways = [way for way in ways if way is present or (may_fall_back and way in PORTABLE)]
    if present is WEIGHT_ONLY and freedom is Freedom.USUAL:
        return [way for way in ways if way is not FLOAT]
    return ways


def _possible_ways(calibration: Calibration, node: Node, freedom: Freedom) -> list[Way]:
    """List the ways that the target, the node's constraint and its op allow, from the most integer on."""
    placement = calibration.placement
    costs = calibration.costs
    present = placement.ways[node]
    allowed = set(calibration.job.target.ways) & set(node.constraint.ways)
    # A layer of tokens is a large part of its model, so its size counts even where 8 bits are too few.
    has_tokens = present.group_size or present is SMOOTHED_DYNAMIC or is_layer_of_tokens(placement, costs, node)
    if not has_tokens and freedom is not Freedom.UNSETTLED:
        allowed.discard(HALF_WEIGHTS)
    return [way for way in WAYS if way is present or (way in allowed and PRICINGS[way].applies(placement, costs, node))]


def _has_settings(node: Node) -> bool:
    """Whether the user or the model itself has said how this node is to be quantized."""
    spec = node.spec
    return bool(node.pin or spec.need or spec.weights or spec.range_method or spec.per_tensor)


def _errors_without_gradients(
    calibration: Calibration, evaluator: Evaluator, samples: Samples, ways: Mapping[Node, Sequence[Way]]
) -> dict[tuple[Node, Way], float]:
    """Give the errors of the nodes that no gradient reaches, such as tables, subgraphs and large constants."""
    placement = calibration.placement
    present = placement.ways
    nodes = [node for node in ways if present[node] in (WEIGHT_ONLY, BY_CALL, FLOAT)]
    nodes = [node for node in nodes if node.name not in placement.graph.kernels]
    errors = {(node, WEIGHT_ONLY): _USUAL_STORED_ERROR for node in nodes if present[node] is not FLOAT}
    for way in (WEIGHT_ONLY, DYNAMIC):
        moved = [node for node in nodes if way in ways[node] and way is not present[node]]
        errors |= {(node, way): error for node, error in _measured(calibration, evaluator, samples, moved, way).items()}
    for node in [node for node in ways if present[node].group_size and not as_layer(placement.graph, node)]:
        for way in [way for way in ways[node] if way is not FLOAT]:
            errors[node, way] = _measured(calibration, evaluator, samples, [node], way)[node]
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
