"""One step's figures, summed call by call."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from oxq.facts.layers import Histogram
from oxq.graph import Array, Feed
from oxq.measure.sqnr import Comparison, decibels
from oxq.measure.tasks.outputs import error_shares
from oxq.measure.trace.pairing import Step

_BINS, _HISTOGRAM_VALUES = 64, 20_000


class Totals:
    """Of one step, in memory that does not grow with the samples."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._sums: Counter[Any] = Counter()
        self._used: dict[str, Array] = {}
        self.harm = Comparison()
        #: Each task's noise and signal, on each call.
        self.task_harm: list[Array] = []
        self.histogram: Histogram | None = None

    def add(self, want: Array, got: Array) -> None:
        """The two models' tensors."""
        self._sums.update({"signal": _power(want), "noise": _power(difference(got, want))})

    def add_alone(self, want: Array, got: Array, raw: Feed) -> None:
        """What the two versions of the step make of the same inputs. `raw` has the int8 model's tensors as they are."""
        self._sums.update({"own_signal": _power(want), "own": _power(difference(got, want))})
        self._count_codes(want, raw)

    def _count_codes(self, want: Array, raw: Feed) -> None:
        pair = self._step.pair
        for name, inner in self._step.inner.items():
            # Below the codes, the activation that follows is flat. Above them, values are lost.
            codes = raw[name].astype(np.int32) - np.iinfo(raw[name].dtype).min
            self._note(name, codes, inner.top, int((codes == inner.top).sum()))
        if not (grid := pair.grid):
            return
        gain, shift = pair.lineage.factors(want.shape)
        low, high = grid.range
        scaled = (want - shift) / gain
        beyond = int(((scaled < low - grid.scale) | (scaled > high + grid.scale)).sum())
        self._sums.update({"lost": _power(difference(scaled.clip(low, high), scaled) * gain)})
        self._note(pair.tensor, grid.codes(raw[pair.tensor]), grid.top, beyond)
        values = scaled.ravel()[:: want.size // _HISTOGRAM_VALUES | 1]
        values = values[np.isfinite(values)]
        if not self.histogram:
            least, most = float(values.min(initial=low)), float(values.max(initial=high))
            self.histogram = Histogram(
                least - (most - least) / 16, most + (most - least) / 16, [0] * _BINS, (low, high)
            )
        span = self.histogram.low, self.histogram.high
        self.histogram.counts[:] = (np.histogram(values.clip(*span), _BINS, span)[0] + self.histogram.counts).tolist()

    def _note(self, name: str, codes: Array, top: int, clipped: int) -> None:
        self._used[name] = self._used.get(name, False) | (np.bincount(codes.ravel(), minlength=top + 1) > 0)
        self._sums.update({(name, "clipped"): clipped, (name, "values"): codes.size})

    @property
    def sqnr_db(self) -> float:
        return decibels(self._sums["signal"], self._sums["noise"])

    @property
    def own_sqnr_db(self) -> float:
        return decibels(self._sums["own_signal"], self._sums["own"])

    @property
    def harm_db(self) -> float:
        return decibels(1, self.harm.error)

    @property
    def task_harm_db(self) -> float:
        return decibels(1, float(error_shares(np.array(self.task_harm)).sum()) if self.task_harm else 0)

    @property
    def clipped(self) -> float | None:
        return max(
            (100 * self._sums[name, "clipped"] / self._sums[name, "values"] for name in self._used), default=None
        )

    @property
    def clipping_share(self) -> float:
        return min(100 * self._sums["lost"] / self._sums["own"], 100.0) if self._sums["own"] else 0.0

    @property
    def codes_used(self) -> int | None:
        return min((int(used.sum()) for used in self._used.values()), default=None)


def difference(got: Array, want: Array) -> Array:
    with np.errstate(invalid="ignore"):  # A mask's infinities give NaN, which counts as no error.
        return np.asarray(got - want)


def _power(values: Array) -> float:
    flat = values.ravel().astype(np.float64)
    return float(flat @ flat if np.isfinite(flat).all() else np.square(flat[np.isfinite(flat)]).sum())
