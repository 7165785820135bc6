"""Round each row of a layer's input on a scale of its own, which is found at run time and clips nothing."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array
from oxq.graph.grid import TOP_CODE

#: onnxruntime's kernels take one zero point for all rows. This one suits values that swing both ways.
CENTRE = 128
# The lower ones suit what comes out of a Relu or a GELU.
_ZERO_POINTS = (CENTRE, 64, 32, 16)
# No row counts as more than this many times as loud as the median one.
_LOUDEST = 4


def row_step(rows: Array, zero_point: int) -> float:
    """Give the usual step of such rows: that of the finest grid which holds both extremes of each."""
    above = rows.max(axis=1, initial=0) / (TOP_CODE - zero_point)
    below = -rows.min(axis=1, initial=0) / zero_point
    return float(_usual(np.maximum(above, below)[:, None], rows)[0])


def group_step(rows: Array, group_size: int) -> Array:
    """Give the usual step of each channel, where each group of a row has a symmetric grid of its own."""
    peaks = np.abs(rows).reshape(len(rows), rows.shape[1] // group_size, group_size).max(axis=2)
    return _usual(peaks / (TOP_CODE - CENTRE), rows).repeat(group_size)


def best_zero_point(rows: Array) -> int:
    return min(_ZERO_POINTS, key=lambda zero_point: row_step(rows, zero_point))


def damping(loudness: Array) -> Array:
    """Give the factor that brings each loud row down. A language model's first token can be a thousand times louder."""
    usual = np.median(loudness[loudness > 0].ravel().tolist() or [1])
    return np.asarray(np.minimum(_LOUDEST * usual / (loudness + 1e-30), 1), np.float32)


def _usual(steps: Array, rows: Array) -> Array:
    """Take the root of the mean square of each column of steps, with the loud rows damped."""
    damped = steps.astype(np.float64) * damping(np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True))
    return np.asarray(np.sqrt(np.square(damped).sum(axis=0) / max(len(rows), 1)))
