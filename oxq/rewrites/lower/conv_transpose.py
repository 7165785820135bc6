"""ConvTranspose, which has no integer kernel, as a Conv that computes every output phase, and a shuffle."""

from __future__ import annotations

import math

import numpy as np

from oxq.graph import Array, Builder, Graph, Node

_END = np.iinfo(np.int32).max


def conv_transpose_as_conv(graph: Graph, node: Node) -> bool:
    if node.op != "ConvTranspose" or not node.may_be_static or not graph.is_float(node.output):
        return False
    if not all(name in graph.constants for name in node.inputs[1:] if name):
        return False
    x = node.inputs[0]
    weights = graph.constants[node.inputs[1]]
    attrs = node.attrs
    kernel = np.array(weights.shape[2:])
    strides = np.array(attrs.get("strides", [1] * len(kernel)))
    if attrs.get("group", 1) != 1 or max(attrs.get("dilations", [1])) != 1 or graph.rank(x) != weights.ndim:
        return False
    sizes = [graph.size(x, axis + 2) for axis in range(len(kernel))]
    square = len(kernel) == 2 and strides[0] == strides[1]
    if (crops := _crops(node, kernel, strides, sizes)) is None or not (all(sizes[1:]) or square):
        return False

    # The Conv's padding makes whole strides of output, and a Slice trims the rest.
    taps = -(-kernel // strides)
    crops[1] += taps * strides - kernel
    skipped = np.minimum(crops // strides, taps - 1)
    pads = taps - 1 - skipped
    crops = crops - skipped * strides
    build = Builder(graph, node)
    bias = np.tile(graph.constants.get(node.input(2), np.zeros(weights.shape[1])), math.prod(strides))
    y = build.op("Conv", x, _phase_filters(weights, taps, strides), bias, pads=pads.ravel().tolist())
    if all(sizes[1:]):
        y = _shuffle(build, build.channels_last(y), strides.tolist(), weights.shape[1])
    else:
        y = build.channels_last(build.op("DepthToSpace", y, blocksize=int(strides[0])))
    if crops.any():
        y = build.op("Slice", y, crops[0], np.where(crops[1], -crops[1], _END), np.arange(len(kernel)) + 1)
    build.channels_first(y, out=node.output)
    return True


def _crops(node: Node, kernel: Array, strides: Array, sizes: list[int | None]) -> Array | None:
    """How much of the full result is cut from the start and the end of each axis."""
    extra = np.array(node.attrs.get("output_padding", [0] * len(kernel)))
    mode = node.attrs.get("auto_pad", "NOTSET")
    if "output_shape" in node.attrs:
        if not all(sizes):
            return None
        total = strides * (np.array(sizes) - 1) + extra + kernel - node.attrs["output_shape"][-len(kernel) :]
    elif mode.startswith("SAME"):
        total = extra + kernel - strides
    else:
        crops = np.array(node.attrs.get("pads", [0] * 2 * len(kernel))).reshape(2, -1)
        return np.stack([crops[0], crops[1] - extra])
    first = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return np.stack([first, total - first - extra]) if (total >= 0).all() else None


def _phase_filters(weights: Array, taps: Array, strides: Array) -> Array:
    """From `(inputs, outputs, *kernel)` to `(phases × outputs, inputs, *taps)`."""
    padded = np.pad(weights, [(0, 0), (0, 0), *((0, n) for n in taps * strides - weights.shape[2:])])
    split = padded.reshape(*weights.shape[:2], *np.stack([taps, strides], axis=1).ravel())
    tap_axes = tuple(range(2, split.ndim, 2))
    phase_axes = range(3, split.ndim, 2)
    return np.flip(split, tap_axes).transpose(*phase_axes, 1, 0, *tap_axes).reshape(-1, len(weights), *taps)


def _shuffle(build: Builder, y: str, strides: list[int], channels: int) -> str:
    """Interleave the phases, channels last: there the last axis is already in order, and the rest move in runs."""
    rank = len(strides)
    sizes = [(build.graph.size(y, axis + 1) or 0) * stride or -1 for axis, stride in enumerate(strides)]
    if rank > 1:
        y = build.op("Reshape", y, [0] * (rank + 1) + [*strides[:-1], strides[-1] * channels])
        pairs = [axis + offset for axis in range(1, rank + 1) for offset in (0, rank)]
        y = build.op("Transpose", y, perm=[0, *pairs])
    return build.op("Reshape", y, [0, *sizes, channels])
