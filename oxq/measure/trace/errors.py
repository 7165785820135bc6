"""Measure each step's error: all of it so far, what the step adds itself, and what that does to the outputs.

A step's own error is measured on the float model's inputs, rounded. On the int8 model's, every step after a fault
would be blamed for clipping values that it should never have been given.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from oxq.data.samples import Call, Samples
from oxq.graph import Array, Builder, Feed, Graph, TensorType
from oxq.measure.sqnr import numeric
from oxq.measure.tasks.outputs import as_tensor, stand_ins
from oxq.measure.tasks.task import Task
from oxq.measure.trace.pairing import Pair, Pairing
from oxq.measure.trace.totals import Totals, difference
from oxq.ops.idioms import logits_of
from oxq.ops.qdq import DQ
from oxq.progress import track
from oxq.runtime import in_parallel
from oxq.targets.protocol import Runtime

# Harm takes a run of the float model for each step.
_HARM_CALLS = 4


def measure(pairing: Pairing, tasks: Sequence[Task], samples: Samples, runtime: Runtime | None = None) -> list[Totals]:
    """With a `runtime`, the int8 model runs on that."""
    original, quantized = pairing.original, pairing.quantized
    totals = {step.pair.lineage.original: Totals(step) for step in pairing.steps}
    pairs = {step.pair.lineage.original: step.pair for step in pairing.steps}
    if not pairs:
        return []
    # Each pair's tensor as the int8 model holds it: as codes, if it is rounded.
    held = {name: _held(quantized.graph, pair) for name, pair in pairs.items()}
    inner = [name for step in pairing.steps for name in step.inner]
    float_cut, float_inputs = _cut(original.graph, pairs)
    int8_cut, int8_inputs = _cut(quantized.graph, held.values())
    if runtime:  # It may need the sizes.
        int8_cut.types |= {new: quantized.graph.type(name) for name, new in int8_inputs.items()}
    exact, exact_steps = (original.session(pairs, graph, pooled=False) for graph in (original.graph, float_cut))
    rough = quantized.on(runtime, held.values())
    rough_steps = quantized.on(runtime, [*held.values(), *inner], int8_cut)
    harm = _Harm(pairing, tasks)

    def restored(name: str, tensors: Feed, like: Array) -> Array | None:
        return pairs[name].lineage.restore(_values(pairs[name], tensors[held[name]]), like.shape)

    for index, sample in enumerate(track(samples, "Comparing layers", len(samples))):
        feed, int8_feed = original.encode(sample), quantized.encode(sample)
        want, raw = exact.run(feed), rough.run(int8_feed)
        got = {name: restored(name, raw, want[name]) for name in pairs}
        if any(value is None for value in got.values()):
            continue  # Where a shape depends on values, the models can disagree on it.
        clean = {held[name]: _imposed(pairs[name], want[name], raw[held[name]]) for name in reversed(pairs)}
        local = exact_steps.run(feed | {float_inputs[name]: restored(name, clean, want[name]) for name in pairs})
        alone = rough_steps.run(int8_feed | {int8_inputs[name]: value for name, value in clean.items()})
        errors = {}
        for name, pair in pairs.items():
            so_far, own = got[name], restored(name, alone, local[name])
            if so_far is not None and own is not None and own.size:
                totals[name].add(want[name], so_far)
                totals[name].add_alone(local[name], own, alone | {pair.tensor: _values(pair, alone[held[name]])})
                if own.shape == want[name].shape:
                    errors[name] = np.asarray(np.nan_to_num(difference(own, local[name]), posinf=0, neginf=0))
        if index % -(-len(samples) // _HARM_CALLS) == 0:
            harm.add(samples.calls[index], feed, want, errors, totals)
    return list(totals.values())


class _Harm:
    """The float model, with an input for each step that is added to its result."""

    def __init__(self, pairing: Pairing, tasks: Sequence[Task]) -> None:
        graph = pairing.original.graph.copy()
        self._inputs = _new_inputs(graph, (step.pair.lineage.original for step in pairing.steps))
        for name, error in self._inputs.items():
            producer, before = graph.producer(name), graph.fresh(f"{name}/before")
            assert producer is not None
            graph.update(producer, outputs=tuple(before if output == name else output for output in producer.outputs))
            Builder(graph).op("Add", before, error, out=name)
        self._tasks, self._logits = tasks, [logits_of(graph, name) for name in graph.outputs]
        self._session = pairing.original.session([*self._logits, *graph.outputs], graph)

    def _run(self, feed: Feed) -> Feed:
        return {name: as_tensor(y) for name, y in self._session.run(feed).items()}

    def add(self, call: Call, feed: Feed, tensors: Feed, errors: Feed, totals: dict[str, Totals]) -> None:
        calm = feed | {new: np.zeros((1,) * tensors[name].ndim, np.float32) for name, new in self._inputs.items()}
        expected = self._run(calm)
        logits = numeric({name: expected[name] for name in self._logits})
        results = in_parallel(self._run, (calm | {self._inputs[name]: e} for name, e in errors.items()))
        for name, outputs in zip(errors, results, strict=True):
            totals[name].harm.add(logits, outputs)
            totals[name].task_harm.append(stand_ins(self._tasks, call, expected, outputs))


def _held(graph: Graph, pair: Pair) -> str:
    source = graph.producer(pair.tensor, DQ)
    return source.inputs[0] if source and pair.grid else pair.tensor


def _values(pair: Pair, held: Array) -> Array:
    return pair.grid.values(held) if pair.grid else held


def _imposed(pair: Pair, original: Array, held: Array) -> Array:
    values = pair.lineage.impose(original, _values(pair, held))
    if not pair.grid:
        return values
    return np.asarray(pair.grid.codes(np.nan_to_num(values)).astype(np.int32) + np.iinfo(held.dtype).min, held.dtype)


def _cut(source: Graph, tensors: Iterable[str]) -> tuple[Graph, dict[str, str]]:
    """A copy in which the readers of each tensor take a new input instead."""
    graph = source.copy()
    inputs = _new_inputs(graph, tensors)
    graph.outputs += inputs
    for name, new in inputs.items():
        graph.redirect(name, new, graph.readers(name))
    return graph, inputs


def _new_inputs(graph: Graph, tensors: Iterable[str]) -> dict[str, str]:
    inputs = {name: graph.fresh(f"{name}/input") for name in dict.fromkeys(tensors)}
    graph.inputs += inputs.values()
    for name, new in inputs.items():
        rank = graph.rank(name)
        graph.types[new] = TensorType(graph.type(name).dtype, None if rank is None else (None,) * rank)
    return inputs
