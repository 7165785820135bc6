"""Score both models against the truth: accuracy for classes, RMSE for regression targets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from oxq.errors import OxqError
from oxq.facts.parts import LabelScore
from oxq.graph import Array, Feed
from oxq.measure.sqnr import numeric
from oxq.measure.tasks import Task
from oxq.measure.tasks.classes import Classes

# Half of a 95% interval, in standard errors.
_Z_95 = 1.96


@dataclass
class _Candidate:
    """An output that the labels could belong to, with the sums of its samples' scores."""

    output: str
    #: "accuracy", where a sample's score is 1 or 0, or "rmse", where it is the mean squared error.
    metric: str
    float_sum: float = 0.0
    int8_sum: float = 0.0
    #: For an accuracy, this counts the samples that only one model gets right.
    squared_differences: float = 0.0


class LabelScorer:
    """Scores two models against labels, which have a row for each given sample.

    The labels are tried on every output that they could fit, and belong to the one that float does best on.
    """

    def __init__(self, labels: Array, tasks: Sequence[Task]) -> None:
        self._labels = labels
        self._classifiers = {task.outputs[0] for task in tasks if isinstance(task, Classes)}
        self._logits = {task.outputs[0] for task in tasks if isinstance(task, Classes) and task.form == "logit"}
        self._samples = 0
        self._candidates: list[_Candidate] = []

    def add(self, expected: Feed, actual: Feed, indices: Sequence[int]) -> None:
        """Add both models' outputs for the samples with these indices."""
        if not self._candidates:
            self._candidates = self._find_candidates(expected, len(indices))
        truth = self._labels[list(indices)]
        self._samples += len(indices)
        for candidate in self._candidates:
            threshold = 0 if candidate.output in self._logits else 0.5
            score = _squared_errors if candidate.metric == "rmse" else partial(_correctness, threshold=threshold)
            float_scores = score(expected[candidate.output], truth)
            int8_scores = score(actual[candidate.output], truth)
            candidate.float_sum += float(float_scores.sum())
            candidate.int8_sum += float(int8_scores.sum())
            candidate.squared_differences += float(np.square(int8_scores - float_scores).sum())

    @property
    def score(self) -> LabelScore:
        """Both models' scores on the output that fits the labels best."""
        best = max(self._candidates, key=self._fit)
        float_mean = best.float_sum / self._samples
        int8_mean = best.int8_sum / self._samples
        if best.metric == "rmse":
            return LabelScore(best.output, best.metric, math.sqrt(float_mean), math.sqrt(int8_mean))
        discordant_share = best.squared_differences / self._samples
        low, high = _paired_interval(int8_mean - float_mean, discordant_share, self._samples)
        return LabelScore(best.output, best.metric, 100 * float_mean, 100 * int8_mean, (100 * low, 100 * high))

    def _fit(self, candidate: _Candidate) -> tuple[int, float]:
        """Rank a classifier's accuracy over any RMSE, and that over other accuracies. Float's score settles ties."""
        if candidate.metric == "rmse":
            return 1, -candidate.float_sum
        if candidate.output in self._classifiers:
            return 2, candidate.float_sum
        return 0, candidate.float_sum

    def _find_candidates(self, outputs: Feed, samples: int) -> list[_Candidate]:
        labels = self._labels
        candidates = []
        for name, y in numeric(outputs).items():
            if self._is_a_choice(name, y, samples) and _are_class_labels(labels, y, samples):
                candidates.append(_Candidate(name, "accuracy"))
            elif y.size == samples * labels.shape[1]:
                candidates.append(_Candidate(name, "rmse"))
        if not candidates:
            shapes = ", ".join(f"{name!r} {list(y.shape)}" for name, y in outputs.items())
            raise OxqError(
                f"The labels ({labels.shape[1]} per sample, from {labels.min():g} to {labels.max():g}) fit no output: "
                f"{shapes}. Give a class index per sample, or targets shaped like an output."
            )
        return candidates

    def _is_a_choice(self, name: str, y: Array, samples: int) -> bool:
        """Return whether an output could give one class a sample: as a row of scores, a label or a probability."""
        long_axes = sum(size > 1 for size in y.shape[1:])
        if y.shape[:1] != (samples,) or long_axes > 1:
            return False
        has_several_scores = y.size // samples > 1
        is_probability = bool(((y >= 0) & (y <= 1)).all())
        return has_several_scores or name in self._classifiers or is_probability


def _are_class_labels(labels: Array, y: Array, samples: int) -> bool:
    """Return whether the labels are indices of this output's classes, or one-hot rows as wide as it."""
    are_whole = (labels == np.round(labels)).all() and labels.min() >= 0
    if not are_whole:
        return False
    width = y.size // samples
    if labels.shape[1] > 1:
        return bool(width == labels.shape[1] and (labels.sum(axis=1) == 1).all())
    classes = max(width, 2)  # One probability stands for two classes.
    return bool(y.dtype.kind != "f" or labels.max() < classes)


def _squared_errors(y: Array, truth: Array) -> Array:
    """Return each sample's mean squared error."""
    errors = y.reshape(truth.shape) - truth.astype(np.float64)
    return np.asarray(np.square(errors).mean(axis=1))


def _correctness(y: Array, truth: Array, threshold: float) -> Array:
    """Return 1 for each sample whose class is right, and 0 for the others. A lone score chooses by the threshold."""
    chosen = _class_of_each(y.reshape(len(truth), -1))
    if chosen.dtype.kind == "f":
        chosen = chosen > threshold
    return np.asarray(chosen == _class_of_each(truth), float)


def _class_of_each(rows: Array) -> Array:
    return np.asarray(rows.argmax(axis=1) if rows.shape[1] > 1 else rows[:, 0])


def _paired_interval(change: float, discordant_share: float, samples: int) -> tuple[float, float]:
    """Return Agresti and Min's 95% interval for a change in accuracy on the same samples.

    It adds half a sample to each of the four outcomes, so that no change at all still leaves an interval.
    """
    count = samples + 2
    change = change * samples / count
    discordant_share = (discordant_share * samples + 1) / count
    half_width = _Z_95 * math.sqrt((discordant_share - change**2) / count)
    return change - half_width, change + half_width
