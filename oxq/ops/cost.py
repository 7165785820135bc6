"""Rough nanoseconds for onnxruntime's integer kernels, fitted once to timings on AVX2.

They rank alternatives without timing anything, so the default output is the same on every machine.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np
import numpy.typing as npt

from oxq.graph import Array, Feed, Graph, Node
from oxq.graph.layers import as_layer
from oxq.graph.shapes import element_counts
from oxq.ops.table import op_of

#: Per element of an elementwise op, and per kernel before it does any work.
ELEMENT_COST, KERNEL_COST = 0.3, 1500
#: Depthwise Convs take their fast kernel at multiples of this, and dense ones work in tiles this wide.
TILE = 16
#: How many dB one percent of the model's time must buy.
_PRICE = 0.1
# An error of -35 dB is counted as always there, so that a model that is already this close spends little.
_GOOD_ENOUGH = 10**-3.5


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


def float_cost(graph: Graph, node: Node, sizes: Mapping[str, int]) -> float:
    """The same in float."""
    elements = sizes.get(node.output, 0)
    if layer := as_layer(graph, node):
        taps = np.count_nonzero(layer.weights) / layer.out_channels if node.style.packed else layer.weights[0].size
        return float(elements * (0.3 + (0.06 if layer.is_depthwise else 0.028) * taps))
    return 1.5 * node_cost(graph, node, sizes)


class Clock:
    """Times as percent of one call of the whole graph in integers."""

    def __init__(self, graph: Graph, call: Feed) -> None:
        self._graph, self.sizes = graph, element_counts(graph, call)
        self._percent = sum(node_cost(graph, node, self.sizes) + KERNEL_COST for node in graph.nodes) / 100

    def passes(self, tensors: Iterable[str]) -> float:
        """One more elementwise kernel over each tensor."""
        return sum(self.sizes.get(name, 0) * ELEMENT_COST + KERNEL_COST for name in tensors) / self._percent

    def share(self, nodes: Iterable[Node]) -> float:
        return sum(node_cost(self._graph, node, self.sizes) + KERNEL_COST for node in nodes) / self._percent

    def floating(self, node: Node) -> float:
        """What the node takes longer in float."""
        extra = float_cost(self._graph, node, self.sizes) - node_cost(self._graph, node, self.sizes)
        return max(extra, 0) / self._percent


def loss(harm: npt.ArrayLike, percent: npt.ArrayLike) -> Array:
    """Error and time on one scale, in dB. `harm` is error over signal."""
    return np.asarray(10 * np.log10(np.maximum(harm, 0) + _GOOD_ENOUGH) + np.multiply(_PRICE, percent))
