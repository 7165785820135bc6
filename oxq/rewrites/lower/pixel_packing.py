"""Regroup a row's values, so that a Conv with too few channels takes the fast kernel.

With channels last, which is how the integer kernels run, a row is one run of `width × channels` values, and cutting
it into other "pixels" costs nothing. The Conv then computes a few neighbouring outputs at once, as channels.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.layers import Layer, as_layer
from oxq.graph.ways import FLOAT_RESULT
from oxq.ops.cost import TILE, is_fast, pixel_cost

# The cost model is rough, so a rewrite must promise more than its error, and more than two Reshapes' overhead.
_LEAST_SAVING = 0.08
_LEAST_NANOSECONDS = 5000


@dataclass(frozen=True)
class _Packing:
    #: Outputs computed at once, and values in each new input pixel.
    run: int
    pack: int
    #: The new Conv's geometry along the row.
    stride: int
    taps: int
    pads: tuple[int, int]


def pack_pixels(graph: Graph, node: Node) -> bool:
    layer = None if node.constraint.ways[0] is FLOAT_RESULT else as_layer(graph, node)
    if not layer or not (costs := packing_costs(graph, layer)):
        return False
    best = min(costs, key=costs.__getitem__)
    pads = layer.pads or []
    width = graph.size(layer.x, 3) or 0
    out_width = graph.size(node.output, 3) or 0
    now = pixel_cost(layer.weights.shape[1], layer.out_channels, math.prod(layer.kernel), depthwise=layer.groups > 1)
    pixels = out_width * (graph.size(node.output, 2) or out_width)
    if now - costs[best] < max(_LEAST_SAVING * now, _LEAST_NANOSECONDS / pixels):
        return False

    build = Builder(graph, node)
    row = [width * layer.in_channels // best.pack, best.pack]
    packed = build.channels_first(build.op("Reshape", build.channels_last(layer.x), [0, 0, *row]))
    geometry = {"strides": [layer.strides[0], best.stride], "pads": [pads[0], best.pads[0], pads[2], best.pads[1]]}
    y = layer.rebuild(
        build, _filters(layer, pads[1], best), np.tile(layer.bias, best.run), packed, "", group=1, **geometry
    )
    unpacked = build.op("Reshape", build.channels_last(y), [0, 0, out_width, layer.out_channels])
    build.channels_first(unpacked, node.output)
    return True


def packing_costs(graph: Graph, layer: Layer) -> dict[_Packing, float]:
    """List each way to pack the layer's pixels, with the nanoseconds that one output pixel would then take."""
    if len(layer.kernel) != 2 or (pads := layer.pads) is None or layer.dilations[1] != 1:
        return {}
    width = graph.size(layer.x, 3)
    out_width = graph.size(layer.node.output, 3)
    if not width or not out_width or not (layer.groups == 1 or (layer.is_depthwise and layer.groups < TILE)):
        return {}
    packings = [
        packing
        for run in (2, 4)
        for pack in range(4, run * layer.strides[1] * min(layer.in_channels, TILE) + 1, 4)
        if (packing := _packing(layer, pads[1], width, out_width, run, pack))
    ]
    return {p: pixel_cost(p.pack, p.run * layer.out_channels, layer.kernel[0] * p.taps) / p.run for p in packings}


def _packing(layer: Layer, left_pad: int, width: int, out_width: int, run: int, pack: int) -> _Packing | None:
    channels = layer.in_channels
    stride = layer.strides[1]
    if (
        not is_fast(pack, run * layer.out_channels)
        or run * stride * channels % pack
        or width * channels % pack
        or out_width % run
    ):
        return None
    before = math.ceil(left_pad * channels / pack)
    taps = before + math.ceil(((run - 1) * stride + layer.kernel[1] - left_pad) * channels / pack)
    new_stride = run * stride * channels // pack
    after = (out_width // run - 1) * new_stride + taps - before - width * channels // pack
    return (
        _Packing(run, pack, new_stride, taps, (before, max(after, 0)))
        if after > -new_stride and taps > before
        else None
    )


def _filters(layer: Layer, left_pad: int, packing: _Packing) -> Array:
    channels = layer.in_channels
    (height, kernel) = layer.kernel
    dense = layer.weights * np.eye(channels, dtype=np.float32)[:, :, None, None] if layer.groups > 1 else layer.weights
    rows = np.zeros((packing.run, layer.out_channels, height, packing.taps * packing.pack), np.float32)
    for output in range(packing.run):
        start = packing.pads[0] * packing.pack + (output * layer.strides[1] - left_pad) * channels
        rows[output, :, :, start : start + kernel * channels] = np.moveaxis(dense, 1, -1).reshape(
            len(dense), height, -1
        )
    return np.moveaxis(rows.reshape(-1, height, packing.taps, packing.pack), -1, 1)
