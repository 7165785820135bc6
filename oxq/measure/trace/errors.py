"""Measure each step's error: all of it so far, what the step adds itself, and what that does to the outputs.

A step's own error is measured on the float model's inputs, rounded. On the int8 model's, every step after a fault
would be blamed for clipping values that it should never have been given.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from oxq.data.samples import Call, Samples
from oxq.graph import Array, Builder, Feed, Graph, TensorType
from oxq.measure.sqnr import numeric
from oxq.measure.tasks.outputs import as_tensor, proxy_losses
from oxq.measure.tasks.task import Task
from oxq.measure.trace.pairing import Pair, Pairing
from oxq.measure.trace.step_statistics import StepStatistics, difference
from oxq.ops.idioms import logits_of
from oxq.ops.qdq import DQ
from oxq.progress import track
from oxq.runtime import in_parallel
from oxq.targets.protocol import Runtime

# Injecting the errors takes a run of the float model for each step, so it is done on only this many calls.
_INJECTION_CALLS = 4


def measure_steps(
    pairing: Pairing, tasks: Sequence[Task], samples: Samples, runtime: Runtime | None = None
) -> list[StepStatistics]:
    """Return the statistics of each step on these samples. With a `runtime`, the int8 model runs on that."""
    if not pairing.steps:
        return []
    statistics = {step.pair.float_tensor: StepStatistics(step) for step in pairing.steps}
    comparer = _StepComparer(pairing, runtime)
    injector = _ErrorInjector(pairing, tasks)
    injection_stride = math.ceil(len(samples) / _INJECTION_CALLS)
    for index, sample in enumerate(track(samples, "Comparing layers", len(samples))):
        float_feed = pairing.original.encode(sample)
        int8_feed = pairing.quantized.encode(sample)
        compared = comparer.compare(float_feed, int8_feed, statistics)
        if compared and index % injection_stride == 0:
            tensors, own_errors = compared
            injector.inject(samples.calls[index], float_feed, tensors, own_errors, statistics)
    return list(statistics.values())


class _StepComparer:
    """Runs each model twice on a call: as it is, and cut so that every step takes the float model's inputs."""

    def __init__(self, pairing: Pairing, runtime: Runtime | None) -> None:
        original = pairing.original
        quantized = pairing.quantized
        # By the name of their float tensor.
        self._pairs = {step.pair.float_tensor: step.pair for step in pairing.steps}
        self._stored_names = {name: _stored_tensor(quantized.graph, pair) for name, pair in self._pairs.items()}
        stored = list(self._stored_names.values())
        inner_codes = [name for step in pairing.steps for name in step.inner_codes]

        float_cut, self._float_inputs = _cut_at(original.graph, self._pairs)
        int8_cut, self._int8_inputs = _cut_at(quantized.graph, stored)
        if runtime:  # It may need the sizes.
            int8_cut.types |= {new: quantized.graph.type(name) for name, new in self._int8_inputs.items()}

        self._whole_float = original.session(self._pairs, pooled=False)
        self._cut_float = original.session(self._pairs, float_cut, pooled=False)
        self._whole_int8 = quantized.session_on(runtime, stored)
        self._cut_int8 = quantized.session_on(runtime, stored + inner_codes, int8_cut)

    def compare(
        self, float_feed: Feed, int8_feed: Feed, statistics: Mapping[str, StepStatistics]
    ) -> tuple[Feed, Feed] | None:
        """Add one call to each step's statistics, and return the float model's tensors and the steps' own errors.

        Where a shape depends on values, the models can disagree on it. The call is then passed over.
        """
        want = self._whole_float.run(float_feed)
        int8_tensors = self._whole_int8.run(int8_feed)
        got = {}
        for name in self._pairs:
            values = self._in_float_terms(name, int8_tensors, want[name].shape)
            if values is None:
                return None
            got[name] = values

        isolated_float, isolated_int8 = self._run_isolated(float_feed, int8_feed, want, int8_tensors)
        own_errors = {}
        for name, pair in self._pairs.items():
            own_want = isolated_float[name]
            own_got = self._in_float_terms(name, isolated_int8, own_want.shape)
            if own_got is None or not own_got.size:
                continue
            result = _dequantize(pair, isolated_int8[self._stored_names[name]])
            statistics[name].add_cumulative(want[name], got[name])
            statistics[name].add_isolated(own_want, own_got)
            statistics[name].add_codes(own_want, result, isolated_int8)
            if own_got.shape == want[name].shape:
                error = difference(own_got, own_want)
                own_errors[name] = np.asarray(np.nan_to_num(error, posinf=0, neginf=0))
        return want, own_errors

    def _run_isolated(self, float_feed: Feed, int8_feed: Feed, want: Feed, int8_tensors: Feed) -> tuple[Feed, Feed]:
        """Run both cut models, giving each step the float model's tensors as the int8 model would round them."""
        rounded = {}
        for name in reversed(self._pairs):  # Where pairs share a stored tensor, the first one's values stay.
            stored = self._stored_names[name]
            rounded[stored] = _as_stored(self._pairs[name], want[name], like=int8_tensors[stored])
        float_inputs = {
            new: self._in_float_terms(name, rounded, want[name].shape) for name, new in self._float_inputs.items()
        }
        int8_inputs = {self._int8_inputs[stored]: values for stored, values in rounded.items()}
        return self._cut_float.run(float_feed | float_inputs), self._cut_int8.run(int8_feed | int8_inputs)

    def _in_float_terms(self, name: str, int8_tensors: Feed, shape: tuple[int, ...]) -> Array | None:
        """Return a pair's int8 tensor in the float tensor's units and layout, or None if it cannot have that shape."""
        pair = self._pairs[name]
        values = _dequantize(pair, int8_tensors[self._stored_names[name]])
        return pair.lineage.restore(values, shape)


class _ErrorInjector:
    """The float model, with an input for each step that is added to the step's result."""

    def __init__(self, pairing: Pairing, tasks: Sequence[Task]) -> None:
        graph = pairing.original.graph.copy()
        self._error_inputs = _new_inputs(graph, [step.pair.float_tensor for step in pairing.steps])
        for name, error_input in self._error_inputs.items():
            _add_to_tensor(graph, name, error_input)
        self._tasks = tasks
        self._logits = [logits_of(graph, name) for name in graph.outputs]
        self._session = pairing.original.session([*self._logits, *graph.outputs], graph)

    def inject(
        self, call: Call, feed: Feed, tensors: Feed, errors: Feed, statistics: Mapping[str, StepStatistics]
    ) -> None:
        """Inject each step's error by itself, and add what that does to the outputs to the step's statistics."""
        zeros = {new: np.zeros((1,) * tensors[name].ndim, np.float32) for name, new in self._error_inputs.items()}
        clean_feed = feed | zeros
        expected = self._run(clean_feed)
        expected_logits = numeric({name: expected[name] for name in self._logits})

        def feeds_with_one_error() -> Iterator[Feed]:
            for name, error in errors.items():
                yield clean_feed | {self._error_inputs[name]: error}

        for name, actual in zip(errors, in_parallel(self._run, feeds_with_one_error()), strict=True):
            losses = proxy_losses(self._tasks, call, expected, actual)
            statistics[name].add_output_effect(expected_logits, actual, losses)

    def _run(self, feed: Feed) -> Feed:
        return {name: as_tensor(y) for name, y in self._session.run(feed).items()}


def _add_to_tensor(graph: Graph, name: str, addend: str) -> None:
    """Redefine a tensor as its old value plus another tensor."""
    producer = graph.producer(name)
    assert producer is not None
    before = graph.fresh(f"{name}/before")
    outputs = tuple(before if output == name else output for output in producer.outputs)
    graph.update(producer, outputs=outputs)
    Builder(graph).op("Add", before, addend, out=name)


def _stored_tensor(graph: Graph, pair: Pair) -> str:
    """Return the tensor in which the int8 model stores a pair: its codes if it is rounded, or else its floats."""
    dequantizer = graph.producer(pair.int8_tensor, DQ)
    return dequantizer.inputs[0] if dequantizer and pair.grid else pair.int8_tensor


def _dequantize(pair: Pair, stored: Array) -> Array:
    return pair.grid.values(stored) if pair.grid else stored


def _as_stored(pair: Pair, float_values: Array, like: Array) -> Array:
    """Return the float model's values as the int8 model would store them, in the layout and type of `like`."""
    values = pair.lineage.impose(float_values, _dequantize(pair, like))
    if not pair.grid:
        return values
    codes_from_zero = pair.grid.codes(np.nan_to_num(values)).astype(np.int32)
    return np.asarray(codes_from_zero + np.iinfo(like.dtype).min, like.dtype)


def _cut_at(source: Graph, tensors: Iterable[str]) -> tuple[Graph, dict[str, str]]:
    """Return a copy of the graph in which the readers of each tensor take a new input instead, and those inputs."""
    graph = source.copy()
    inputs = _new_inputs(graph, tensors)
    graph.outputs += inputs.keys()
    for name, new in inputs.items():
        graph.redirect(name, new, graph.readers(name))
    return graph, inputs


def _new_inputs(graph: Graph, tensors: Iterable[str]) -> dict[str, str]:
    """Add a graph input of the same type and rank for each tensor, and return their names by tensor."""
    inputs = {name: graph.fresh(f"{name}/input") for name in dict.fromkeys(tensors)}
    graph.inputs += inputs.values()
    for name, new in inputs.items():
        rank = graph.rank(name)
        shape = None if rank is None else (None,) * rank
        graph.types[new] = TensorType(graph.type(name).dtype, shape)
    return inputs
