"""Where the anchors of a raw detector head lie: one in each cell of a grid, with a grid for each stride."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from oxq.graph import Array

_STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)
_ANCHORS_A_CELL = (1, 2)
# Anchors with no known place are put this many strides apart, so that no two of their boxes overlap.
_FAR_APART = 1000


def anchor_points(counts: Sequence[int], height: int, width: int) -> Array | None:
    """Return the x, y and stride of each anchor, in pixels, or None if no grids over the picture have these counts.

    `counts` has the anchors of each output. An output may hold several levels, the finest first.
    """
    for per_cell in _ANCHORS_A_CELL:
        found = [next(_strides_with(count / per_cell, height, width), []) for count in counts]
        if all(found):
            grids = [_grid(stride, height, width) for strides in found for stride in strides]
            return np.concatenate(grids).repeat(per_cell, axis=0)
    return None


def lone_points(count: int) -> Array:
    """Return points for anchors whose grid is not known. A box can then match only that of the same anchor."""
    return np.stack([_FAR_APART * np.arange(count), np.zeros(count), np.ones(count)], axis=1)


def _strides_with(cells: float, height: int, width: int) -> Iterator[Sequence[int]]:
    """Yield each run of strides whose grids have this many cells together."""
    sizes = [math.ceil(height / stride) * math.ceil(width / stride) for stride in _STRIDES]
    for first in range(len(sizes)):
        for stop in range(first + 1, len(sizes) + 1):
            if sum(sizes[first:stop]) == cells:
                yield _STRIDES[first:stop]


def _grid(stride: int, height: int, width: int) -> Array:
    rows, columns = np.indices((math.ceil(height / stride), math.ceil(width / stride))).reshape(2, -1)
    return stride * np.stack([columns + 0.5, rows + 0.5, np.ones(len(rows))], axis=1)
