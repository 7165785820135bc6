"""Score both models against the truth: accuracy for classes, RMSE for regression targets."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oxq.errors import OxqError
from oxq.facts.parts import LabelScore
from oxq.graph import Array
from oxq.measure.fidelity import Outputs, decisions, is_classifier


class LabelScorer:
    """The labels, a row per given sample, belong to the first output that they fit."""

    def __init__(self, labels: Array) -> None:
        self._labels = labels
        self._output, self._kind = "", ""
        self._done = 0
        self._sums = np.zeros(2)

    def add(self, expected: Outputs, actual: Outputs, indices: Sequence[int]) -> None:
        samples = len(indices)
        if not self._kind:
            self._output, self._kind = self._subject(expected, samples)
        truth = self._labels[list(indices)]
        self._done += samples
        for index, y in enumerate((expected[self._output], actual[self._output])):
            if self._kind == "accuracy":
                self._sums[index] += (
                    decisions(y) == (truth.argmax(axis=1) if truth.shape[1] > 1 else truth[:, 0])
                ).sum()
            else:
                self._sums[index] += np.square(y.reshape(truth.shape) - truth.astype(np.float64)).mean(axis=1).sum()

    @property
    def score(self) -> LabelScore:
        means = self._sums / self._done
        values = [100 * float(mean) if self._kind == "accuracy" else math.sqrt(mean) for mean in means]
        return LabelScore(self._output, self._kind, *values)

    def _subject(self, outputs: Outputs, samples: int) -> tuple[str, str]:
        labels = self._labels
        whole = bool((labels == np.round(labels)).all() and labels.min() >= 0)
        one_hot = whole and labels.shape[1] > 1 and bool((labels.sum(axis=1) == 1).all())
        for name, y in outputs.items():
            width = y.size // samples
            if is_classifier(y) and len(y) == samples and whole:
                indices = labels.shape[1] == 1 and (y.dtype.kind != "f" or labels.max() < max(width, 2))
                if indices or (one_hot and width == labels.shape[1]):
                    return name, "accuracy"
            if y.size == samples * labels.shape[1]:
                return name, "rmse"
        shapes = ", ".join(f"{name!r} {list(y.shape)}" for name, y in outputs.items())
        raise OxqError(
            f"The labels ({labels.shape[1]} per sample, from {labels.min():g} to {labels.max():g}) fit no output: "
            f"{shapes}. Give a class index per sample, or targets shaped like an output."
        )
