"""Run a model on samples, cut its outputs into single samples, and have the tasks score them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from oxq.data.samples import Call, Samples, Stream
from oxq.graph import Array, Feed
from oxq.measure.tasks.postprocess import Postprocess
from oxq.measure.tasks.task import Loss, Task, with_rank
from oxq.models.runnable import Executable
from oxq.runtime import in_parallel


def outputs_of(model: Executable, samples: Samples, postprocess: Postprocess | None = None) -> Iterator[Feed]:
    """Yield each call's outputs as arrays, or what `postprocess` makes of them, without a fixed batch's filler."""
    for call, results in zip(samples.calls, _run_all(model, samples), strict=True):
        outputs = {name: as_tensor(y) for name, y in results.items()}
        if postprocess:
            outputs = postprocess(outputs, call.read())
        yield {name: _without_filler(y, call) for name, y in outputs.items()}


def paired_outputs(
    reference: Executable, model: Executable, samples: Samples, postprocess: Postprocess | None = None
) -> Iterator[tuple[Call, Feed, Feed]]:
    """Yield each call, with the outputs of the reference and of the model."""
    expected = outputs_of(reference, samples, postprocess)
    actual = outputs_of(model, samples, postprocess)
    return zip(samples.calls, expected, actual, strict=True)


def _run_all(model: Executable, samples: Samples) -> Iterator[dict[str, Any]]:
    if samples.stream:
        return _run_stream(model, samples.stream, samples.calls)
    if samples.decoder:
        return in_parallel(partial(samples.decoder.decode, model.run), samples)
    return in_parallel(model.run, samples)


def _run_stream(model: Executable, stream: Stream, calls: Sequence[Call]) -> Iterator[dict[str, Any]]:
    """Yield the outputs for some frames of a stream.

    The model runs from the stream's first frame, so that its errors have had their time to build up in its state.
    """
    waiting = deque(calls)
    while waiting:
        state: Feed = {}
        for frame in stream.frames:
            outputs = model.run(frame.read() | state)
            state = {name: outputs[output] for name, output in stream.states.items()}
            if frame.indices != waiting[0].indices:
                continue
            yield outputs
            waiting.popleft()
            if not waiting or waiting[0].indices <= frame.indices:
                break  # Any next one lies behind this frame, so start again.


def _without_filler(y: Array, call: Call) -> Array:
    batch = call.samples + call.repeats
    return y[: call.samples] if y.shape[:1] == (batch,) else y


def as_tensor(output: Any) -> Array:
    """Turn any output of onnxruntime into one array: a tensor, a sequence, a list of maps or an empty optional."""
    if output is None:
        return np.zeros(0, np.float32)
    if not isinstance(output, list):
        return np.asarray(output)
    if not output:
        return np.zeros(0, np.float32)
    if isinstance(output[0], dict):  # Each class's probability, as ZipMap gives them.
        return np.array([list(row.values()) for row in output], np.float32)
    return np.concatenate([np.ravel(item) for item in output])


def single_samples(call: Call, *groups: Feed) -> Iterator[tuple[Feed, ...]]:
    """Cut groups of a call's arrays, such as its inputs and its outputs, into single samples.

    An array with no row for each sample goes whole with every one. If a group has only such arrays, nothing is cut.
    """
    batch_sizes = (call.samples, call.samples + call.repeats)

    def is_batched(y: Array) -> bool:
        return y.ndim > 0 and len(y) in batch_sizes

    def can_cut(group: Feed) -> bool:
        return not group or any(is_batched(y) for y in group.values())

    def sample_of(group: Feed, row: int) -> Feed:
        return {name: y[row : row + 1] if is_batched(y) else y for name, y in group.items()}

    if call.samples == 1 or not all(map(can_cut, groups)):
        yield groups
        return
    for row in range(call.samples):
        yield tuple(sample_of(group, row) for group in groups)


def finite(y: Array) -> Array:
    """Replace NaN by zero, and each infinity by the furthest finite value on its side of zero."""
    if y.dtype.kind != "f":
        return y
    is_finite = np.isfinite(y)
    if is_finite.all():
        return y
    numbers = y[is_finite]
    return np.nan_to_num(y, posinf=numbers.max(initial=0), neginf=numbers.min(initial=0))


def comparable(task: Task, want: Feed, got: Feed) -> tuple[Feed, Feed | None]:
    """Return the task's outputs from both models, finite and at their full rank.

    int8's are None if they cannot be compared: they have another shape, or NaN or infinity where float's do not.
    """
    want = _own_outputs(task, want)
    got = _own_outputs(task, got)
    finite_want = {name: finite(y) for name, y in want.items()}
    if not all(_can_compare(task, want[name], got[name]) for name in task.outputs):
        return finite_want, None
    return finite_want, {name: finite(y) for name, y in got.items()}


def _own_outputs(task: Task, outputs: Feed) -> Feed:
    return {name: with_rank(outputs[name], rank) for name, rank in zip(task.outputs, task.ranks, strict=True)}


def _can_compare(task: Task, want: Array, got: Array) -> bool:
    has_same_shape = want.shape == got.shape
    if not has_same_shape and (task.needs_equal_shapes or want.ndim != got.ndim):
        return False
    if got.dtype.kind != "f":
        return True
    is_broken = ~np.isfinite(got)
    if has_same_shape:
        is_broken = is_broken & np.isfinite(want)
    return not is_broken.any()


def filtered_outputs(task: Task, feed: Feed, outputs: Feed) -> Feed:
    """Apply the task's output filter to its outputs. `feed` has the inputs that they came from."""
    if not task.output_filter:
        return outputs
    return {name: task.output_filter.apply(feed, outputs[name]) for name in task.outputs}


def _has_nothing_to_lose(task: Task, want: Feed) -> bool:
    return task.needs_equal_shapes and not want[task.outputs[0]].size


def losses_of(task: Task, want: Feed, got: Feed) -> list[Loss]:
    """Return one sample's loss for each of the task's criteria. An output that cannot be compared loses all."""
    want, usable_got = comparable(task, want, got)
    if _has_nothing_to_lose(task, want):
        return [(0, 0) if usable_got else (1, 1)] * len(task.criteria)
    if usable_got is None:
        totals = [total or 1 for _, total in task.losses(want, want)]
        return [(total, total) for total in totals]
    return task.losses(want, usable_got)


def proxy_losses(tasks: Sequence[Task], call: Call, expected: Feed, actual: Feed) -> Array:
    """Return each task's proxy loss on one call, as `(tasks, 2)`: the noise and the signal."""
    sums = np.zeros((len(tasks), 2))
    needs_inputs = any(task.output_filter for task in tasks)
    inputs = call.read() if needs_inputs else {}
    for feed, want, got in single_samples(call, inputs, expected, actual):
        for index, task in enumerate(tasks):
            sums[index] += _proxy_loss_of(task, filtered_outputs(task, feed, want), filtered_outputs(task, feed, got))
    return sums


def _proxy_loss_of(task: Task, want: Feed, got: Feed) -> Loss:
    want, usable_got = comparable(task, want, got)
    if _has_nothing_to_lose(task, want):
        return 0, 0
    if usable_got is None:
        _, signal = task.proxy_loss(want, want)
        return signal + 1, signal  # Worse than losing all, even where there is no signal.
    return task.proxy_loss(want, usable_got)


def proxy_errors(tasks: Sequence[Task], reference: Executable, model: Executable, samples: Samples) -> Array:
    """Run both models, and return each call's share of the proxy loss, as `error_shares` gives it."""
    results = paired_outputs(reference, model, samples)
    losses = [proxy_losses(tasks, call, expected, actual) for call, expected, actual in results]
    return error_shares(np.array(losses))


def error_shares(losses: Array) -> Array:
    """Return each call's share of the noise-to-signal ratio, from the `proxy_losses` of all calls.

    The shares add up to the mean of the tasks' ratios, so each task counts the same.
    """
    noises = losses[:, :, 0]
    signals = losses[:, :, 1].sum(axis=0)
    ratios = noises / np.where(signals > 0, signals, 1)
    return np.asarray(ratios.mean(axis=1))
