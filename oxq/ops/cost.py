"""Rough nanoseconds for onnxruntime's integer kernels, fitted once to timings on AVX2.

They rank alternatives without timing anything, so the default output is the same on every machine.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from oxq.graph import Graph, Node
from oxq.graph.layers import as_layer
from oxq.ops.table import op_of

#: Per element of an elementwise op, and per kernel before it does any work.
ELEMENT_COST, KERNEL_COST = 0.3, 1500
#: Depthwise Convs take their fast kernel at multiples of this, and dense ones work in tiles this wide.
TILE = 16


def is_fast(inputs: int, outputs: int) -> bool:
    """Whether a dense Conv takes the kernel that needs no im2col."""
    return inputs % 4 == 0 and outputs % 8 == 0 and outputs >= TILE


def pixel_cost(inputs: int, outputs: int, taps: int, *, depthwise: bool = False) -> float:
    """One output pixel of a Conv. `inputs` counts the channels that each output reads."""
    if depthwise:
        if outputs % TILE == 0:
            return outputs * (0.2 + 0.045 * taps) + 0.9 * taps
        return outputs * (0.28 + 0.063 * taps) + 1.6 * taps
    lanes = math.ceil(outputs / TILE) * TILE
    if is_fast(inputs, outputs):
        return lanes * (0.18 + 0.0117 * inputs * taps) + 1.3 * (taps > 1) * taps
    return lanes * (0.4 + 0.0125 * inputs * taps) + (21 if taps > 1 else 3)


def node_cost(graph: Graph, node: Node, sizes: Mapping[str, int]) -> float:
    """One call of a node, given each tensor's element count."""
    elements = sizes.get(node.output, 0)
    if layer := as_layer(graph, node):
        shape = layer.weights.shape[1], layer.out_channels, math.prod(layer.kernel)
        return elements / layer.out_channels * pixel_cost(*shape, depthwise=layer.is_depthwise)
    return op_of(node).cost * elements * ELEMENT_COST
