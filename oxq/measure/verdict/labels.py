"""Score both models against the truth: accuracy for classes, RMSE for regression targets."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oxq.errors import OxqError
from oxq.facts.parts import LabelScore
from oxq.graph import Array, Feed
from oxq.measure.sqnr import numeric
from oxq.measure.tasks import Task
from oxq.measure.tasks.classes import Classes


class LabelScorer:
    """The labels, a row per given sample, are tried on every output that they could fit, and belong to the best."""

    def __init__(self, labels: Array, tasks: Sequence[Task]) -> None:
        self._labels = labels
        self._classifiers = {task.outputs[0] for task in tasks if isinstance(task, Classes)}
        self._done = 0
        #: By output and metric: float's sum, int8's, and the sum of the squares of their differences.
        self._sums: dict[tuple[str, str], Array] = {}

    def add(self, expected: Feed, actual: Feed, indices: Sequence[int]) -> None:
        if not self._sums:
            self._sums = {subject: np.zeros(3) for subject in self._subjects(expected, len(indices))}
        truth = self._labels[list(indices)]
        self._done += len(indices)
        for (name, metric), sums in self._sums.items():
            ours, theirs = (_scores(metric, outputs[name], truth) for outputs in (expected, actual))
            sums += [ours.sum(), theirs.sum(), np.square(theirs - ours).sum()]

    @property
    def score(self) -> LabelScore:
        def fit(subject: tuple[str, str]) -> tuple[bool, bool, float]:
            (name, metric), of_float = subject, self._sums[subject][0]
            if metric == "rmse":
                return True, False, -of_float
            return name in self._classifiers, True, of_float

        name, metric = max(self._sums, key=fit)
        of_float, of_int8, changed = map(float, self._sums[name, metric] / self._done)
        if metric == "rmse":
            return LabelScore(name, metric, math.sqrt(of_float), math.sqrt(of_int8))
        # As Agresti and Min do, with half a sample more in each cell, so that no change at all still leaves a doubt.
        count = self._done + 2
        change, changed = (of_int8 - of_float) * self._done / count, (changed * self._done + 1) / count
        reach = 1.96 * math.sqrt((changed - change**2) / count)
        return LabelScore(name, metric, 100 * of_float, 100 * of_int8, (100 * (change - reach), 100 * (change + reach)))

    def _subjects(self, outputs: Feed, samples: int) -> list[tuple[str, str]]:
        labels, subjects = self._labels, []
        is_whole = bool((labels == np.round(labels)).all() and labels.min() >= 0)
        is_one_hot = is_whole and labels.shape[1] > 1 and bool((labels.sum(axis=1) == 1).all())
        for name, y in numeric(outputs).items():
            width = y.size // samples
            is_row = y.shape[:1] == (samples,) and sum(size > 1 for size in y.shape[1:]) <= 1
            is_choice = is_row and (width > 1 or name in self._classifiers or bool(((y >= 0) & (y <= 1)).all()))
            are_indices = labels.shape[1] == 1 and (y.dtype.kind != "f" or labels.max() < max(width, 2))
            if is_choice and is_whole and (are_indices or (is_one_hot and width == labels.shape[1])):
                subjects.append((name, "accuracy"))
            elif y.size == samples * labels.shape[1]:
                subjects.append((name, "rmse"))
        if not subjects:
            shapes = ", ".join(f"{name!r} {list(y.shape)}" for name, y in outputs.items())
            raise OxqError(
                f"The labels ({labels.shape[1]} per sample, from {labels.min():g} to {labels.max():g}) fit no output: "
                f"{shapes}. Give a class index per sample, or targets shaped like an output."
            )
        return subjects


def _scores(metric: str, y: Array, truth: Array) -> Array:
    if metric == "rmse":
        return np.asarray(np.square(y.reshape(truth.shape) - truth.astype(np.float64)).mean(axis=1))
    rows = y.reshape(len(truth), -1)
    chosen = rows.argmax(axis=1) if rows.shape[1] > 1 else rows[:, 0]
    if chosen.dtype.kind == "f":
        chosen = chosen > 0.5
    return np.asarray(chosen == (truth.argmax(axis=1) if truth.shape[1] > 1 else truth[:, 0]), float)
