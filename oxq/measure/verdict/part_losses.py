"""Count the loss of each class, label, channel or tail by itself, since a total can hide the loss of one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph import Array
from oxq.measure.verdict.intervals import LOW_QUANTILE


@dataclass(frozen=True)
class WorstPart:
    """The part whose loss is most certain."""

    index: int
    #: The share of it that is lost.
    lost: float
    #: The low end of that share's 95% interval.
    lost_lower_bound: float
    #: On how many samples the part occurs.
    samples: int


class PartLosses:
    """Accumulates `Task.part_losses` over the samples."""

    def __init__(self) -> None:
        # A column for each part. The rows are what was lost, out of how much, and on how many samples.
        self._sums = np.zeros((3, 0))

    def add(self, part_losses: Array | None) -> None:
        """Add one sample's losses. It may have more or fewer parts than those before it."""
        if part_losses is None:
            return
        lost, totals = part_losses
        new_parts = len(totals) - self._sums.shape[1]
        if new_parts > 0:
            self._sums = np.pad(self._sums, [(0, 0), (0, new_parts)])
        self._sums[:, : len(totals)] += [lost, totals, totals > 0]

    @property
    def seen(self) -> list[int]:
        """The parts that occur in any sample."""
        _, _, samples = self._sums
        return [int(index) for index in np.flatnonzero(samples)]

    @property
    def worst(self) -> WorstPart | None:
        """Among the parts that lost over half of themselves, the one with the highest Clopper-Pearson lower bound."""
        lost, totals, samples = self._sums
        suspects = np.flatnonzero((totals > 0) & (2 * lost > totals))
        if not suspects.size:
            return None
        from scipy.special import betaincinv  # It is slow to import, and seldom needed.

        shares = np.minimum(lost[suspects] / totals[suspects], 1)
        counts = samples[suspects]
        lower_bounds = betaincinv(shares * counts, (1 - shares) * counts + 1, LOW_QUANTILE)
        worst = int(lower_bounds.argmax())
        return WorstPart(int(suspects[worst]), float(shares[worst]), float(lower_bounds[worst]), int(counts[worst]))
