"""Round weights to int8, per output channel, without letting a pair of them saturate."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array, Graph, Node
from oxq.graph.grid import LEAST_SCALE
from oxq.graph.layers import Layer, as_layer, from_rows, to_rows
from oxq.plan import Placement, Weights
from oxq.targets import Target

TOP_WEIGHT = 127
#: 255 times this fits in 16 bits. Kernels pair the elements of a row in order: (0, 1), (2, 3) and so on.
TOP_PAIR = 128


def must_pair(layer: Layer, placement: Placement, target: Target) -> bool:
    return target.pair_safe and layer.node in placement.integer and not layer.is_depthwise


def row_scales(rows: Array, *, paired: bool) -> Array:
    scales = np.maximum(rows.max(axis=1), -rows.min(axis=1)) / TOP_WEIGHT
    if paired and (even := rows.shape[1] // 2 * 2):
        scales = np.maximum(scales, np.abs(rows[:, 0:even:2] + rows[:, 1:even:2]).max(axis=1) / TOP_PAIR)
    # An empty row still carries its bias, in units of its scale.
    finest = scales[scales > 0].min(initial=1 / TOP_WEIGHT)
    return np.asarray(np.maximum(np.where(scales > 0, scales, finest), LEAST_SCALE), np.float32)


def round_rows(rows: Array, scales: Array, *, paired: bool) -> Array:
    codes = np.clip(np.rint(rows / scales[:, None]), -TOP_WEIGHT, TOP_WEIGHT).astype(np.int16)
    if paired and (even := rows.shape[1] // 2 * 2):
        first = codes[:, 0:even:2]
        codes[:, 1:even:2] = np.clip(codes[:, 1:even:2], -TOP_PAIR - first, TOP_PAIR - first)
    return codes.astype(np.int8)


def nearest_weights(graph: Graph, placement: Placement, target: Target) -> dict[str, Weights]:
    def rounded(node: Node) -> Weights:
        layer = as_layer(graph, node)
        values = layer.weights if layer else graph.constants[node.inputs[0]]
        rows, paired = to_rows(values), layer is not None and must_pair(layer, placement, target)
        scales = row_scales(rows, paired=paired)
        codes = from_rows(round_rows(rows, scales, paired=paired), values.shape)
        return Weights(codes, scales, layer.bias if layer else np.zeros(len(rows), np.float32))

    holders = [n for n in graph.nodes if n in placement.stored or (n in placement.integer and as_layer(graph, n))]
    return {node.output: rounded(node) for node in holders}
