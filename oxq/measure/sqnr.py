"""How far one model's outputs are from another's, summed call by call."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oxq.facts.parts import OutputFidelity
from oxq.graph import Array

Outputs = dict[str, Any]


def numeric(outputs: Outputs) -> Outputs:
    return {name: y for name, y in outputs.items() if isinstance(y, np.ndarray) and y.dtype.kind in "biuf"}


def decibels(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal and noise < math.inf else -math.inf


@dataclass
class _Totals:
    sums: Counter[Any] = field(default_factory=Counter)
    largest: float = 0.0
    is_text: bool = False

    def add(self, want: Array, got: Array) -> None:
        same_shape = want.shape == got.shape
        self.sums["shape_mismatches"] += not same_shape
        if want.dtype.kind not in "biuf":
            # Text is right or wrong: as a number, one or zero.
            self.is_text, want, got = True, np.ones(want.shape), np.asarray(want == got if same_shape else got)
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
            is_text=totals.is_text,
            shape_mismatches=sums["shape_mismatches"],
        )
