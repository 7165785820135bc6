"""The range that one tensor's grid should cover."""

from __future__ import annotations

import numpy as np

from oxq.calibrate import Stats
from oxq.graph.grid import TOP_CODE
from oxq.knobs import K

_FRACTIONS = np.geomspace(1, 0.05, 60)


def full_range(stats: Stats, window: tuple[float, float]) -> tuple[float, float]:
    """All that was seen, and more where so little was seen that the next sample will probably exceed it."""
    headroom = 1 + K("head", 0.5) / stats.rows if stats.rows < 32 else 1
    low, high = np.clip(np.array(stats.range) * headroom, *window)
    return min(float(low), stats.range[0]), max(float(high), stats.range[1])


def least_error_range(stats: Stats, window: tuple[float, float]) -> tuple[float, float]:
    """The clipping that costs least, counting the finer steps that it buys."""
    low, high = full_range(stats, window)
    if stats.rows < K("minrows", 8):
        return low, high
    values, counts = stats.distribution()
    lows, highs = min(low, 0) * _FRACTIONS, max(high, 0) * _FRACTIONS
    below = np.maximum(lows[:, None] - values, 0) ** 2 @ counts
    above = np.maximum(values - highs[:, None], 0) ** 2 @ counts
    rounded = counts.sum() * stats.active_share.mean()
    steps = (highs[None, :] - lows[:, None]) / TOP_CODE
    errors = rounded * steps**2 / 12 + K("clipw", 1) * (below[:, None] + above[None, :])
    best = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[best[0]]), float(highs[best[1]])
