"""Round a matrix with a scale for each block of each row. In 4 bits, each block also has a zero point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph import Array
from oxq.graph.grid import LEAST_SCALE

# With 16 codes, it pays to clip a block's extremes a little.
_CLIPPED_AT = (1.0, 0.94, 0.88, 0.82)


@dataclass(frozen=True)
class BlockGrids:
    """Both arrays are `(rows, blocks)`. Codes are counted from the zero point."""

    scales: Array
    zero_points: Array | None
    block_size: int

    def by_weight(self) -> tuple[Array, Array | np.int8, Array | np.int8]:
        """Give each weight's step, and its lowest and highest code."""
        steps = self.scales.repeat(self.block_size, axis=1)
        if self.zero_points is None:
            return steps, np.int8(-127), np.int8(127)
        lowest = -self.zero_points.astype(np.int8).repeat(self.block_size, axis=1)
        return steps, lowest, lowest + 15

    def nearest(self, rows: Array) -> Array:
        steps, lowest, highest = self.by_weight()
        return np.asarray(np.clip(np.rint(rows / steps), lowest, highest), np.int8)


def block_steps(rows: Array, bits: int, block_size: int) -> Array:
    """Give the steps that clip nothing."""
    low, high = _ranges(rows, block_size)
    return np.asarray(
        np.maximum(np.maximum(high, -low) / 127 if bits == 8 else (high - low) / 15, LEAST_SCALE), np.float32
    )


def block_grids(rows: Array, bits: int, block_size: int, power: Array | None = None) -> BlockGrids:
    """`power` is that of each column's input, which says how much its errors count."""
    steps, blocks = block_steps(rows, bits, block_size), rows.reshape(len(rows), -1, block_size)
    if bits == 8:
        return BlockGrids(steps, None, block_size)
    scales = np.multiply.outer(np.array(_CLIPPED_AT, np.float32), steps)
    zero_points = np.rint(-_ranges(rows, block_size)[0] / steps).astype(np.uint8)
    errors = []
    for each in scales:
        rounded = BlockGrids(each, zero_points, block_size).nearest(rows).reshape(blocks.shape) * each[..., None]
        errors.append(
            (np.square(blocks - rounded) * (1 if power is None else power.reshape(-1, block_size))).sum(axis=2)
        )
    return BlockGrids(np.take_along_axis(scales, np.argmin(errors, axis=0)[None], 0)[0], zero_points, block_size)


def _ranges(rows: Array, block_size: int) -> tuple[Array, Array]:
    # numpy reduces a short last axis slowly.
    blocks = np.ascontiguousarray(rows.reshape(-1, block_size).T).reshape(block_size, len(rows), -1)
    return blocks.min(axis=0, initial=0), blocks.max(axis=0, initial=0)
