"""Run a model on samples, and cut what it gives into single samples."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from oxq.data.samples import Call, Samples
from oxq.graph import Array, Feed
from oxq.measure.tasks.task import Loss, Task, with_rank
from oxq.models.runnable import Executable
from oxq.runtime import in_parallel


def outputs_of(model: Executable, samples: Samples) -> Iterator[Feed]:
    """Each call's outputs as arrays, without the rows that only filled a fixed batch."""
    run = partial(samples.decoder.decode, model.run) if samples.decoder else model.run
    results = _streamed(model, samples) if samples.stream else in_parallel(run, samples)
    for call, outputs in zip(samples.calls, results, strict=True):
        batch, arrays = call.samples + call.repeats, {name: as_tensor(y) for name, y in outputs.items()}
        yield {name: y[: call.samples] if y.shape[:1] == (batch,) else y for name, y in arrays.items()}


def _streamed(model: Executable, samples: Samples) -> Iterator[dict[str, Any]]:
    """From the stream's first frame, so that the model's errors have had their time to build up in its state."""
    assert samples.stream
    stream, calls = samples.stream, deque(samples.calls)
    while calls:  # Again for any that lie before the one just given.
        state: Feed = {}
        for frame in stream.frames:
            outputs = model.run(frame.read() | state)
            state = {name: outputs[output] for name, output in stream.states.items()}
            if frame.indices == calls[0].indices:
                yield outputs
                calls.popleft()
                if not calls or calls[0].indices <= frame.indices:
                    break


def as_tensor(output: Any) -> Array:
    if not isinstance(output, list):
        return np.zeros(0, np.float32) if output is None else np.asarray(output)
    if output and isinstance(output[0], dict):  # Each class's probability, as ZipMap gives them.
        return np.array([list(row.values()) for row in output], np.float32)
    return np.concatenate([np.ravel(item) for item in output]) if output else np.zeros(0, np.float32)


def single_samples(call: Call, *sides: Feed) -> Iterator[tuple[Feed, ...]]:
    """The call's arrays, a sample at a time. One with no row for each sample goes whole with every one."""
    count = call.samples

    def has_rows(y: Array) -> bool:
        return y.ndim > 0 and len(y) in (count, count + call.repeats)

    if count == 1 or not all(any(map(has_rows, side.values())) for side in sides if side):
        yield sides
        return
    for row in range(count):
        yield tuple({name: y[row : row + 1] if has_rows(y) else y for name, y in side.items()} for side in sides)


def finite(y: Array) -> Array:
    """NaN as zero, and an infinity as the furthest number beside it."""
    if y.dtype.kind != "f" or (is_finite := np.isfinite(y)).all():
        return y
    return np.nan_to_num(y, posinf=y[is_finite].max(initial=0), neginf=y[is_finite].min(initial=0))


def comparable(task: Task, want: Feed, got: Feed) -> tuple[Feed, Feed | None]:
    """The task's outputs, made finite. None for int8's if it has NaN or another shape where float does not."""
    want, got = (
        {name: with_rank(side[name], rank) for name, rank in zip(task.outputs, task.ranks, strict=True)}
        for side in (want, got)
    )
    first = {name: finite(y) for name, y in want.items()}
    for a, b in ((want[name], got[name]) for name in task.outputs):
        if a.shape != b.shape and (task.needs_equal_shapes or a.ndim != b.ndim):
            return first, None
        if b.dtype.kind == "f" and (np.isfinite(a) & ~np.isfinite(b) if a.shape == b.shape else ~np.isfinite(b)).any():
            return first, None
    return first, {name: finite(got[name]) for name in task.outputs}


def viewed(task: Task, feed: Feed, outputs: Feed) -> Feed:
    """Take out of the task's outputs what is no merit of the model."""
    return {name: task.view.of(feed, outputs[name]) for name in task.outputs} if task.view else outputs


def losses_of(task: Task, want: Feed, got: Feed) -> list[Loss]:
    first, second = comparable(task, want, got)
    if task.needs_equal_shapes and not first[task.outputs[0]].size:
        return [(0, 0)] * len(task.criteria)
    if second is None:
        return [(total or 1, total or 1) for _, total in task.losses(first, first)]
    return task.losses(first, second)


def stand_ins(tasks: Sequence[Task], call: Call, want: Feed, got: Feed) -> Array:
    """Each task's noise and signal on one call."""
    sums = np.zeros((len(tasks), 2))
    inputs = call.read() if any(task.view for task in tasks) else {}
    for feed, *pair in single_samples(call, inputs, want, got):
        for index, task in enumerate(tasks):
            first, second = comparable(task, *(viewed(task, feed, side) for side in pair))
            if task.needs_equal_shapes and not first[task.outputs[0]].size:
                continue
            noise, signal = task.stand_in(first, second or first)
            sums[index] += (noise if second else signal + 1, signal)
    return sums


def stand_in_errors(tasks: Sequence[Task], reference: Executable, model: Executable, samples: Samples) -> Array:
    """Each call's share of the noise over signal, with each task counting the same."""
    results = zip(samples.calls, outputs_of(reference, samples), outputs_of(model, samples), strict=True)
    return error_shares(np.array([stand_ins(tasks, *result) for result in results]))


def error_shares(sums: Array) -> Array:
    """From the `stand_ins` of each call."""
    signals = sums[:, :, 1].sum(axis=0)
    return np.asarray((sums[:, :, 0] / np.where(signals > 0, signals, 1)).mean(axis=1))
