"""Refine each layer in turn, on the inputs that the layers before it, already quantized, really give it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oxq import bulk
from oxq.calibrate.stretches import Live, Runner, Stretch, cut
from oxq.emit import write
from oxq.emit.weights import replace_weights
from oxq.fit.bias import Response, bias_shift, response_of
from oxq.fit.gptq import gptq, gptq_in_blocks
from oxq.fit.patches import Patches
from oxq.fit.rounding import limits_of
from oxq.graph import Array, Feed, Graph, Grid
from oxq.graph.layers import Layer, as_layer, from_rows, to_rows
from oxq.ops.sizes import measured_counts
from oxq.plan import Plan, Weights
from oxq.plan.codes import Limits, smoothing_gains
from oxq.plan.windows import windows
from oxq.progress import track
from oxq.runtime import in_parallel, return_freed_memory
from oxq.targets import Target

# Only as many calls are carried from layer to layer as fit in this.
_CARRIED_BYTES, _MOST_CARRIED = 330 << 20, 256
_LEAST_POSITIONS, _POSITIONS_PER_WEIGHT, _MOST_PATCH_ELEMENTS = 4096, 8, 12 << 20
# The positions of one sample are far from independent. However many are taken, they count as this many.
_POSITIONS_PER_SAMPLE = 12
# No position counts as more than this many times as loud as the median one.
_LOUDEST = 4


@dataclass(frozen=True)
class _Inputs:
    """A quantized layer's `(groups, positions, row length)` inputs, and how far float's are from them."""

    rough: Array
    drift: Array
    evidence: float

    @property
    def trust(self) -> np.float32:
        """How much of a measured mean to believe."""
        return np.float32(self.evidence / (self.evidence + 4))


def refine(plan: Plan, calls: Sequence[Feed], *, rounding: bool, bias: bool) -> Plan:
    """`rounding` refits and rounds the weights; `bias` matches each layer's mean output to float's."""
    plan = _with_unit_gains(plan) if rounding else plan
    graph, target, writer, seen = plan.graph, plan.target, write(plan), windows(plan.graph)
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
            limits = limits_of(graph, layer.node, plan.placement, target)
            weights[output] = _rounded(layer, inputs, limits, centred=biased)
        if biased:
            weights[output] = _corrected(layer, weights[output], inputs, response_of(graph, layer, seen[output]))
        replace_weights(writer, layer.node, weights[output])
        del inputs
    del exact_calls, rough_calls
    return_freed_memory()
    return replace(plan, weights=weights)


def refinable_layers(plan: Plan) -> list[Layer]:
    """Weights that a quantized model came with stay as they are."""
    nodes = [node for node in plan.graph.nodes if node.output in plan.weights and not node.spec.weights]
    return [layer for node in nodes if (layer := as_layer(plan.graph, node))]


def _with_unit_gains(plan: Plan) -> Plan:
    """The layers are written before their gains are known, and must have a place for them."""
    ones = {
        layer.node.output: np.ones(layer.in_channels, np.float32)
        for layer in refinable_layers(plan)
        if layer.node.spec.smoothed
    }
    return replace(plan, weights={name: replace(each, gains=ones.get(name)) for name, each in plan.weights.items()})


def _affordable(stretches: list[Stretch], sizes: Mapping[str, int]) -> int:
    """Each element is held as a float and as a code."""
    peak = max((sum(sizes.get(name, 0) for name in stretch.kept) for stretch in stretches), default=0)
    return min(max(1, _CARRIED_BYTES // (5 * peak + 1)), _MOST_CARRIED)


def _advance(graph: Graph, stretch: Stretch, calls: list[Live], target: Target) -> None:
    runner = Runner(graph, stretch, arithmetic=target.arithmetic)
    for _ in in_parallel(runner.advance, calls):
        pass


def _sample(layer: Layer, pairs: list[tuple[Array, Array]], grid: Grid | None) -> _Inputs | None:
    """Take the same positions from each call's float and quantized input. None if they give nothing finite."""
    # Where a shape depends on values, the two models may disagree on it.
    pairs = [(exact, rough) for exact, rough in pairs if exact.shape == rough.shape and exact.size]
    if not pairs:
        return None
    length, rng = layer.weights[0].size, np.random.default_rng(0)
    wanted = min(max(_POSITIONS_PER_WEIGHT * length, _LEAST_POSITIONS), _MOST_PATCH_ELEMENTS // (length * layer.groups))
    patches = [Patches(layer, exact.shape, wanted // len(pairs) + 1, rng) for exact, _ in pairs]
    drift, rough = (
        np.concatenate([each.of(pair[side], padding) for each, pair in zip(patches, pairs, strict=True)], axis=1)
        for side, padding in ((0, 0), (1, grid.zero_point_for(pairs[0][1]) if grid else 0))
    )
    rough = grid.values(rough) if grid else rough
    drift -= rough
    evidence = min(rough.shape[1], _POSITIONS_PER_SAMPLE * sum(len(exact) for exact, _ in pairs))
    return _Inputs(rough, drift, evidence) if np.isfinite(drift).all() else None


def _grouped(layer: Layer, weights: Array) -> Array:
    return to_rows(weights).reshape(layer.groups, -1, weights[0].size)


def _rounded(layer: Layer, inputs: _Inputs, limits: Limits, *, centred: bool) -> Weights:
    spec, rough, drift, weights, gains = layer.node.spec, inputs.rough, inputs.drift, layer.weights, None
    if spec.smoothed:
        # A language model's first token can be a thousand times louder than the rest, and must not rule the fit.
        loudness = np.sqrt(np.einsum("gpi,gpi->gp", rough, rough))[..., None]
        damping = np.minimum(
            _LOUDEST * np.median(loudness[loudness > 0].ravel().tolist() or [1]) / (loudness + 1e-30), 1
        ).astype(np.float32)
        rough, drift = rough * damping, drift * damping
        gains = smoothing_gains(layer, np.square(rough).reshape(-1, layer.in_channels).mean(axis=0))
        rough, drift = (x * np.resize(gains, x.shape[2]) for x in (rough, drift))
        weights = weights / layer.by_input(gains)
    if centred:
        rough, drift = (x - inputs.trust * x.mean(axis=1, keepdims=True) for x in (rough, drift))
    if spec.block_size:
        codes, grids = gptq_in_blocks(weights[None], rough, drift, inputs.evidence, spec.weight_bits, spec.block_size)
        return Weights(bulk.kept(codes), grids.scales, layer.bias, grids.zero_points, gains)
    codes, scales = gptq(_grouped(layer, weights), rough, drift, inputs.evidence, limits)
    kept_scales = scales[:1] if limits.per_tensor else scales
    return Weights(bulk.kept(from_rows(codes, layer.weights.shape)), kept_scales, layer.bias, gains=gains)


def _corrected(layer: Layer, weights: Weights, inputs: _Inputs, response: Response | None) -> Weights:
    """Shift the bias by the mean error of the layer's result, as its readers see it."""
    every = slice(None, None, inputs.rough.shape[1] // _LEAST_POSITIONS | 1)
    x, drift = inputs.rough[:, every], inputs.drift[:, every]
    if not response:
        x, drift = inputs.rough.mean(axis=1, keepdims=True), inputs.drift.mean(axis=1, keepdims=True)
    bias = layer.bias.reshape(layer.groups, 1, -1)
    exact = (x + drift) @ _grouped(layer, layer.weights).transpose(0, 2, 1) + bias
    rough = x @ _grouped(layer, weights.values).transpose(0, 2, 1) + bias
    return replace(weights, bias=layer.bias + inputs.trust * bias_shift(exact, rough, response))
