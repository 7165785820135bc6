"""Count the work of a node in the loops that these kernels share. `benchmarks/blocks.py` fits the rates."""

from __future__ import annotations

import math

from oxq.graph import Kernel, Node, Way
from oxq.graph.layers import Layer, as_layer
from oxq.graph.ways import BY_STRIP
from oxq.ops.cost import TILE, CostModel, Work, round_up

# A step of a product takes so many codes.
_STEP = 4
_PASSES = {"Sigmoid": "block curve", "Gelu": "block curve", "LayerNormalization": "block norm"}


def work_in_loops(costs: CostModel, kernel: Kernel, node: Node, way: Way) -> Work:
    """The other nodes, such as a skip or a clamp, cost too little to be told apart from their layers."""
    if layer := as_layer(costs.graph, node):
        return _work_of_layer(costs, layer, way)
    return {_PASSES[node.op]: costs.elements(node.output)} if node.op in _PASSES else {}


def _work_of_layer(costs: CostModel, layer: Layer, way: Way) -> Work:
    pixels = costs.elements(layer.node.output) / layer.out_channels
    outputs = pixels * round_up(layer.out_channels, TILE)
    taps = math.prod(layer.kernel)
    if layer.is_depthwise:
        return {"block depthwise product": outputs * taps}
    if not way.multiplies_in_integers:
        return {
            "block weight": 4 * layer.weights.size,
            "block float output": outputs,
            "block float product": outputs * taps * _channels_read(layer),
        }
    if way is BY_STRIP:
        pieces = layer.kernel[0] if layer.groups == 1 else taps
        length = pieces * round_up(taps // pieces * _channels_read(layer), _STEP)
        rounding = {"block strip": costs.elements(layer.x) * layer.kernel[0] / layer.strides[0]}
    else:
        length = taps * layer.in_channels
        rounding = {"block pixel": pixels * taps, "block rounding": pixels * length}
    return {**rounding, "block weight": layer.weights.size, "block output": outputs, "block product": outputs * length}


def _channels_read(layer: Layer) -> int:
    """Count the channels that a vector of outputs reads: those of every group that it has a part of."""
    in_group = layer.out_channels // layer.groups
    is_aligned = in_group % TILE == 0 or TILE % in_group == 0
    groups = math.ceil(TILE / in_group) + (not is_aligned)
    return min(groups, layer.groups) * int(layer.weights.shape[1])
