"""Refine each layer in turn, on the inputs that the layers before it, already quantized, really give it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from oxq.calibrate.stretches import Live, Runner, Stretch, cut
from oxq.emit import store_weights, write
from oxq.fit.bias import response_of
from oxq.fit.patches import Patches
from oxq.fit.refitting import LEAST_POSITIONS, LayerInputs, smoothed, with_corrected_bias
from oxq.fit.rounding import limits_of
from oxq.fit.ways import ROUNDINGS
from oxq.graph import Array, Feed, Graph, Grid
from oxq.graph.layers import Layer, as_layer
from oxq.ops.sizes import measured_counts
from oxq.plan import Plan, Weights
from oxq.plan.windows import windows
from oxq.progress import track
from oxq.runtime import in_parallel, return_freed_memory
from oxq.targets import Target

# Only as many calls are carried from layer to layer as fit in this.
_CARRIED_BYTES = 330 << 20
_MOST_CARRIED = 256
_POSITIONS_PER_WEIGHT = 8
_MOST_PATCH_ELEMENTS = 12 << 20
# The positions of one sample are far from independent. However many are taken, they count as this many.
_POSITIONS_PER_SAMPLE = 12


def refine(plan: Plan, calls: Sequence[Feed], *, rounding: bool, bias: bool) -> Plan:
    """Fit the layers in order. `rounding` refits their weights, and `bias` matches their mean outputs to float's."""
    plan = _with_unit_gains(plan) if rounding else plan
    graph = plan.graph
    target = plan.target
    writer = write(plan)
    seen = windows(plan.graph)
    layers = refinable_layers(plan)
    names = [writer.coded.get(layer.x, layer.x) for layer in layers]
    exact_stretches = cut(graph, [[layer.x] for layer in layers])
    rough_stretches = cut(writer.graph, [[name] for name in names])
    exact_calls = [dict(feed) for feed in calls[: _affordable(exact_stretches, measured_counts(graph, calls[0]))]]
    rough_calls = [dict(feed) for feed in exact_calls]
    weights = dict(plan.weights)
    for index, layer in enumerate(track(layers, "Fitting weights", len(layers))):
        _advance(graph, exact_stretches[index], exact_calls, target)
        _advance(writer.graph, rough_stretches[index], rough_calls, target)
        pairs = [(exact[layer.x], rough[names[index]]) for exact, rough in zip(exact_calls, rough_calls, strict=True)]
        inputs = _sample(layer, pairs, None if names[index] == layer.x else plan.grids[layer.x])
        del pairs
        return_freed_memory()
        if inputs is None:
            continue
        output = layer.node.output
        # A layer with no bias gets none. Its weights then answer for the mean as well.
        biased = bias and bool(layer.bias.any())
        if rounding and layer.node not in plan.placement.sharing:
            weights[output] = _refitted(plan, layer, inputs, centred=biased)
        if biased:
            weights[output] = with_corrected_bias(
                layer, weights[output], inputs, response_of(graph, layer, seen[output])
            )
        store_weights(writer, layer.node, weights[output])
        del inputs
    del exact_calls, rough_calls
    return_freed_memory()
    return replace(plan, weights=weights)


def refinable_layers(plan: Plan) -> list[Layer]:
    """List the layers with integer weights. Those that a quantized model came with stay as they are."""
    nodes = [node for node in plan.graph.nodes if node.output in plan.weights and not node.spec.weights]
    return [layer for node in nodes if (layer := as_layer(plan.graph, node))]


def _with_unit_gains(plan: Plan) -> Plan:
    """Give gains of one to each smoothed layer that has none. It is written first, and needs a place for them."""
    ones = {
        layer.node.output: np.ones(layer.in_channels, np.float32)
        for layer in refinable_layers(plan)
        if plan.placement.ways[layer.node].smoothed
    }
    lacking = {name: each for name, each in plan.weights.items() if each.gains is None}
    with_ones = {name: replace(each, gains=ones.get(name)) for name, each in lacking.items()}
    return replace(plan, weights={**plan.weights, **with_ones})


def _affordable(stretches: list[Stretch], sizes: Mapping[str, int]) -> int:
    """Count the calls that fit in memory. Each element is held as a float and as a code."""
    peak = max((sum(sizes.get(name, 0) for name in stretch.kept) for stretch in stretches), default=0)
    return min(max(1, _CARRIED_BYTES // (5 * peak + 1)), _MOST_CARRIED)


def _advance(graph: Graph, stretch: Stretch, calls: list[Live], target: Target) -> None:
    runner = Runner(graph, stretch, arithmetic=target.arithmetic)
    for _ in in_parallel(runner.advance, calls):
        pass


def _sample(layer: Layer, pairs: list[tuple[Array, Array]], grid: Grid | None) -> LayerInputs | None:
    """Take the same positions from each call's float and quantized input. None if they give nothing finite."""
    # Where a shape depends on values, the two models may disagree on it.
    pairs = [(exact, rough) for exact, rough in pairs if exact.shape == rough.shape and exact.size]
    if not pairs:
        return None
    length = layer.weights[0].size
    rng = np.random.default_rng(0)
    wanted = min(max(_POSITIONS_PER_WEIGHT * length, LEAST_POSITIONS), _MOST_PATCH_ELEMENTS // (length * layer.groups))
    patches = [Patches(layer, exact.shape, wanted // len(pairs) + 1, rng) for exact, _ in pairs]
    drift, rough = (
        np.concatenate([each.of(pair[side], padding) for each, pair in zip(patches, pairs, strict=True)], axis=1)
        for side, padding in ((0, 0), (1, grid.zero_point_for(pairs[0][1]) if grid else 0))
    )
    rough = grid.values(rough) if grid else rough
    drift -= rough
    evidence = min(rough.shape[1], _POSITIONS_PER_SAMPLE * sum(len(exact) for exact, _ in pairs))
    by_call = evidence if layer.kernel else min(evidence, _POSITIONS_PER_SAMPLE * len(pairs))
    return LayerInputs(rough, drift, evidence, by_call) if np.isfinite(drift).all() else None


def _refitted(plan: Plan, layer: Layer, inputs: LayerInputs, *, centred: bool) -> Weights:
    way = plan.placement.ways[layer.node]
    rounding = ROUNDINGS[way]
    assert rounding is not None
    gains = None
    if way.smoothed:
        layer, inputs, gains = smoothed(layer, plan.placement.smoothed_with(layer), inputs)
    if centred:
        inputs = inputs.centred()
    weights = rounding.refitted(layer, inputs, way, limits_of(plan.placement, layer.node, plan.target))
    return replace(weights, gains=gains, input_zero_point=plan.weights[layer.node.output].input_zero_point)
