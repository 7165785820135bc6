"""What is known about one tensor's values. Those of two sets of samples merge into those of their union."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from oxq.graph import Array
from oxq.plan.windows import Window

# A value's bin is the top of its float32 bits: sign, exponent and five more. So bins are 2% to 3% wide at any
# size, and need no range in advance.
_DROPPED_BITS = 18
_BINS = 1 << (32 - _DROPPED_BITS)
_MOST_COUNTED = 1 << 15
# Beyond this, a value is a mask's "minus infinity" and no more a measurement than NaN is.
_LARGEST_VALUE = 1e17


@dataclass(frozen=True)
class Stats:
    #: Per channel, within the tensor's window. A channel with no finite value has `low > high`.
    low: Array
    high: Array
    #: The most elements that one call had.
    size: int
    #: How many values each channel has shown, and in how many rows of a batch.
    values: int
    rows: int
    #: Some value was NaN, infinite or nearly so.
    wild: bool
    histogram: Array | None

    @staticmethod
    def of(tensor: Array, axis: int | None, window: Window, *, histogram: bool) -> Stats:
        if any(bound.ndim for bound in window):
            tensor = np.clip(tensor, *(bound.astype(np.float32) for bound in window))
        bounds = float(window[0].min()), float(window[1].max())
        others = tuple(a for a in range(tensor.ndim) if a != axis)
        low, high = (np.clip(extreme, *bounds) for extreme in _extremes(tensor, axis))
        wild = bool(tensor.size) and not (np.abs([low, high]) < _LARGEST_VALUE).all()
        if wild or not tensor.size:
            clipped = np.clip(tensor, *bounds)
            tame = np.abs(clipped) < _LARGEST_VALUE
            low = np.atleast_1d(clipped.min(others, where=tame, initial=np.inf))
            high = np.atleast_1d(clipped.max(others, where=tame, initial=-np.inf))
        counts = _count(tensor, bounds) if histogram else None
        return Stats(low, high, tensor.size, tensor.size // len(low), len(tensor) if tensor.ndim else 1, wild, counts)

    def __or__(self, other: Stats) -> Stats:
        return Stats(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            max(self.size, other.size),
            self.values + other.values,
            self.rows + other.rows,
            self.wild or other.wild,
            None if self.histogram is None else self.histogram + other.histogram,
        )

    @property
    def channel_ranges(self) -> tuple[Array, Array]:
        seen = self.low <= self.high
        return np.where(seen, self.low, 0).astype(np.float64), np.where(seen, self.high, 0).astype(np.float64)

    @property
    def range(self) -> tuple[float, float]:
        low, high = float(self.low.min()), float(self.high.max())
        return (low, high) if low <= high else (0.0, 0.0)

    def distribution(self) -> tuple[Array, Array]:
        """Typical values, and how often each was met."""
        assert self.histogram is not None
        bins = np.flatnonzero(self.histogram).astype(np.uint32)
        centres = ((bins << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))).view(np.float32)
        tame = np.abs(centres) < _LARGEST_VALUE
        return np.clip(centres[tame].astype(np.float64), *self.range), self.histogram[bins[tame]].astype(np.float64)


Statistics = Mapping[str, Stats]


def _extremes(tensor: Array, axis: int | None) -> tuple[Array, Array]:
    """numpy reduces slowly along short runs, so the tensor is first folded into long ones."""
    channels = 1 if axis is None else tensor.shape[axis]
    if not tensor.size:
        return np.zeros(channels), np.zeros(channels)
    run = tensor.size if axis is None else int(np.prod(tensor.shape[axis + 1 :]))
    if run == 1 and tensor.ndim > 2:
        rows = tensor.reshape(-1, tensor.shape[-2] * tensor.shape[-1] if axis == tensor.ndim - 1 else channels)
        return rows.min(0).reshape(-1, channels).min(0), rows.max(0).reshape(-1, channels).max(0)
    runs = tensor.reshape(-1, channels, run)
    return runs.min((0, 2)), runs.max((0, 2))


def _count(tensor: Array, bounds: tuple[float, float]) -> Array:
    """A large tensor is counted at a stride that shares no factor with its shape, so it meets every channel."""
    stride = max(1, tensor.size // _MOST_COUNTED)
    while np.gcd(stride, tensor.size or 1) != 1:
        stride += 1
    picked = np.clip(tensor.reshape(-1)[::stride], *bounds)
    return np.bincount(picked.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS).astype(np.float32)
