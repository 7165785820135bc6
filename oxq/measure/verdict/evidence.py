"""Accumulate, a sample at a time, the figures that a verdict on one task rests on."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array, Feed
from oxq.measure.tasks import Task
from oxq.measure.tasks.classes import Classes
from oxq.measure.tasks.embedding import Embedding, cosines
from oxq.measure.tasks.outputs import comparable, filtered_outputs, losses_of
from oxq.measure.tasks.ranking import Ranking
from oxq.measure.tasks.span import Span
from oxq.measure.tasks.task import Loss
from oxq.measure.verdict.intervals import Estimate, estimate_loss
from oxq.measure.verdict.margins import ClassMargins, margins_for
from oxq.measure.verdict.orders import Orders
from oxq.measure.verdict.part_losses import PartLosses

_MAX_VECTORS = 1000


class Evidence:
    """What the samples have shown of one task so far, and of each of its alternative readings."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.alternatives = [Evidence(alternative) for alternative in task.alternatives]
        #: How many distinct samples were compared.
        self.samples = 0
        #: On how many of them int8 gave NaN or infinity, and float did not.
        self.nonfinite_samples = 0
        #: Whether float's outputs ever changed.
        self.varies = False
        #: Whether float's outputs ever held a value other than NaN or infinity.
        self.has_values = False
        self.parts = PartLosses()
        #: Of an embedding: the worst cosine, and some samples' vectors from each model.
        self.least_cosine: float | None = None
        self.want_vectors: list[Array] = []
        self.got_vectors: list[Array] = []
        self._margins = margins_for(task)
        self._orders = Orders() if isinstance(task, Ranking) else None
        # For each sample, or batch of them: a loss for each criterion.
        self._losses: list[list[Loss]] = []
        # How many of those came before any twin's.
        self._held_out: int | None = None
        self._by_margins: dict[int, Estimate | None] = {}
        self._first_outputs: Feed | None = None

    def add(self, feed: Feed, want: Feed, got: Feed, distinct_samples: int = 1) -> None:
        """Add a held-out sample, or a batch of them.

        A near duplicate has no `distinct_samples`. Its decisions count with the sample before it, so that they narrow
        no interval.
        """
        for alternative in self.alternatives:
            alternative.add(feed, want, got, distinct_samples)
        want = filtered_outputs(self.task, feed, want)
        got = filtered_outputs(self.task, feed, got)
        losses = losses_of(self.task, want, got)
        if not distinct_samples and self._losses:
            self._losses[-1] = np.add(self._losses[-1], losses).tolist()
            return
        self.samples += distinct_samples
        self._losses.append(losses)

        usable_want, usable_got = comparable(self.task, want, got)
        self._add_parts(usable_want, usable_got)
        self._note_variation(usable_want)
        if any(_has_a_value(want[name]) for name in self.task.outputs):
            self.has_values = True
        if usable_got is None and any(_has_nonfinite(got[name]) for name in self.task.outputs):
            self.nonfinite_samples += 1
        if isinstance(self.task, Embedding) and usable_got:
            self._add_vectors(self.task, usable_want, usable_got)
        if self._margins:
            self._margins.add_held_out(usable_want, usable_got)
        if self._orders:
            name = self.task.outputs[0]
            self._orders.add(feed, usable_want[name], usable_got[name] if usable_got else None)

    def end_held_out(self) -> None:
        """Take all further samples as fitted ones that judge a twin. Their margins are known already."""
        for reading in (self, *self.alternatives):
            if reading._held_out is None:
                reading._held_out = len(reading._losses)

    def add_rare(self, feed: Feed, want: Feed, got: Feed) -> None:
        """Add a sample that was picked for being rare. It would skew the totals, so it counts only for its parts."""
        for alternative in self.alternatives:
            alternative.add_rare(feed, want, got)
        want = filtered_outputs(self.task, feed, want)
        got = filtered_outputs(self.task, feed, got)
        self._add_parts(*comparable(self.task, want, got))

    def add_fitted(self, feed: Feed, want: Feed) -> None:
        """Add a sample that int8 was fitted to. Only float's margins count, since those owe nothing to int8."""
        for alternative in self.alternatives:
            alternative.add_fitted(feed, want)
        if self._margins:
            want = filtered_outputs(self.task, feed, want)
            usable_want, _ = comparable(self.task, want, want)
            self._margins.add_fitted(usable_want)

    def _add_parts(self, want: Feed, got: Feed | None) -> None:
        if got and want[self.task.outputs[0]].size:
            self.parts.add(self.task.part_losses(want, got))

    def _note_variation(self, want: Feed) -> None:
        if self._first_outputs is None:
            self._first_outputs = want
        if not all(np.array_equal(y, self._first_outputs[name]) for name, y in want.items()):
            self.varies = True

    def _add_vectors(self, task: Embedding, want: Feed, got: Feed) -> None:
        want_vectors, got_vectors = map(task.vectors, task.pair(want, got))
        least_so_far = 1 if self.least_cosine is None else self.least_cosine
        self.least_cosine = float(cosines(want_vectors, got_vectors).min(initial=least_so_far))
        is_one_vector = want_vectors.shape == (1, task.width)
        if is_one_vector and len(self.want_vectors) < _MAX_VECTORS:
            self.want_vectors.append(want_vectors[0])
            self.got_vectors.append(got_vectors[0])

    def estimates(self, run_length: int) -> list[Estimate | None]:
        """Estimate the share that is lost under each criterion. It is None where there was nothing to lose.

        Each run of `run_length` samples is resampled as one, for samples that are not independent.
        """
        if not self._losses:
            return [None] * len(self.task.criteria)
        run_starts = np.arange(0, len(self._losses), run_length)
        by_sample = np.array(self._losses, float)
        by_sample[:, 0] = self._headline_losses
        losses = np.add.reduceat(by_sample, run_starts)  # (runs, criteria, 2)
        estimates: list[Estimate | None] = []
        for index, criterion in enumerate(self.task.criteria):
            lost, totals = losses[:, index].T
            estimates.append(estimate_loss(lost, totals, counted=criterion.counts_decisions) if totals.any() else None)
        if by_margins := self._estimate_by_margins():
            estimates[0] = by_margins
        return estimates

    def _estimate_by_margins(self) -> Estimate | None:
        """Return the estimate from margins, which is worked out once for each number of samples."""
        if self.samples not in self._by_margins:
            self._by_margins[self.samples] = self._estimate_anew_by_margins()
        return self._by_margins[self.samples]

    def _estimate_anew_by_margins(self) -> Estimate | None:
        """Estimate the first criterion from margins. None if there are too few, or if the count refutes them."""
        if not self._margins or not self._margins.suffice_for(self.samples):
            return None
        lost, totals = np.array(self._headline_losses, float).T
        if not totals.any():
            return None
        estimate = self._margins.estimate(lost[: self._held_out], totals[: self._held_out])
        # Some losses show in no margin, as that of a box which moves. A few held-out choices are too few to tell.
        can_refute = self._held_out is not None or not isinstance(self.task, Classes)
        return None if can_refute and lost.sum() / totals.sum() > estimate.high else estimate

    @property
    def is_classifier(self) -> bool:
        """Whether the task chooses one class for each sample, from scores."""
        return isinstance(self._margins, ClassMargins) and not isinstance(self.task, Span)

    @property
    def takes_margins(self) -> bool:
        """Whether the task, under any of its readings, has a use for `add_fitted`."""
        return any(reading._margins is not None for reading in (self, *self.alternatives))

    @property
    def uses_margins(self) -> bool:
        """Whether the headline figure is estimated from margins, rather than only counted."""
        return self._estimate_by_margins() is not None

    @property
    def classes_seen(self) -> list[int]:
        """The classes that float chose for any sample."""
        classes = set(self.parts.seen)
        if isinstance(self._margins, ClassMargins):
            classes |= self._margins.fitted_choices
        return sorted(map(int, classes))

    @property
    def only_class(self) -> int | None:
        """The class that a classifier gave every sample, if it did."""
        if self.is_classifier and len(self.classes_seen) == 1:
            return self.classes_seen[0]
        return None

    @property
    def _headline_losses(self) -> list[Loss]:
        return self._orders.losses if self._orders and self._losses else [losses[0] for losses in self._losses]

    @property
    def lost_by_sample(self) -> list[float]:
        """What each sample lost under the first criterion."""
        return [lost for lost, _ in self._headline_losses]

    @property
    def informative_samples(self) -> int:
        """How many samples had anything to lose under the first criterion."""
        return sum(total > 0 for _, total in self._headline_losses)

    @property
    def effective_samples(self) -> int:
        """How many samples set the width of the interval."""
        if self._margins and self.uses_margins:
            return len(self._losses[: self._held_out]) + len(self._margins.margins)
        return self.samples


def _has_a_value(y: Array) -> bool:
    return bool(np.isfinite(y).any()) if y.dtype.kind == "f" else y.size > 0


def _has_nonfinite(y: Array) -> bool:
    return y.dtype.kind == "f" and not np.isfinite(y).all()
