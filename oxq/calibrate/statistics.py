"""What is known about one tensor's values. Those of two sets of samples merge into those of their union."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from oxq.calibrate.tails import Tails
from oxq.graph import Array
from oxq.plan.windows import Window

# Beyond this, a value is a mask's "minus infinity" and no more a measurement than NaN is.
_LARGEST_VALUE = 1e17
# One whole row is kept for this many sampled values.
_VALUES_PER_ROW = 2048


@dataclass(frozen=True)
class Detail:
    """What the accuracy steps need beyond ranges. All but the runners-up come from a sample of the values."""

    tails: Tails
    #: Per channel: the extremes with the most extreme row of the batches left out.
    next_low: Array
    next_high: Array
    #: Per channel: how many values, how many of them rounding can move, their sum, and their sum of squares.
    moments: Array
    #: A few whole rows, if each has one value for each channel, as a dense layer's input does.
    rows: Array


@dataclass(frozen=True)
class Stats:
    #: Per channel, within the tensor's window. A channel with no finite value has `low > high`.
    low: Array
    high: Array
    #: How many values each channel has shown, and in how many rows of a batch.
    values: int
    rows: int
    #: Some value was NaN, infinite or nearly so.
    wild: bool
    detail: Detail | None

    @staticmethod
    def of(tensor: Array, axis: int | None, window: Window, sampled: int) -> Stats:
        """`sampled` is about how many values to take for the detail. With none, there is no detail."""
        if any(bound.ndim for bound in window):
            tensor = np.maximum(tensor, window[0].astype(np.float32))
            tensor = np.minimum(tensor, window[1].astype(np.float32), out=tensor) if window[1].ndim else tensor
        bounds = float(window[0].min()), float(window[1].max())
        table = _by_row_and_channel(tensor, axis)
        lows, highs = (e.clip(*bounds) for e in _extremes(table))
        wild = bool(table.size) and not -_LARGEST_VALUE < lows.min() <= highs.max() < _LARGEST_VALUE
        if wild or not table.size:
            table = np.clip(table, *bounds)
            tame = np.abs(table) < _LARGEST_VALUE
            lows = table.min(2, where=tame, initial=np.inf)
            highs = table.max(2, where=tame, initial=-np.inf)
            table = np.where(tame, table, 0)
        low = lows.min(0, initial=np.inf)
        high = highs.max(0, initial=-np.inf)
        detail = _detail(table, lows, highs, bounds, window, sampled) if sampled else None
        return Stats(low, high, table.shape[0] * table.shape[2], len(table), wild, detail)

    def __or__(self, other: Stats) -> Stats:
        detail = None
        if (a := self.detail) and (b := other.detail):
            detail = Detail(
                a.tails | b.tails,
                np.minimum(np.maximum(self.low, other.low), np.minimum(a.next_low, b.next_low)),
                np.maximum(np.minimum(self.high, other.high), np.maximum(a.next_high, b.next_high)),
                a.moments + b.moments,
                np.concatenate([a.rows, b.rows]),
            )
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        return Stats(low, high, self.values + other.values, self.rows + other.rows, self.wild or other.wild, detail)

    @property
    def channel_ranges(self) -> tuple[Array, Array]:
        seen = self.low <= self.high
        return np.where(seen, self.low, 0).astype(np.float64), np.where(seen, self.high, 0).astype(np.float64)

    @property
    def range(self) -> tuple[float, float]:
        low = float(self.low.min())
        high = float(self.high.max())
        return (low, high) if low <= high else (0.0, 0.0)

    @property
    def independent_values(self) -> float:
        """Of one channel. Those of a row rise and fall together, so they count by the root of their number."""
        return math.sqrt(self.rows * self.values)

    @property
    def _detail(self) -> Detail:
        assert self.detail is not None, "these statistics were gathered without detail"
        return self.detail

    @property
    def runners_up(self) -> tuple[Array, Array]:
        """Each channel's range without its most extreme row. After a single row, half its range is assumed."""
        next_low = self._detail.next_low
        next_high = self._detail.next_high
        low, high = self.channel_ranges
        return np.where(np.isfinite(next_low), next_low, low / 2), np.where(np.isfinite(next_high), next_high, high / 2)

    @property
    def active_share(self) -> Array:
        count, active = self._detail.moments[:2]
        return np.asarray((active + 1) / (count + 1))

    @property
    def variance(self) -> Array:
        count, _, total, squares = self._detail.moments
        return np.asarray(np.maximum(squares - total**2 / np.maximum(count, 1), 0) / np.maximum(count, 1))

    @property
    def power(self) -> Array:
        count, _, _, squares = self._detail.moments
        return np.asarray(squares / np.maximum(count, 1))

    @property
    def sample_rows(self) -> Array:
        return self._detail.rows

    def distribution(self) -> tuple[Array, Array]:
        """Typical values, and how often each was met."""
        tails = self._detail.tails
        return np.clip(tails.values, *self.range), tails.counts


Statistics = Mapping[str, Stats]


def _by_row_and_channel(tensor: Array, axis: int | None) -> Array:
    """`(rows, channels, values)`"""
    if axis is None:
        tensor = np.expand_dims(np.atleast_1d(tensor), 1)
        axis = 1
    moved = tensor if axis == 1 else np.moveaxis(tensor, axis, 1) if axis else np.expand_dims(tensor, 0)
    return moved.reshape(*moved.shape[:2], math.prod(moved.shape[2:]))


def _extremes(table: Array) -> tuple[Array, Array]:
    rows, channels, values = table.shape
    # With channels last, numpy would reduce in runs as short as a pixel. Taking many pixels as one is far faster.
    if table.size and table.strides[1] < table.strides[2] and (run := math.gcd(values, 64)) > 1:
        wide = table.transpose(0, 2, 1).reshape(rows, -1, run * channels)
        return wide.min(1).reshape(rows, run, -1).min(1), wide.max(1).reshape(rows, run, -1).max(1)
    return table.min(2, initial=np.inf), table.max(2, initial=-np.inf)


def _sample(table: Array, most: int, bounds: tuple[float, float]) -> Array:
    """A stride that shares no factor with the length meets every column of a picture."""
    stride = max(1, min(table.size // most, table.shape[2] // 8))
    while math.gcd(stride, table.shape[2] or 1) != 1:
        stride += 1
    return np.asarray(table[:, :, ::stride].clip(*bounds))


def _detail(
    table: Array, lows: Array, highs: Array, bounds: tuple[float, float], window: Window, sampled: int
) -> Detail:
    picked = _sample(table, sampled // 4 + 1, bounds)
    # Zero is on every grid, and a value at the edge of its window means the same however it is rounded.
    floor = lows[:, :, None] if window[0].ndim else bounds[0]
    active = ((picked != 0) & (picked > floor) & (picked < bounds[1])).sum((0, 2))
    wide = picked.astype(np.float64)
    count = np.full(len(active), picked.shape[0] * picked.shape[2])
    moments = np.array([count, active, wide.sum((0, 2)), np.einsum("rcv,rcv->c", wide, wide)])
    if len(table) > 1:
        next_low = np.partition(lows, 1, axis=0)[1]
        next_high = np.partition(highs, -2, axis=0)[-2]
    else:
        next_low = np.full(len(active), np.inf)
        next_high = np.full(len(active), -np.inf)
    return Detail(Tails.of(_sample(table, sampled, bounds)), next_low, next_high, moments, _some_rows(table, sampled))


def _some_rows(table: Array, sampled: int) -> Array:
    """Take rows at even distances. They start halfway into the first gap, since a first token is seldom typical."""
    rows, channels, values = table.shape
    if values != 1:
        return np.zeros((0, channels), table.dtype)
    count = min(rows, -(-sampled // _VALUES_PER_ROW))
    return np.asarray(table[(np.arange(count) * rows + rows // 2) // max(count, 1), :, 0])
