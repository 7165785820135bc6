"""Estimate how often decisions change from how near they are to changing, since counting needs many samples.

A margin is how far a score leads its runner-up, or lies from its threshold. Float's margins owe nothing to int8, so
they may come from the samples that int8 was fitted to. How far int8 moves a margin comes only from held-out ones.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from oxq.graph import Array, Feed
from oxq.measure.tasks import Task
from oxq.measure.tasks.boxes import Boxes
from oxq.measure.tasks.classes import MIN_LOG_PROBABILITY, Classes
from oxq.measure.tasks.mask import Mask
from oxq.measure.verdict.intervals import MARGIN_EDGES, Estimate, estimate_crossings, estimate_flips

_MIN_ERROR_SAMPLES = 4
# The mean absolute value of a normal error, in standard deviations.
_MEAN_ABSOLUTE_ERROR = 0.8
# An output that cannot be compared counts as an error that no margin withstands.
_FAILURE_STD = -MIN_LOG_PROBABILITY
# Beyond this logit, a lone float32 probability has run out of digits.
_MAX_RESOLVED_LOGIT = 14


class Margins(ABC):
    """Accumulates one task's margins, and int8's errors in them."""

    def __init__(self) -> None:
        #: For each fitted sample.
        self.margins: list[Array] = []
        #: For each held-out sample that shows one: the standard deviation of int8's error in its margins.
        self.error_stds: list[float] = []

    def suffice_for(self, held_out_samples: int) -> bool:
        """Return whether there are margins, and errors from enough of the held-out samples to speak for them all."""
        count = len(self.error_stds)
        return bool(self.margins) and count >= _MIN_ERROR_SAMPLES and 2 * count > held_out_samples

    @abstractmethod
    def add_fitted(self, want: Feed) -> None:
        """Add float's margins on a sample that int8 was fitted to."""

    @abstractmethod
    def add_held_out(self, want: Feed, got: Feed | None) -> None:
        """Add int8's error on a held-out sample. `got` is None if its outputs cannot be compared."""

    @abstractmethod
    def estimate(self, lost: Array, totals: Array) -> Estimate:
        """Estimate the loss from the margins, and from each held-out sample's `lost` decisions and `totals`."""


class ClassMargins(Margins):
    """The margins by which a classifier's choice leads its runners-up."""

    def __init__(self, task: Classes) -> None:
        super().__init__()
        self._task = task
        #: The classes that float chose for the fitted samples.
        self.fitted_choices: set[int] = set()

    def add_fitted(self, want: Feed) -> None:
        y, _ = self._task.pair(want, want)
        logits, _ = self._task.top_logits(y, y)
        self.margins.extend(logits[:, :1] - logits[:, 1:])
        self.fitted_choices.update(np.ravel(self._task.choices(y)).tolist())

    def add_held_out(self, want: Feed, got: Feed | None) -> None:
        if got is None:
            self.error_stds.append(_FAILURE_STD)
            return
        want_logits, got_logits = self._task.top_logits(*self._task.pair(want, got))
        logit_errors = want_logits - got_logits
        margin_errors = logit_errors[:, 1:] - logit_errors[:, :1]
        visible_errors = margin_errors[self._is_resolved(want_logits)]
        if visible_errors.size:
            self.error_stds.append(float(np.abs(visible_errors).mean()) / _MEAN_ABSOLUTE_ERROR)

    def _is_resolved(self, logits: Array) -> Array:
        """Flag the runners-up that can show an error. A probability that has run out of digits shows none."""
        runners_up = logits[:, 1:]
        if self._task.form == "probabilities":
            return runners_up > MIN_LOG_PROBABILITY + 1
        if self._task.form == "probability":
            return np.asarray(np.abs(runners_up - logits[:, :1]) < _MAX_RESOLVED_LOGIT)
        return np.ones(runners_up.shape, bool)

    def estimate(self, lost: Array, totals: Array) -> Estimate:
        flips = lost / np.maximum(totals, 1)
        return estimate_flips(np.array(self.margins), np.array(self.error_stds), flips)


class ThresholdMargins(Margins):
    """The distances of a mask's or a detector's scores from their threshold, as a histogram for each sample."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self._task = task
        #: The number of decisions in each fitted sample.
        self._totals: list[float] = []

    def add_fitted(self, want: Feed) -> None:
        if not want[self._task.outputs[0]].size:
            return
        margins = self._decision_margins(want)
        if margins is None:
            return
        histogram, _ = np.histogram(np.abs(margins), MARGIN_EDGES)
        _, total = self._task.losses(want, want)[0]
        self.margins.append(histogram)
        self._totals.append(total)

    def add_held_out(self, want: Feed, got: Feed | None) -> None:
        if not self.margins or got is None or not want[self._task.outputs[0]].size:
            return
        errors = self._errors_near_decisions(want, got)
        if errors.size:
            self.error_stds.append(float(np.sqrt(np.mean(errors**2))))

    def _decision_margins(self, want: Feed) -> Array | None:
        return self._task.decision_margins(want)

    def _errors_near_decisions(self, want: Feed, got: Feed) -> Array:
        want_margins = self._task.score_margins(want)
        got_margins = self._task.score_margins(got)
        if want_margins is None or got_margins is None:
            return np.zeros(0)
        return np.asarray((want_margins - got_margins)[np.abs(want_margins) < MARGIN_EDGES[-1]])

    def estimate(self, lost: Array, totals: Array) -> Estimate:
        histograms = np.array(self.margins)
        return estimate_crossings(histograms, np.array(self._totals), np.array(self.error_stds), lost, totals)


class TagMargins(ThresholdMargins):
    """The margins by which each token's tag leads its runner-up. A tag changes when its margin crosses zero."""

    _task: Classes

    def _leads(self, want: Feed, got: Feed) -> list[Array]:
        return [logits[:, 0] - logits[:, 1] for logits in self._task.top_logits(*self._task.pair(want, got))]

    def _decision_margins(self, want: Feed) -> Array:
        return self._leads(want, want)[0]

    def _errors_near_decisions(self, want: Feed, got: Feed) -> Array:
        """Many a text has no doubtful token. Its least certain one then shows the error."""
        want_leads, got_leads = self._leads(want, got)
        return np.asarray((want_leads - got_leads)[want_leads <= max(MARGIN_EDGES[-1], want_leads.min())])


def margins_for(task: Task) -> Margins | None:
    """Return an empty accumulator for the task's margins, or None if its decisions can only be counted."""
    if isinstance(task, Classes) and task.has_scores and not task.is_dense:
        return ClassMargins(task)
    if isinstance(task, Classes) and task.has_scores and task.has_tags:
        return TagMargins(task)
    if isinstance(task, Mask | Boxes):
        return ThresholdMargins(task)
    return None
