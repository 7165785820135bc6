"""Each layer's weights, rounded to nearest within what its kernel allows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oxq import bulk
from oxq.graph import Array, Node, Way
from oxq.graph.layers import TOP_PAIR, as_layer, can_saturate, from_rows, to_rows
from oxq.graph.spec import WeightGrid
from oxq.graph.ways import Scaling
from oxq.models.prequantized.weight_grids import codes_on
from oxq.plan import Placement, Weights
from oxq.plan.codes import Limits, round_rows, row_scales
from oxq.plan.groupwise import group_grids
from oxq.targets import Target

#: The kernels of these multiply whole bytes by whole bytes, two at a time.
_ON_BYTES = (Scaling.FIXED, Scaling.BY_ROW, Scaling.BY_STRIP, Scaling.BY_PIXEL)


def limits_of(placement: Placement, node: Node, target: Target) -> Limits:
    layer = as_layer(placement.graph, node)
    form = target.form
    # OpenVINO would run uint8 weights in float, so imported ones cannot be made safe for it.
    can_be_safe = not (form.plain_qdq and node.spec.weights)
    adds_pairs = placement.ways[node].activations in _ON_BYTES and not (layer and layer.is_depthwise)
    at_risk = form.pair_safe and can_be_safe and adds_pairs
    # Other runtimes pad an odd number of channels, which pairs other weights. Within 7 bits, any two are safe.
    if at_risk and form.plain_qdq and (not layer or layer.weights.shape[1] % 2):
        return Limits(TOP_PAIR // 2, per_tensor=node.spec.per_tensor)
    return Limits(paired=at_risk, per_tensor=node.spec.per_tensor)


def float_weights(placement: Placement, node: Node) -> tuple[Array, Array] | None:
    """Give the weights of a layer or a table, with a row per output, and its bias."""
    graph = placement.graph
    if layer := as_layer(graph, node):
        return layer.weights, layer.bias
    if placement.is_table(node):
        table = graph.constants[node.inputs[0]]
        return table, np.zeros(len(table), np.float32)
    is_constant = all(name in graph.constants for name in node.inputs[1:] if name)
    if node.op == "ConvTranspose" and node in placement.static and is_constant:
        weights = graph.constants[node.inputs[1]].swapaxes(0, 1)
        return weights, graph.constants.get(node.input(2), np.zeros(len(weights), np.float32))
    return None


def nearest_by_group(bias: Array, node: Node, way: Way, limits: Limits, target: Target, values: Array) -> Weights:
    grids = group_grids(values, way.weight_bits, way.group_size)
    return Weights(bulk.kept(grids.nearest(values)), grids.scales, bias, grids.zero_points)


def nearest_by_row(bias: Array, node: Node, way: Way, limits: Limits, target: Target, values: Array) -> Weights:
    if node.spec.weights and (kept := _as_imported(values, bias, node.spec.weights, limits, target)):
        return kept
    rows = to_rows(values)
    if len(bias) != len(rows):  # A grouped ConvTranspose has more outputs than rows.
        limits = replace(limits, per_tensor=True)
    scales = row_scales(rows, limits)
    codes = from_rows(round_rows(rows, scales, limits), values.shape)
    return Weights(bulk.kept(codes), scales[:1] if limits.per_tensor else scales, bias)


def _as_imported(values: Array, bias: Array, given: WeightGrid, limits: Limits, target: Target) -> Weights | None:
    """Keep weights on the grid that they came with, if they still lie on it."""
    rows = to_rows(values)
    if (codes := codes_on(rows, given)) is None:
        return None
    count = len(rows) if given.scales.size > 1 else 1
    scales = np.resize(given.scales, count)
    points = np.resize(given.zero_points, count)
    # As uint8 the same values cannot saturate, but they miss the fastest kernels.
    is_safe = not (limits.paired and can_saturate(codes)) and not (target.form.on_arm and codes.min() == -128)
    if given.signed and (points == 128).all() and is_safe:
        return Weights(from_rows(codes.astype(np.int8), values.shape), scales, bias)
    return Weights(from_rows(codes, values.shape), scales, bias, points.astype(np.uint8))
