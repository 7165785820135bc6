"""Measure each step's error: all of it so far, what the step adds itself, and what that does to the outputs."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from oxq.graph import Array, Builder, Feed, Graph, TensorType
from oxq.graph.ops import RESHAPES, source_of
from oxq.load.samples import Samples
from oxq.progress import track
from oxq.report.layer_facts import Histogram
from oxq.runtime import in_parallel
from oxq.trace.pairing import Pairing, Step
from oxq.verify.fidelity import Comparison, decibels, numeric

# Harm takes a run of the float model for each step.
_HARM_CALLS = 4
_BINS, _HISTOGRAM_VALUES = 64, 20_000


class Totals:
    """Of one step, in memory that does not grow with the samples."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._sums: Counter[Any] = Counter()
        self._used: dict[str, Array] = {}
        self.harm = Comparison()
        self.histogram: Histogram | None = None

    def add(self, want: Array, local: Array, got: Array, raw: Feed) -> Array:
        """`local` is what float makes of the int8 model's inputs to the step. Gives the step's own error."""
        signal, local_signal = _power(want), _power(local)
        own = np.nan_to_num(got - local, posinf=0, neginf=0)
        # After a fault, the steps downstream get inputs far too large or too small, and must not be blamed for that.
        self._sums.update({"signal": signal, "noise": _power(got - want), "own": _power(own)})
        self._sums.update({"own_signal": max(signal, local_signal)})
        self._count_codes(want, local, raw)
        return np.asarray(own * math.sqrt(signal / local_signal) if local_signal > signal else own, np.float32)

    def _count_codes(self, want: Array, local: Array, raw: Feed) -> None:
        pair = self._step.pair
        for name, inner in self._step.inner.items():
            # Below the codes, the activation that follows is flat. Above them, values are lost.
            codes = raw[name].astype(np.int32) - np.iinfo(raw[name].dtype).min
            self._note(name, codes, inner.top, int((codes == inner.top).sum()))
        if not (grid := pair.grid):
            return
        gain, shift = pair.lineage.factors(want.shape)
        low, high = grid.range
        scaled = (local - shift) / gain
        beyond = int(((scaled < low - grid.scale) | (scaled > high + grid.scale)).sum())
        self._note(pair.tensor, grid.codes(raw[pair.tensor]), grid.top, beyond)
        values = ((want - shift) / gain).ravel()[:: want.size // _HISTOGRAM_VALUES | 1]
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
    def clipped(self) -> float | None:
        return max(
            (100 * self._sums[name, "clipped"] / self._sums[name, "values"] for name in self._used), default=None
        )

    @property
    def codes_used(self) -> int | None:
        return min((int(used.sum()) for used in self._used.values()), default=None)


def _power(values: Array) -> float:
    flat = values.ravel().astype(np.float64)
    return float(flat @ flat if np.isfinite(flat).all() else np.square(flat[np.isfinite(flat)]).sum())


def measure(pairing: Pairing, samples: Samples) -> list[Totals]:
    original, quantized, steps = pairing.original, pairing.quantized, pairing.steps
    totals = [Totals(step) for step in steps]
    if not steps:
        return totals
    names = [step.pair.lineage.original for step in steps]
    exact = original.session(names, pooled=False)
    rough = quantized.session((name for step in steps for name in (step.pair.tensor, *step.inner)), pooled=False)
    cut, replaced = _with_inputs(original.graph, names, add=False)
    stepwise = original.session(names, cut, pooled=False)
    # Confident probabilities hide the error of all but a few samples. Their logits show it on every one.
    disturbed, errors = _with_inputs(original.graph, names, add=True)
    watched = [source_of(disturbed, name, (*RESHAPES, "Transpose", "Softmax", "Sigmoid")) for name in disturbed.outputs]
    harmed = original.session(watched, disturbed)

    for index, sample in enumerate(track(samples, "Comparing layers", len(samples))):
        feed = original.encode(sample)
        want, raw = exact.run(feed), rough.run(quantized.encode(sample))
        restored = {
            n: s.pair.lineage.restore(raw[s.pair.tensor], want[n].shape) for n, s in zip(names, steps, strict=True)
        }
        # Where a shape depends on values, the models can disagree on it, and that step is passed over.
        got = {name: want[name] if value is None else value.astype(np.float32) for name, value in restored.items()}
        local = stepwise.run(feed | {replaced[name]: value for name, value in got.items()})
        own = {
            name: total.add(want[name], local[name], got[name], raw)
            for name, total in zip(names, totals, strict=True)
            if restored[name] is not None and want[name].size and local[name].shape == want[name].shape
        }
        if index % -(-len(samples) // _HARM_CALLS) == 0:
            calm = feed | {errors[name]: np.zeros((1,) * want[name].ndim, np.float32) for name in names}
            expected = numeric(harmed.run(calm))
            results = in_parallel(harmed.run, (calm | {errors[name]: error} for name, error in own.items()))
            for name, outputs in zip(own, results, strict=True):
                totals[names.index(name)].harm.add(expected, outputs)
    return totals


def _with_inputs(source: Graph, tensors: list[str], *, add: bool) -> tuple[Graph, dict[str, str]]:
    """A copy with a new input for each tensor, which is added to it, or else is what its readers take instead."""
    graph = source.copy()
    inputs = {name: graph.fresh(f"{name}/input") for name in tensors}
    graph.inputs += inputs.values()
    graph.outputs += [] if add else tensors
    for name, new in inputs.items():
        rank = graph.rank(name)
        graph.types[new] = TensorType(np.dtype(np.float32), None if rank is None else (None,) * rank)
        if add and (producer := graph.producer(name)):
            before = graph.fresh(f"{name}/before")
            graph.update(producer, outputs=tuple(before if output == name else output for output in producer.outputs))
            Builder(graph).op("Add", before, new, out=name)
        elif not add:
            graph.redirect(name, new, graph.readers(name))
    return graph, inputs
