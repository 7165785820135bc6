"""Refine each layer in turn, on the inputs that the layers before it, already quantized, really give it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from oxq.calibrate.stretches import Live, Runner, Stretch, cut
from oxq.emit import write
from oxq.emit.weights import replace_weights
from oxq.fit.compensation import compensated
from oxq.fit.patches import Patches
from oxq.fit.rounding import must_pair
from oxq.graph import Array, Feed, Graph
from oxq.graph.layers import Layer, as_layer, from_rows, to_rows
from oxq.graph.shapes import element_counts
from oxq.knobs import K
from oxq.plan import Plan, Weights
from oxq.progress import track
from oxq.runtime import in_parallel
from oxq.targets import Target

# Only as many samples are carried from layer to layer as fit in this.
_CARRIED_BYTES = 450 << 20
_MOST_PATCH_ELEMENTS = 24 << 20


def refine(plan: Plan, calls: Sequence[Feed], target: Target, *, rounding: bool, bias: bool) -> Plan:
    """`rounding` refits and rounds the weights; `bias` matches each layer's mean output to float's."""
    graph, writer = plan.graph, write(plan)
    layers = [layer for node in graph.nodes if node.output in plan.weights and (layer := as_layer(graph, node))]
    coded = {layer.x for layer in layers if layer.node in plan.placement.integer or writer.real(layer.x) != layer.x}
    names = [writer.coded[layer.x] if layer.x in coded else layer.x for layer in layers]
    float_stretches = cut(graph, [[layer.x] for layer in layers])
    stretches = cut(writer.graph, [[name] for name in names])
    count = _affordable(float_stretches, element_counts(graph, calls[0]))
    exact_calls = [dict(feed) for feed in calls[:count]]
    rough_calls = [dict(feed) for feed in exact_calls]
    weights = dict(plan.weights)
    rng = np.random.default_rng(0)
    for index, layer in enumerate(track(layers, "Fitting weights", len(layers))):
        _advance(graph, float_stretches[index], exact_calls, target)
        _advance(writer.graph, stretches[index], rough_calls, target)
        grid = plan.grids[layer.x] if layer.x in coded else None
        exact, rough, available = [], [], 0
        most = -(-_positions_wanted(layer) // len(exact_calls))
        choices = {}
        for turn, (exact_call, rough_call) in enumerate(zip(exact_calls, rough_calls, strict=True)):
            if (key := (exact_call[layer.x].shape, turn % 16)) not in choices:
                choices[key] = Patches(layer, key[0], most, rng)
            patches = choices[key]
            if rough_call[names[index]].shape == exact_call[layer.x].shape:
                exact.append(patches.of(exact_call[layer.x], 0))
                rough.append(patches.of(rough_call[names[index]], grid.zero_point if grid else 0))
                available += len(exact_call[layer.x])
        if not exact:
            continue
        inputs = grid.values(np.concatenate(rough, axis=1)) if grid else np.concatenate(rough, axis=1)
        drift = np.concatenate(exact, axis=1)
        del exact, rough
        drift -= inputs
        if drift.size and np.isfinite(drift).all():
            paired = must_pair(layer, plan.placement, target)
            weights[layer.node.output] = fitted = _fit_layer(layer, weights[layer.node.output], inputs, drift, available, paired, rounding, bias)
            replace_weights(writer, layer.node, fitted)
    return replace(plan, weights=weights)


def _affordable(stretches: list[Stretch], sizes: Mapping[str, int]) -> int:
    """Each element is held as a float and as a code."""
    peak = max((sum(sizes.get(name, 0) for name in stretch.kept) for stretch in stretches), default=0)
    return min(max(1, _CARRIED_BYTES // (5 * peak + 1)), int(K("carry", 256)))


def _positions_wanted(layer: Layer) -> int:
    length = layer.weights[0].size
    return min(max(int(K("rows", 32)) * length, int(K("minpos", 4096))), max(_MOST_PATCH_ELEMENTS // (length * layer.groups), 256))


def _advance(graph: Graph, stretch: Stretch, calls: list[Live], target: Target) -> None:
    runner = Runner(graph, stretch, calls[0], exact=not target.pair_safe)
    for _ in in_parallel(runner.advance, calls):
        pass


def _fit_layer(layer: Layer, nearest: Weights, inputs: Array, drift: Array, samples: int, paired: bool, rounding: bool, bias: bool) -> Weights:
    rows = to_rows(layer.weights)
    grouped = rows.reshape(layer.groups, -1, rows.shape[1])
    positions = inputs.shape[1]
    # A layer with no bias gets none: its weights then answer for the mean as well.
    bias = bias and bool(layer.bias.any())
    mean, mean_drift = (x.mean(axis=1, keepdims=True) for x in (inputs, drift))
    evidence = min(positions, samples * K("persample", 64))
    trust = np.float32(evidence / (evidence + K("biasprior", 4)))
    codes, scales = to_rows(nearest.codes), nearest.scales
    if rounding:
        if bias:
            inputs -= trust * mean
            drift -= trust * mean_drift
        codes, scales = compensated(grouped, inputs, drift, evidence, paired=paired)
    shift = 0.0
    if bias:
        error = grouped - (codes * scales[:, None]).reshape(grouped.shape)
        shift = trust * ((error * mean).sum(axis=2) + (grouped * mean_drift).sum(axis=2)).ravel()
    return Weights(from_rows(codes, layer.weights.shape), scales, (layer.bias + shift).astype(np.float32))
