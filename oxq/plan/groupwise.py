"""Round a matrix with a scale for each group of each row. In 4 bits, each group also has a zero point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph import Array
from oxq.graph.grid import LEAST_SCALE

# With 16 codes, it pays to clip a group's extremes a little.
_CLIPPED_AT = (1.0, 0.94, 0.88, 0.82)


@dataclass(frozen=True)
class GroupGrids:
    """Both arrays are `(rows, groups)`. Codes are counted from the zero point."""

    scales: Array
    zero_points: Array | None
    group_size: int

    def by_weight(self) -> tuple[Array, Array | np.int8, Array | np.int8]:
        """Give each weight's step, and its lowest and highest code."""
        steps = self.scales.repeat(self.group_size, axis=1)
        if self.zero_points is None:
            return steps, np.int8(-127), np.int8(127)
        lowest = -self.zero_points.astype(np.int8).repeat(self.group_size, axis=1)
        return steps, lowest, lowest + 15

    def nearest(self, rows: Array) -> Array:
        steps, lowest, highest = self.by_weight()
        return np.asarray(np.clip(np.rint(rows / steps), lowest, highest), np.int8)


def group_steps(rows: Array, bits: int, group_size: int) -> Array:
    """Give the steps that clip nothing."""
    low, high = _ranges(rows, group_size)
    return np.asarray(
        np.maximum(np.maximum(high, -low) / 127 if bits == 8 else (high - low) / 15, LEAST_SCALE), np.float32
    )


def group_grids(rows: Array, bits: int, group_size: int, power: Array | None = None) -> GroupGrids:
    """`power` is that of each column's input, which says how much its errors count."""
    steps = group_steps(rows, bits, group_size)
    groups = rows.reshape(len(rows), -1, group_size)
    if bits == 8:
        return GroupGrids(steps, None, group_size)
    scales = np.multiply.outer(np.array(_CLIPPED_AT, np.float32), steps)
    zero_points = np.rint(-_ranges(rows, group_size)[0] / steps).astype(np.uint8)
    errors = []
    for each in scales:
        rounded = GroupGrids(each, zero_points, group_size).nearest(rows).reshape(groups.shape) * each[..., None]
        errors.append(
            (np.square(groups - rounded) * (1 if power is None else power.reshape(-1, group_size))).sum(axis=2)
        )
    return GroupGrids(np.take_along_axis(scales, np.argmin(errors, axis=0)[None], 0)[0], zero_points, group_size)


def _ranges(rows: Array, group_size: int) -> tuple[Array, Array]:
    # numpy reduces a short last axis slowly.
    groups = np.ascontiguousarray(rows.reshape(-1, group_size).T).reshape(group_size, len(rows), -1)
    return groups.min(axis=0, initial=0), groups.max(axis=0, initial=0)
