"""How far one model's outputs are from another's, summed call by call."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oxq.data.samples import Samples
from oxq.facts.parts import OutputFidelity
from oxq.graph import Array
from oxq.models.runnable import Executable
from oxq.runtime import in_parallel

Outputs = dict[str, Any]


def numeric(outputs: Outputs) -> Outputs:
    return {name: y for name, y in outputs.items() if isinstance(y, np.ndarray) and y.dtype.kind in "biuf"}


def outputs_of(model: Executable, samples: Samples) -> Iterator[Outputs]:
    """Each call's numeric outputs, without the rows that only filled a fixed batch."""
    for call, outputs in zip(samples.calls, in_parallel(model.run, samples), strict=True):
        batch = call.samples + call.repeats
        yield {name: y[: call.samples] if y.shape[:1] == (batch,) else y for name, y in numeric(outputs).items()}


def decibels(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal and noise < math.inf else -math.inf


def is_classifier(y: Array) -> bool:
    """Whether an output looks like one row per sample of scores, of one probability, or of one label."""
    if not y.size or not y.ndim or sum(size > 1 for size in y.shape[1:]) > 1:
        return False
    if y.size > len(y):
        return y.dtype.kind == "f" or y.dtype.name in ("int8", "uint8")
    return y.dtype.kind != "f" or bool(((y >= 0) & (y <= 1)).all())


def decisions(y: Array) -> Array:
    rows = y.reshape(len(y), -1)
    if rows.shape[1] > 1:
        return np.asarray(rows.argmax(axis=1))
    return rows[:, 0] > 0.5 if y.dtype.kind == "f" else rows[:, 0]


@dataclass
class _Totals:
    sums: Counter[Any] = field(default_factory=Counter)
    largest: float = 0.0
    classifies: bool = True

    def add(self, want: Array, got: Array) -> None:
        same_shape = want.shape == got.shape
        self.sums["shape_mismatches"] += not same_shape
        self.classifies &= is_classifier(want)
        if self.classifies:
            self.sums["decisions"] += len(want)
            self.sums["agreed"] += int((decisions(want) == decisions(got)).sum()) if same_shape else 0
        a, b = want.astype(np.float64).ravel(), got.astype(np.float64).ravel() if same_shape else np.zeros(want.size)
        if not (finite := np.isfinite(a) & np.isfinite(b)).all():
            # Where both models give the same NaN or infinity, they agree.
            self.sums["broken"] += int((~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))).sum())
            a, b = a[finite], b[finite]
        error = a - b
        # Not `@`: BLAS would wake threads of its own, and those compete with the sessions.
        factors = {"signal": (a, a), "power": (b, b), "product": (a, b), "noise": (error, error)}
        self.sums.update({key: np.einsum("i,i", *pair) for key, pair in factors.items()} | {"count": a.size})
        self.largest = max(self.largest, float(np.abs(error).max(initial=0)))

    @property
    def noise(self) -> float:
        return math.inf if self.sums["broken"] else float(self.sums["noise"])


class Comparison:
    """Feed it both models' outputs with `add`."""

    def __init__(self, pairs: Iterable[tuple[Outputs, Outputs]] = ()) -> None:
        self._totals: dict[str, _Totals] = {}
        for expected, actual in pairs:
            self.add(expected, actual)

    def add(self, expected: Outputs, actual: Outputs) -> None:
        for name, want in expected.items():
            self._totals.setdefault(name, _Totals()).add(want, actual[name])

    @property
    def signals(self) -> dict[str, float]:
        return {name: float(totals.sums["signal"]) for name, totals in self._totals.items()}

    @property
    def noises(self) -> dict[str, float]:
        return {name: totals.noise for name, totals in self._totals.items()}

    @property
    def sqnr_db(self) -> float:
        """Of all outputs together."""
        return decibels(sum(self.signals.values()), sum(self.noises.values()))

    @property
    def error(self) -> float:
        """Noise over signal, with each output counting the same whatever its size."""
        ratios = [self.noises[name] / (signal or 1) for name, signal in self.signals.items()]
        return sum(ratios) / (len(ratios) or 1)

    @property
    def outputs(self) -> list[OutputFidelity]:
        return [self._fidelity(name, totals) for name, totals in self._totals.items()]

    @staticmethod
    def _fidelity(name: str, totals: _Totals) -> OutputFidelity:
        sums = totals.sums
        norms = math.sqrt(sums["signal"]) * math.sqrt(sums["power"])
        return OutputFidelity(
            name=name,
            sqnr_db=decibels(sums["signal"], totals.noise),
            cosine=min(float(sums["product"] / norms), 1.0) if norms else float(not totals.noise),
            max_error=math.inf if sums["broken"] else totals.largest,
            rmse=math.sqrt(totals.noise / (sums["count"] or 1)),
            agreement=100 * sums["agreed"] / sums["decisions"] if totals.classifies and sums["decisions"] else None,
            shape_mismatches=sums["shape_mismatches"],
        )
