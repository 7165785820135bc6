"""Gather, a sample at a time, what a verdict on one task will rest on."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array, Feed
from oxq.measure.intervals import Share, share_flipped, share_lost
from oxq.measure.running import comparable, finite, losses_of
from oxq.measure.tasks import Task
from oxq.measure.tasks.classes import LEAST_SCORE, Classes
from oxq.measure.tasks.embedding import Embedding, cosines
from oxq.measure.tasks.task import Loss, with_rank

_MOST_VECTORS = 1000
# The mean size of a normal error, in deviations.
_MEAN_ERROR = 0.8


class Evidence:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.samples = 0
        #: For each sample, or batch of them, and each criterion: what was lost, and of how much.
        self._losses: list[list[Loss]] = []
        self._first: Feed | None = None
        #: Whether float's outputs ever changed, and whether they ever held a number.
        self.varies = self.has_values = False
        #: On how many samples int8 gave NaN or infinity, and float did not.
        self.broken = 0
        #: Of an embedding.
        self.least_cosine: float | None = None
        self.vectors: list[tuple[Array, Array]] = []
        #: Of a classifier: see `share_flipped`.
        self._margins: list[Array] = []
        self._spreads: list[float] = []

    @property
    def takes_margins(self) -> bool:
        return isinstance(self.task, Classes) and self.task.has_scores and not self.task.is_dense

    @property
    def uses_margins(self) -> bool:
        return bool(self._margins) and len(self._spreads) >= 8 and 2 * len(self._spreads) > self.samples

    def add(self, want: Feed, got: Feed, samples: int = 1) -> None:
        self.samples += samples
        self._losses.append(losses_of(self.task, want, got))
        first, second = comparable(self.task, want, got)
        self.broken += second is None and any(
            y.dtype.kind == "f" and not np.isfinite(y).all() for y in map(got.__getitem__, first)
        )
        self._first = self._first or first
        self.varies |= not all(np.array_equal(y, self._first[name]) for name, y in first.items())
        self.has_values |= any(
            y.size and (y.dtype.kind != "f" or np.isfinite(want[name]).any()) for name, y in first.items()
        )
        if isinstance(self.task, Embedding) and second:
            a, b = map(self.task.vectors, self.task.pair(first, second))
            self.least_cosine = float(cosines(a, b).min(initial=1 if self.least_cosine is None else self.least_cosine))
            if a.shape == (1, len(self.task.centre)) and len(self.vectors) < _MOST_VECTORS:
                self.vectors.append((a[0], b[0]))
        if isinstance(self.task, Classes) and self.takes_margins:
            self._add_spread(self.task, first, second)

    def _add_spread(self, task: Classes, want: Feed, got: Feed | None) -> None:
        if got is None:
            self._spreads.append(-LEAST_SCORE)
            return
        a, b = task.leaders(*task.pair(want, got))
        errors = (a - b)[:, 1:] - (a - b)[:, :1]
        # A probability that has run out of digits shows no error, however large it is.
        is_shown = (a[:, 1:] > LEAST_SCORE + 1) if task.form == "probabilities" else np.ones(errors.shape, bool)
        if task.form == "probability":
            is_shown = np.abs(a[:, 1:] - a[:, :1]) < 14
        if is_shown.any():
            self._spreads.append(float(np.abs(errors[is_shown]).mean()) / _MEAN_ERROR)

    def add_margins(self, want: Feed) -> None:
        """Float's alone, on a sample that int8 was fitted to. Those owe nothing to int8, so they leak nothing."""
        assert isinstance(self.task, Classes)
        y = with_rank(finite(want[self.task.outputs[0]]), self.task.ranks[0])
        scores = self.task.leaders(y, y)[0]
        self._margins += list(scores[:, :1] - scores[:, 1:])

    def shares(self, run: int) -> list[Share | None]:
        """For each criterion; None where there was nothing to lose. Each `run` of samples counts as one."""
        if not self._losses:
            return [None] * len(self.task.criteria)
        losses = np.add.reduceat(np.array(self._losses, float), np.arange(0, len(self._losses), run))
        shares = [
            share_lost(lost, totals, counted=criterion.unit == "decisions") if totals.any() else None
            for criterion, (lost, totals) in zip(self.task.criteria, losses.transpose(1, 2, 0), strict=True)
        ]
        if self.uses_margins:
            flips = losses[:, 0, 0] / np.maximum(losses[:, 0, 1], 1)
            shares[0] = share_flipped(np.array(self._margins), np.array(self._spreads), flips)
        return shares

    @property
    def flips(self) -> list[float]:
        return [losses[0][0] for losses in self._losses]

    @property
    def deciding_samples(self) -> int:
        return sum(losses[0][1] > 0 for losses in self._losses)

    @property
    def breadth(self) -> int:
        """How many samples set the width of the interval."""
        return self.samples + (len(self._margins) if self.uses_margins else 0)
