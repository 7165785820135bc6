"""Regroup a row's values, so that a Conv with too few channels takes the fast kernel.

With channels last, which is how the integer kernels run, a row is one run of `width × channels` values, and cutting
it into other "pixels" costs nothing. The Conv then computes a few neighbouring outputs at once, as channels.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.layers import Layer, as_layer
from oxq.graph.style import Packed
from oxq.ops import final_readers, source_of
from oxq.ops.cost import TILE, is_fast, pixel_cost

# The cost model is rough, so a rewrite must promise more than its error, and more than two Reshapes' overhead.
_LEAST_SAVING, _LEAST_NANOSECONDS = 0.08, 5000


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
    layer = as_layer(graph, node)
    if not layer or len(layer.kernel) != 2 or (pads := layer.pads) is None or layer.dilations[1] != 1:
        return False
    width, out_width = graph.size(layer.x, 3), graph.size(node.output, 3)
    if not width or not out_width or not (layer.groups == 1 or (layer.is_depthwise and layer.groups < TILE)):
        return False
    packings = [
        packing
        for run in (2, 4)
        for pack in range(4, run * layer.strides[1] * min(layer.in_channels, TILE) + 1, 4)
        if (packing := _packing(layer, pads[1], width, out_width, run, pack))
    ]
    costs = {p: pixel_cost(p.pack, p.run * layer.out_channels, layer.kernel[0] * p.taps) / p.run for p in packings}
    now = pixel_cost(layer.weights.shape[1], layer.out_channels, math.prod(layer.kernel), depthwise=layer.groups > 1)
    best = min(packings, key=costs.__getitem__, default=None)
    pixels = out_width * (graph.size(node.output, 2) or out_width)
    if not best or now - costs[best] < max(_LEAST_SAVING * now, _LEAST_NANOSECONDS / pixels):
        return False

    build = Builder(graph, node)
    row = [width * layer.in_channels // best.pack, best.pack]
    packed = build.channels_first(build.op("Reshape", build.channels_last(layer.x), [0, 0, *row]))
    geometry = {"strides": [layer.strides[0], best.stride], "pads": [pads[0], best.pads[0], pads[2], best.pads[1]]}
    start, shape = best.pads[0] * best.pack - pads[1] * layer.in_channels, (layer.out_channels, layer.in_channels)
    build.style = replace(node.style, packed=Packed(node.attrs, (*shape, *layer.kernel), start))
    y = layer.rebuild(
        build, _filters(layer, pads[1], best), np.tile(layer.bias, best.run), packed, "", group=1, **geometry
    )
    build.style = node.style
    unpacked = build.op("Reshape", build.channels_last(y), [0, 0, out_width, layer.out_channels])
    build.channels_first(unpacked, node.output)
    return True


def unpack_pixels(graph: Graph, node: Node) -> bool:
    """For a Conv that is to be float after all, where regrouping only adds work. It may have got gains since."""
    if not (packed := node.style.packed) or not node.held or not (layer := as_layer(graph, node)):
        return False
    (outputs, channels, height, kernel), groups = packed.shape, packed.attrs.get("group", 1)
    if not _lies_between_pixels(graph, layer, channels, outputs):
        return False
    rows = np.moveaxis(layer.weights[:outputs], 1, -1).reshape(outputs, height, -1)
    weights = rows[:, :, packed.start : packed.start + kernel * channels].reshape(outputs, height, kernel, channels)
    weights = np.moveaxis(weights, -1, 1).sum(axis=1, keepdims=True) if groups > 1 else np.moveaxis(weights, -1, 1)
    build = Builder(graph, node)
    build.style = replace(node.style, packed=None)
    width = (graph.size(layer.x, 3) or 0) * layer.in_channels // channels
    x = build.channels_first(build.op("Reshape", build.channels_last(layer.x), [0, 0, width, channels]))
    y = build.op("Conv", x, np.ascontiguousarray(weights), layer.bias[:outputs].copy(), **packed.attrs)
    row = [graph.size(node.output, 3) or 0, layer.out_channels]
    build.channels_first(build.op("Reshape", build.channels_last(y), [0, 0, *row]), node.output)
    return True


def _lies_between_pixels(graph: Graph, layer: Layer, channels: int, outputs: int) -> bool:
    """Where a regrouped tensor is used as it is, its gains may differ from pixel to pixel, and no plain Conv fits."""
    before = graph.producer(source_of(graph, layer.x, ("Transpose",)), "Reshape")
    after = final_readers(graph, layer.node.output, ("Transpose",))
    if layer.in_channels != channels and not (before and graph.size(before.inputs[0], -1) == channels):
        return False
    return all(node.op == "Reshape" and graph.size(node.output, -1) == outputs for node in after)


def _packing(layer: Layer, left_pad: int, width: int, out_width: int, run: int, pack: int) -> _Packing | None:
    channels, stride = layer.in_channels, layer.strides[1]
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
    channels, (height, kernel) = layer.in_channels, layer.kernel
    dense = layer.weights * np.eye(channels, dtype=np.float32)[:, :, None, None] if layer.groups > 1 else layer.weights
    rows = np.zeros((packing.run, layer.out_channels, height, packing.taps * packing.pack), np.float32)
    for output in range(packing.run):
        start = packing.pads[0] * packing.pack + (output * layer.strides[1] - left_pad) * channels
        rows[output, :, :, start : start + kernel * channels] = np.moveaxis(dense, 1, -1).reshape(
            len(dense), height, -1
        )
    return np.moveaxis(rows.reshape(-1, height, packing.taps, packing.pack), -1, 1)
