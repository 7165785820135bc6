"""Gather, a sample at a time, what a verdict on one task will rest on."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array, Feed
from oxq.measure.tasks import Task
from oxq.measure.tasks.classes import LEAST_SCORE, Classes
from oxq.measure.tasks.embedding import Embedding, cosines
from oxq.measure.tasks.outputs import comparable, losses_of, viewed
from oxq.measure.tasks.task import Loss
from oxq.measure.verdict.intervals import EDGES, Share, share_crossed, share_flipped, share_lost
from oxq.measure.verdict.parts import PartTally

_MOST_VECTORS, _LEAST_SPREADS = 1000, 4
# The mean size of a normal error, in deviations.
_MEAN_ERROR = 0.8


class Evidence:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.samples = 0
        #: For each sample, or batch of them, and each criterion: what was lost, and of how much.
        self._losses: list[list[Loss]] = []
        self.parts = PartTally()
        self.rivals = [Evidence(rival) for rival in task.rivals]
        self._first: Feed | None = None
        #: Whether float's outputs ever changed, and whether they ever held a number.
        self.varies = self.has_values = False
        #: On how many samples int8 gave NaN or infinity, and float did not.
        self.broken = 0
        #: Of an embedding.
        self.least_cosine: float | None = None
        self.vectors: list[tuple[Array, Array]] = []
        #: See `share_flipped` and `share_crossed`.
        self._margins: list[Array] = []
        self._spreads: list[float] = []
        self._totals: list[float] = []
        self._fitted_choices: set[int] = set()

    @property
    def is_classifier(self) -> bool:
        return isinstance(self.task, Classes) and self.task.has_scores and not self.task.is_dense

    @property
    def takes_margins(self) -> bool:
        return self.is_classifier or self.task.kind in ("mask", "boxes")

    @property
    def uses_margins(self) -> bool:
        return bool(self._margins) and len(self._spreads) >= _LEAST_SPREADS and 2 * len(self._spreads) > self.samples

    def add(self, feed: Feed, want: Feed, got: Feed, samples: int = 1) -> None:
        """With no `samples`, these nearly repeat an earlier one. Their decisions count, but narrow no interval."""
        for rival in self.rivals:
            rival.add(feed, want, got, samples)
        want, got = viewed(self.task, feed, want), viewed(self.task, feed, got)
        losses = losses_of(self.task, want, got)
        if not samples and self._losses:
            self._losses[-1] = np.add(self._losses[-1], losses).tolist()
            return
        self.samples += samples
        self._losses.append(losses)
        first, second = self._add_parts(want, got)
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
        if isinstance(self.task, Classes) and self.is_classifier:
            self._add_spread(self.task, first, second)
        elif self._margins and second:
            self._add_spread_of_odds(self.task.odds(first), self.task.odds(second))

    def _add_spread_of_odds(self, want: Array | None, got: Array | None) -> None:
        if want is None or got is None:
            return
        errors = (want - got)[np.abs(want) < EDGES[-1]]
        if errors.size:
            self._spreads.append(float(np.sqrt(np.mean(errors**2))))

    def add_rare(self, feed: Feed, want: Feed, got: Feed) -> None:
        """A sample that was picked for being rare would skew the totals, so it counts only for its parts."""
        for each in (self, *self.rivals):
            each._add_parts(viewed(each.task, feed, want), viewed(each.task, feed, got))

    def _add_parts(self, want: Feed, got: Feed) -> tuple[Feed, Feed | None]:
        first, second = comparable(self.task, want, got)
        if second and first[self.task.outputs[0]].size:
            self.parts.add(self.task.parts(first, second))
        return first, second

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
        own = comparable(self.task, want, want)[0]
        y = own[self.task.outputs[0]]
        if not isinstance(self.task, Classes):
            if y.size and (margins := self.task.margins(own)) is not None:
                self._margins.append(np.histogram(np.abs(margins), EDGES)[0])
                self._totals.append(self.task.losses(own, own)[0][1])
            return
        scores = self.task.leaders(y, y)[0]
        self._margins += list(scores[:, :1] - scores[:, 1:])
        self._fitted_choices.update(np.ravel(self.task.decisions(y)).tolist())

    def shares(self, run: int) -> list[Share | None]:
        """For each criterion; None where there was nothing to lose. Each `run` of samples counts as one."""
        if not self._losses:
            return [None] * len(self.task.criteria)
        losses = np.add.reduceat(np.array(self._losses, float), np.arange(0, len(self._losses), run))
        shares = [
            share_lost(lost, totals, counted=criterion.unit == "decisions") if totals.any() else None
            for criterion, (lost, totals) in zip(self.task.criteria, losses.transpose(1, 2, 0), strict=True)
        ]
        margins, spreads, (lost, totals) = np.array(self._margins), np.array(self._spreads), losses[:, 0].T
        if self.uses_margins and self.is_classifier:
            shares[0] = share_flipped(margins, spreads, lost / np.maximum(totals, 1))
        elif self.uses_margins and shares[0]:
            estimate = share_crossed(margins, np.array(self._totals), spreads, (lost, totals))
            # A box can also be lost by moving, which no margin shows.
            shares[0] = estimate if shares[0].value <= estimate.high else shares[0]
        return shares

    @property
    def classes_seen(self) -> list[int]:
        return sorted(map(int, {*self.parts.seen, *self._fitted_choices}))

    @property
    def only_choice(self) -> int | None:
        """The class that a classifier gave every sample, if it did."""
        return self.classes_seen[0] if self.is_classifier and len(self.classes_seen) == 1 else None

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
