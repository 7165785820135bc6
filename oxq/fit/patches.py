"""The inputs that a layer's rows multiply, at a sample of its output positions."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array
from oxq.graph.layers import Layer


class Patches:
    """Chooses positions for inputs of one shape, so that the float and the quantized input give matching rows."""

    def __init__(self, layer: Layer, shape: tuple[int, ...], most: int, rng: np.random.Generator) -> None:
        self.layer = layer
        sizes = np.array(shape[2:], int)
        kernel, strides, dilations = (np.array(v, int) for v in (layer.kernel, layer.strides, layer.dilations))
        pads = np.array(layer.pads_at(shape[2:]), int).reshape(2, -1)
        grid = (shape[0], *((sizes + pads.sum(axis=0) - (kernel - 1) * dilations - 1) // strides + 1))
        total = int(np.prod(grid))
        chosen = np.arange(total) if total <= most else np.sort(rng.choice(total, most, replace=False))
        self.row, *positions = np.unravel_index(chosen, grid)
        taps = np.indices(layer.kernel).reshape(len(kernel), int(np.prod(kernel)))
        self.pixel = np.zeros((len(chosen), taps.shape[1]), int)
        self.inside = np.ones(self.pixel.shape, bool)
        for axis, position in enumerate(positions):
            place = position[:, None] * strides[axis] - pads[0, axis] + taps[axis] * dilations[axis]
            self.inside &= (place >= 0) & (place < sizes[axis])
            self.pixel = self.pixel * sizes[axis] + np.clip(place, 0, sizes[axis] - 1)

    def of(self, x: Array, padding: float) -> Array:
        """`(groups, positions, row length)`, each row in the order of `to_rows`."""
        groups = self.layer.groups
        (positions, taps) = self.pixel.shape
        pixels = x.reshape(*x.shape[:2], int(np.prod(x.shape[2:]))).transpose(0, 2, 1)
        if self.pixel.size > pixels.shape[0] * pixels.shape[1] // 2:
            pixels = np.ascontiguousarray(pixels)
        picked = pixels[self.row[:, None], self.pixel]
        picked[~self.inside] = padding
        grouped = picked.reshape(positions, taps, groups, x.shape[1] // groups).transpose(2, 0, 1, 3)
        return np.asarray(grouped.reshape(groups, positions, taps * x.shape[1] // groups))
