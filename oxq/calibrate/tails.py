"""A histogram of a tensor's largest magnitudes, which needs no range in advance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph import Array

# A bin is a float32's exponent, the top five bits of its fraction, and last its sign: 2% to 3% wide at any size.
_DROPPED_BITS = 18
# Twelve octaves. Whatever is smaller falls in the lowest bins, and no grid would clip it.
_BINS = 12 * 64


@dataclass(frozen=True)
class Tails:
    first_bin: int
    counts: Array

    @staticmethod
    def of(values: Array) -> Tails:
        bits = values.view(np.uint32).ravel()
        bins = (bits >> (_DROPPED_BITS - 1)) & np.uint32((1 << (32 - _DROPPED_BITS)) - 2) | (bits >> 31)
        first = max(int(bins.max(initial=0)) + 1 - _BINS, 0)
        return Tails(first, np.bincount(np.maximum(bins, first) - first, minlength=_BINS))

    def __or__(self, other: Tails) -> Tails:
        small, large = sorted((self, other), key=lambda tails: tails.first_bin)
        kept = small.counts[large.first_bin - small.first_bin :]
        counts = large.counts.copy()
        counts[: len(kept)] += kept
        counts[0] += small.counts.sum() - kept.sum()
        return Tails(large.first_bin, counts)

    @property
    def values(self) -> Array:
        """The middle of each bin."""
        bins = np.arange(self.first_bin, self.first_bin + _BINS, dtype=np.uint32)
        bits = (bins << 31) | (bins >> 1 << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))
        return np.asarray(bits.view(np.float32), np.float64)
