"""View neighbouring pixels as channels, so that a Conv with too few of them takes the fast kernel.

With channels last, which is how the integer kernels run, the view costs nothing.
"""

from __future__ import annotations

import math

import numpy as np

from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.layers import Layer, as_layer
from oxq.plan.cost import TILE, is_fast, pixel_cost

# The cost model is rough, so a rewrite must promise more than its error, and more than two Reshapes' overhead.
_LEAST_SAVING, _LEAST_NANOSECONDS = 0.1, 5000


def pack_pixels(graph: Graph, node: Node) -> bool:
    layer = as_layer(graph, node)
    if not layer or len(layer.kernel) != 2 or layer.pads is None or layer.dilations[1] != 1:
        return False
    width, out_width = graph.size(layer.x, 3), graph.size(node.output, 3)
    if not width or not out_width or not (layer.groups == 1 or (layer.is_depthwise and layer.groups < TILE)):
        return False
    now = pixel_cost(layer.weights.shape[1], layer.out_channels, math.prod(layer.kernel), depthwise=layer.groups > 1)
    costs = {
        run: pixel_cost(*shape, layer.kernel[0] * _reach(layer, run)[1]) / run
        for run in (2, 4)
        if is_fast(*(shape := (layer.in_channels * run * layer.strides[1], layer.out_channels * run)))
        and width % (run * layer.strides[1]) == out_width % run == 0
    }
    run = min(costs, key=costs.__getitem__, default=0)
    pixels = out_width * (graph.size(node.output, 2) or out_width)
    if not run or costs[run] > (1 - _LEAST_SAVING) * now or (now - costs[run]) * pixels < _LEAST_NANOSECONDS:
        return False
    before, taps = _reach(layer, run)
    packs = width // (run * layer.strides[1])
    if (after := out_width // run + taps - 1 - before - packs) < 0:
        return False

    build = Builder(graph, node)
    packed = build.op("Reshape", build.channels_last(layer.x), [0, 0, packs, layer.in_channels * width // packs])
    settings = {"strides": [layer.strides[0], 1], "pads": [layer.pads[0], before, layer.pads[2], after], "group": 1}
    y = layer.rebuild(build, _filters(layer, run), np.tile(layer.bias, run), build.channels_first(packed), "", **settings)
    build.channels_first(build.op("Reshape", build.channels_last(y), [0, 0, out_width, layer.out_channels]), node.output)
    return True


def _reach(layer: Layer, run: int) -> tuple[int, int]:
    """For `run` outputs at once: how many input packs they read to the left of their own, and how many in all."""
    stride, pad = layer.strides[1], layer.pads_at((0, 0))[1]
    before = math.ceil(pad / (run * stride))
    return before, before + ((run - 1) * stride + layer.kernel[1] - 1 - pad) // (run * stride) + 1


def _filters(layer: Layer, run: int) -> Array:
    stride, (before, taps) = layer.strides[1], _reach(layer, run)
    pack = run * stride
    dense = layer.weights * np.eye(layer.groups, dtype=np.float32)[:, :, None, None] if layer.groups > 1 else layer.weights
    wide = np.zeros((run, *dense.shape[:3], taps * pack), np.float32)
    for output in range(run):
        start = before * pack + output * stride - layer.pads_at((0, 0))[1]
        wide[output, ..., start : start + layer.kernel[1]] = dense
    by_pack = wide.reshape(run * len(dense), layer.in_channels, layer.kernel[0], taps, pack)
    return by_pack.transpose(0, 4, 1, 2, 3).reshape(len(by_pack), -1, layer.kernel[0], taps)
