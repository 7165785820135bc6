"""Compare two models' outputs number by number: signal-to-quantization-noise ratio (SQNR), cosine and errors."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxq.facts.parts import OutputFidelity
from oxq.graph import Array

Outputs = dict[str, Any]


def is_numeric(values: Array) -> bool:
    """Return whether an array holds booleans, integers or floats, rather than text."""
    return values.dtype.kind in "biuf"


def numeric(outputs: Outputs) -> Outputs:
    """Return only the outputs that are arrays of numbers."""
    return {name: y for name, y in outputs.items() if isinstance(y, np.ndarray) and is_numeric(y)}


def decibels(signal: float, noise: float) -> float:
    """Return the ratio of two powers in dB. No noise gives infinity, and no signal gives minus infinity."""
    if not noise:
        return math.inf
    if signal and noise < math.inf:
        return 10 * math.log10(signal / noise)
    return -math.inf


def dot(first: Array, second: Array) -> float:
    """Return the dot product of two vectors.

    `@` would wake BLAS's own threads, and those compete with onnxruntime's.
    """
    return float(np.einsum("i,i", first, second))


@dataclass
class _OutputSums:
    """Running sums over all calls, for one output."""

    want_power: float = 0.0
    got_power: float = 0.0
    error_power: float = 0.0
    product: float = 0.0
    count: int = 0
    max_error: float = 0.0
    #: Values that are NaN or infinite in one model, and something else in the other.
    nonfinite_mismatches: int = 0
    shape_mismatches: int = 0
    is_text: bool = False

    def add(self, want: Array, got: Array) -> None:
        if want.shape != got.shape:
            self.shape_mismatches += 1
        if not is_numeric(want):
            self.is_text = True
        want, got = _as_vectors(want, got)

        is_finite = np.isfinite(want) & np.isfinite(got)
        if not is_finite.all():
            # Where both models give the same NaN or infinity, they agree.
            agrees = (want == got) | (np.isnan(want) & np.isnan(got))
            self.nonfinite_mismatches += int((~is_finite & ~agrees).sum())
            want = want[is_finite]
            got = got[is_finite]

        error = want - got
        self.want_power += dot(want, want)
        self.got_power += dot(got, got)
        self.error_power += dot(error, error)
        self.product += dot(want, got)
        self.count += want.size
        self.max_error = max(self.max_error, float(np.abs(error).max(initial=0)))

    @property
    def noise(self) -> float:
        return math.inf if self.nonfinite_mismatches else self.error_power

    @property
    def cosine(self) -> float:
        norms = math.sqrt(self.want_power) * math.sqrt(self.got_power)
        if not norms:
            return 0.0 if self.noise else 1.0
        return min(self.product / norms, 1.0)

    def fidelity(self, name: str) -> OutputFidelity:
        return OutputFidelity(
            name=name,
            sqnr_db=decibels(self.want_power, self.noise),
            cosine=self.cosine,
            max_error=math.inf if self.nonfinite_mismatches else self.max_error,
            rmse=math.sqrt(self.noise / (self.count or 1)),
            is_text=self.is_text,
            shape_mismatches=self.shape_mismatches,
        )


def _as_vectors(want: Array, got: Array) -> tuple[Array, Array]:
    """Flatten both outputs to float64. One of the wrong shape becomes zeros, so that all of it counts as error."""
    if want.shape != got.shape:
        got = np.zeros(want.shape)
    elif not is_numeric(want):
        got = np.asarray(want == got)  # Text is right or wrong: one or zero.
    if not is_numeric(want):
        want = np.ones(want.shape)
    return want.astype(np.float64).ravel(), got.astype(np.float64).ravel()


class Comparison:
    """Accumulates the differences between two models' outputs, a call at a time."""

    def __init__(self, pairs: Iterable[tuple[Outputs, Outputs]] = ()) -> None:
        self._sums: dict[str, _OutputSums] = {}
        for expected, actual in pairs:
            self.add(expected, actual)

    def add(self, expected: Outputs, actual: Outputs) -> None:
        """Add one call. Only the outputs that `expected` names are compared."""
        for name, want in expected.items():
            sums = self._sums.setdefault(name, _OutputSums())
            sums.add(want, actual[name])

    @property
    def signals(self) -> dict[str, float]:
        """Each output's sum of squares in the first model."""
        return {name: sums.want_power for name, sums in self._sums.items()}

    @property
    def noises(self) -> dict[str, float]:
        """Each output's sum of squared errors. It is infinite if only one model gave NaN or infinity."""
        return {name: sums.noise for name, sums in self._sums.items()}

    @property
    def sqnr_db(self) -> float:
        """The SQNR of all outputs together."""
        return decibels(sum(self.signals.values()), sum(self.noises.values()))

    @property
    def error(self) -> float:
        """The mean of the outputs' noise-to-signal ratios, so that each counts the same whatever its size."""
        ratios = [sums.noise / (sums.want_power or 1) for sums in self._sums.values()]
        return sum(ratios) / (len(ratios) or 1)

    @property
    def outputs(self) -> list[OutputFidelity]:
        """The figures of each output."""
        return [sums.fidelity(name) for name, sums in self._sums.items()]
