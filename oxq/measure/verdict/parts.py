"""A total can hide the loss of one class, label, channel or tail. So each is also counted by itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph import Array


@dataclass(frozen=True)
class WorstPart:
    index: int
    #: The share that is lost, the least that the samples allow at 95%, and on how many samples it occurs.
    lost: float
    least_lost: float
    samples: int


class PartTally:
    def __init__(self) -> None:
        # For each part: what was lost, of how much, and on how many samples.
        self._sums = np.zeros((3, 0))

    def add(self, parts: Array | None) -> None:
        if parts is None:
            return
        if (more := parts.shape[1] - self._sums.shape[1]) > 0:
            self._sums = np.pad(self._sums, [(0, 0), (0, more)])
        self._sums[:, : parts.shape[1]] += [*parts, parts[1] > 0]

    @property
    def seen(self) -> list[int]:
        return list(map(int, np.flatnonzero(self._sums[2])))

    @property
    def worst(self) -> WorstPart | None:
        """The part that has most surely lost over half of itself, by the exact binomial bound."""
        lost, totals, samples = self._sums
        if not (suspects := np.flatnonzero((totals > 0) & (2 * lost > totals))).size:
            return None
        from scipy.special import betaincinv  # It is slow to import, and seldom needed.

        shares, counts = np.minimum(lost[suspects] / totals[suspects], 1), samples[suspects]
        least = betaincinv(shares * counts, (1 - shares) * counts + 1, 0.025)
        worst = int(least.argmax())
        return WorstPart(int(suspects[worst]), float(shares[worst]), float(least[worst]), int(counts[worst]))
