"""The range that one tensor's grid should cover."""

from __future__ import annotations

import math

import numpy as np

from oxq.calibrate import Stats
from oxq.graph.grid import TOP_CODE
from oxq.sense.sensitivity import CLIPPED_AT, Sensitivity

# How much the harm of clipping counts as the probes found it, and as it would be were all values alike.
_PROBED, _ASSUMED = 0.6, 0.3
# With fewer independent values than this, the largest one seen says little about the largest to come.
_WELL_SEEN = 2500


def _independent_values(stats: Stats) -> float:
    """The values of one row rise and fall together, so they count by the square root of their number."""
    return max(math.sqrt(stats.rows * stats.values * len(stats.low)), 1)


def full_range(stats: Stats, window: tuple[float, float]) -> tuple[float, float]:
    """All that was seen, and more where so little was seen that the next sample will probably exceed it."""
    seen = _independent_values(stats)
    headroom = 1 if seen >= _WELL_SEEN else min(1 + 3 / math.sqrt(seen), 1.6)
    low, high = np.clip(np.array(stats.range) * headroom, *window)
    return min(float(low), stats.range[0]), max(float(high), stats.range[1])


def least_error_range(
    stats: Stats, window: tuple[float, float], sensitivity: Sensitivity | None
) -> tuple[float, float]:
    """The clipping that does the outputs the least harm, counting the finer steps that it buys."""
    low, high = full_range(stats, window)
    if _independent_values(stats) < _WELL_SEEN:
        return low, high
    values, counts = stats.distribution()
    lows, highs = min(low, 0) * CLIPPED_AT[::-1], max(high, 0) * CLIPPED_AT[::-1]
    clipped = np.stack([np.maximum(lows[:, None] - values, 0), np.maximum(values - highs[:, None], 0)]) ** 2 @ counts
    clipped /= counts.sum() * stats.active_share.mean()
    if sensitivity and sensitivity.clipping is not None and sensitivity.by_channel.any():
        clipped = _ASSUMED * clipped + _PROBED * sensitivity.clipping[:, ::-1] / sensitivity.by_channel.sum()
    steps = (highs[None, :] - lows[:, None]) / TOP_CODE
    # Few rows show too little of the tail, so what they show of it counts for more.
    caution = 1 + 32 / stats.rows
    errors = steps**2 / 12 + caution * (clipped[0][:, None] + clipped[1][None, :])
    best = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[best[0]]), float(highs[best[1]])


def percentile_range(stats: Stats, percentile: float) -> tuple[float, float]:
    """Up to that percentile, and as far down from the other end."""
    values, counts = stats.distribution()
    order = np.argsort(values)
    shares = np.cumsum(counts[order]) / max(counts.sum(), 1)
    # Idle channels, such as those added for speed, are no part of the tensor that the user means.
    tail = (1 - percentile / 100) * np.mean((stats.low != 0) | (stats.high != 0))
    places = np.searchsorted(shares, [tail, 1 - tail], side="right").clip(max=len(order) - 1)
    return (float(values[order[places[0]]]), float(values[order[places[1]]])) if percentile < 100 else stats.range
