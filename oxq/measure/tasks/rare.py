"""Look through the samples that calibration would pass over, for rare results and extreme values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oxq.data.samples import Samples
from oxq.graph import Array
from oxq.measure.tasks import Task
from oxq.measure.tasks.outputs import finite, outputs_of
from oxq.models.runnable import Executable
from oxq.progress import track

# How many calls are wanted of each class and of each extreme, and how many are added at most.
_ENOUGH, _MOST_ADDED = 8, 96
# A value is extreme if it lies this share of the usual range beyond it.
_BEYOND = 0.25
_MOST_COLUMNS = 256


def rare_among(others: Samples, usual: Samples, reference: Executable, tasks: Sequence[Task]) -> Samples:
    """Pick from `others` the calls that show what the `usual` ones do not."""
    if not others:
        return others
    both, extremes, classes = usual + others, [], []
    for feed, outputs in track(
        zip(both, outputs_of(reference, both), strict=True), "Looking for rare samples", len(both)
    ):
        extremes.append([_extremes(x) for x in (*feed.values(), *outputs.values()) if x.dtype.kind == "f"])
        classes.append({(task.outputs, part) for task in tasks for part in _decided(task, outputs)})
    counts = Counter(each for found in classes[: len(usual)] for each in found)
    picked = []
    for index in range(len(usual), len(both)):
        if any(counts[each] < _ENOUGH for each in classes[index]):
            counts.update(classes[index])
            picked.append(index)
    tables = [_table(each) for each in zip(*extremes, strict=True)]
    # Where nearly every class is rare, they must not crowd out the extremes.
    outlying = list(dict.fromkeys(index for table in tables for index in _outlying(table, len(usual))))
    chosen = list(dict.fromkeys([*outlying[: _MOST_ADDED // 2], *picked]))[:_MOST_ADDED]
    return replace(others, calls=tuple(both.calls[index] for index in sorted(chosen)))


def _decided(task: Task, outputs: dict[str, Array]) -> list[int]:
    """List the classes or labels that a call's decisions have."""
    own = {name: finite(outputs[name]) for name in task.outputs}
    is_plain = all(y.size and y.ndim == rank for y, rank in zip(own.values(), task.ranks, strict=True))
    parts = task.parts(own, own) if is_plain and task.criteria[0].unit == "decisions" else None
    return [] if parts is None else list(map(int, np.flatnonzero(parts[1])))


def _extremes(x: Array) -> Array:
    """Give the lowest and the highest value of each column of a table, or of any other tensor as a whole."""
    table = finite(x).reshape(-1, x.shape[1] if x.ndim == 2 and 0 < x.shape[1] <= _MOST_COLUMNS else 1)
    return np.stack([table.min(axis=0), table.max(axis=0)]) if table.size else np.zeros((2, table.shape[1]))


def _table(extremes: Sequence[Array]) -> Array:
    """`(calls, 2, columns)`. Where calls differ in width, each has one column."""
    if len({each.shape for each in extremes}) > 1:
        extremes = [np.array([[each.min()], [each.max()]]) for each in extremes]
    return np.array(extremes, np.float64)


def _outlying(table: Array, usual: int) -> list[int]:
    """List the calls that lie furthest beyond the range of the first `usual` ones, the furthest first."""
    low, high = table[:usual, 0].min(axis=0), table[:usual, 1].max(axis=0)
    beyond = np.maximum(low - table[:, 0], table[:, 1] - high) / np.maximum(high - low, 1e-30)
    furthest = beyond.max(axis=1)
    return [int(index) for index in np.argsort(-furthest, kind="stable")[:_ENOUGH] if furthest[index] > _BEYOND]
