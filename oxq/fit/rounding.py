"""Each layer's weights, rounded to nearest within what its kernel allows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oxq import bulk
from oxq.graph import Array, Graph, Node
from oxq.graph.layers import TOP_PAIR, as_layer, can_saturate, from_rows, to_rows
from oxq.graph.spec import Spec, WeightGrid
from oxq.models.prequantized.weight_grids import codes_on
from oxq.plan import Placement, Weights
from oxq.plan.blockwise import block_grids
from oxq.plan.codes import Limits, round_rows, row_scales
from oxq.targets import Target


def limits_of(graph: Graph, node: Node, placement: Placement, target: Target) -> Limits:
    layer = as_layer(graph, node)
    # OpenVINO would run uint8 weights in float, so imported ones cannot be made safe for it.
    can_be_safe = target.on_cpu_kernels or not node.spec.weights
    is_integer = node in placement.integer or node in placement.dynamic
    at_risk = target.pair_safe and can_be_safe and is_integer and not (layer and layer.is_depthwise)
    # Other runtimes pad an odd number of channels, which pairs other weights. Within 7 bits, any two are safe.
    if at_risk and not target.on_cpu_kernels and (not layer or layer.weights.shape[1] % 2):
        return Limits(TOP_PAIR // 2, per_tensor=node.spec.per_tensor)
    return Limits(paired=at_risk, per_tensor=node.spec.per_tensor)


def nearest_weights(graph: Graph, placement: Placement, target: Target) -> dict[str, Weights]:
    found = {}
    for node in graph.nodes:
        if (node in placement.stored or node in placement.integer) and (held := _held_by(graph, node, placement)):
            limits = limits_of(graph, node, placement, target)
            found[node.output] = (
                _in_blocks(*held, node.spec)
                if node.spec.block_size
                else _rounded(*held, limits, node.spec.weights, target)
            )
    return found


def _held_by(graph: Graph, node: Node, placement: Placement) -> tuple[Array, Array] | None:
    """A node's weights, with a row per output, and its bias."""
    if layer := as_layer(graph, node):
        return layer.weights, layer.bias
    if placement.is_table(node):
        table = graph.constants[node.inputs[0]]
        return table, np.zeros(len(table), np.float32)
    is_constant = all(name in graph.constants for name in node.inputs[1:] if name)
    if node.op == "ConvTranspose" and node in placement.integer and is_constant:
        weights = graph.constants[node.inputs[1]].swapaxes(0, 1)
        return weights, graph.constants.get(node.input(2), np.zeros(len(weights), np.float32))
    return None


def _in_blocks(values: Array, bias: Array, spec: Spec) -> Weights:
    grids = block_grids(values, spec.weight_bits, spec.block_size)
    return Weights(bulk.kept(grids.nearest(values)), grids.scales, bias, grids.zero_points)


def _rounded(values: Array, bias: Array, limits: Limits, given: WeightGrid | None, target: Target) -> Weights:
    rows = to_rows(values)
    if given and (codes := codes_on(rows, given)) is not None:
        count = len(rows) if given.scales.size > 1 else 1
        scales, points = np.resize(given.scales, count), np.resize(given.zero_points, count)
        # As uint8 the same values cannot saturate, but they miss the fastest kernels.
        is_safe = not (limits.paired and can_saturate(codes)) and not (target.on_arm and codes.min() == -128)
        if given.signed and (points == 128).all() and is_safe:
            return Weights(from_rows(codes.astype(np.int8), values.shape), scales, bias)
        return Weights(from_rows(codes, values.shape), scales, bias, points.astype(np.uint8))
    # A grouped ConvTranspose has more outputs than rows.
    limits = replace(limits, per_tensor=True) if len(bias) != len(rows) else limits
    scales = row_scales(rows, limits)
    return Weights(
        bulk.kept(from_rows(round_rows(rows, scales, limits), values.shape)),
        scales[: 1 if limits.per_tensor else None],
        bias,
    )
