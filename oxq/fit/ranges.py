"""The range that one tensor's grid should cover."""

from __future__ import annotations

import math

import numpy as np

from oxq.calibrate import Stats
from oxq.graph.grid import TOP_CODE
from oxq.noise import rounding_variance

# The shares of a tensor's range at which clipping is tried.
_CLIPPED_AT = np.arange(64, 4, -1) / 64
# With fewer independent values than this, the largest one seen says little about the largest to come.
_WELL_SEEN = 2500
# Clipped neighbours all err one way, so their errors add up faster than rounding's do.
_CLIPPING_WEIGHT = 10


def _independent_values(stats: Stats) -> float:
    return max(stats.independent_values * math.sqrt(len(stats.low)), 1)


def full_range(stats: Stats, window: tuple[float, float]) -> tuple[float, float]:
    """Cover all that was seen, and more where so little was seen that the next sample will probably exceed it."""
    seen = _independent_values(stats)
    headroom = 1 if seen >= _WELL_SEEN else min(1 + 3 / math.sqrt(seen), 1.6)
    low, high = np.clip(np.array(stats.range) * headroom, *window)
    return min(float(low), stats.range[0]), max(float(high), stats.range[1])


def least_error_range(stats: Stats, window: tuple[float, float]) -> tuple[float, float]:
    """Find the clipping with the least mean squared error, counting the finer steps that it buys."""
    low, high = full_range(stats, window)
    if _independent_values(stats) < _WELL_SEEN:
        return low, high
    values, counts = stats.distribution()
    lows = min(low, 0) * _CLIPPED_AT
    highs = max(high, 0) * _CLIPPED_AT
    clipped = np.stack([np.maximum(lows[:, None] - values, 0), np.maximum(values - highs[:, None], 0)]) ** 2 @ counts
    clipped /= counts.sum() * stats.active_share.mean()
    steps = (highs[None, :] - lows[:, None]) / TOP_CODE
    # Few rows show too little of the tail, so what they show of it counts for more.
    caution = _CLIPPING_WEIGHT * (1 + 32 / stats.rows)
    errors = rounding_variance(steps) + caution * (clipped[0][:, None] + clipped[1][None, :])
    best = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[best[0]]), float(highs[best[1]])


def percentile_range(stats: Stats, percentile: float) -> tuple[float, float]:
    """Cover the values up to that percentile, and as far down from the other end."""
    values, counts = stats.distribution()
    order = np.argsort(values)
    shares = np.cumsum(counts[order]) / max(counts.sum(), 1)
    # Idle channels, such as those added for speed, are no part of the tensor that the user means.
    tail = (1 - percentile / 100) * np.mean((stats.low != 0) | (stats.high != 0))
    places = np.searchsorted(shares, [tail, 1 - tail], side="right").clip(max=len(order) - 1)
    return (float(values[order[places[0]]]), float(values[order[places[1]]])) if percentile < 100 else stats.range
