"""Faster forms of a grouped Conv. onnxruntime's integer kernel runs one small product for each group."""

from __future__ import annotations

import math

import numpy as np

from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.layers import Layer, as_layer
from oxq.ops.cost import Work, is_grouped, nanoseconds, pixel_work, repeating_work
from oxq.ops.rates import USUAL_ERROR, WITH_VNNI, WITHOUT_VNNI


def repeat_channels(graph: Graph, node: Node) -> bool:
    """Run a Conv with a depth multiplier as a true depthwise one, on an input that has each channel that many times."""
    layer = as_layer(graph, node)
    if not layer or not is_grouped(layer) or layer.groups != layer.in_channels:
        return False
    rank = graph.rank(layer.x)
    depthwise = pixel_work(1, layer.out_channels, math.prod(layer.kernel), depthwise=True)
    repeated = repeating_work(layer.out_channels * math.prod(layer.strides))
    if not rank or _cost(depthwise) + _cost(repeated) > min(_merging_costs(layer).values()):
        return False

    # Copies of the whole tensor, interleaved by a Transpose, are far faster than a Gather or an Expand of single codes.
    build = Builder(graph, node)
    single = build.op("Unsqueeze", build.channels_last(layer.x), [0])
    copies = build.op("Tile", single, [layer.out_channels // layer.groups, *[1] * rank])
    interleaved = build.op("Transpose", copies, perm=[*range(1, rank + 1), 0])
    wide = build.op("Reshape", interleaved, [*[0] * (rank - 1), layer.out_channels])
    layer.rebuild(build, layer.weights, layer.bias, build.channels_first(wide), group=layer.out_channels)
    return True


def merge_groups(graph: Graph, node: Node) -> bool:
    """Join neighbouring groups into wider ones, or into one dense Conv, with zeros between their weights."""
    layer = as_layer(graph, node)
    if not layer or not is_grouped(layer):
        return False
    costs = _merging_costs(layer)
    # The zeros take room in the file, so of the forms that are about as fast, the one with the fewest is taken.
    count = min(count for count, cost in costs.items() if cost <= (1 + USUAL_ERROR) * min(costs.values()))
    if count == 1:
        return False
    layer.rebuild(Builder(graph, node), _block_diagonal(layer, count), layer.bias, group=layer.groups // count)
    return True


def _merging_costs(layer: Layer) -> dict[int, float]:
    """Give the nanoseconds of one output pixel, for each number of groups that can be joined into one."""
    inputs = layer.weights.shape[1]
    taps = math.prod(layer.kernel)
    counts = [count for count in range(1, layer.groups + 1) if layer.groups % count == 0]
    return {n: _cost(pixel_work(n * inputs, layer.out_channels, taps, groups=layer.groups // n)) for n in counts}


def _cost(work: Work) -> float:
    """Average over both kinds of CPU. The zeros cost twice as much without VNNI, and the groups the same."""
    return (nanoseconds(work, WITHOUT_VNNI) + nanoseconds(work, WITH_VNNI)) / 2


def _block_diagonal(layer: Layer, count: int) -> Array:
    outputs = np.arange(layer.out_channels)
    places = outputs // (layer.out_channels // layer.groups) % count
    weights = np.zeros((layer.out_channels, count, *layer.weights.shape[1:]), np.float32)
    weights[outputs, places] = layer.weights
    return weights.reshape(layer.out_channels, -1, *layer.kernel)
