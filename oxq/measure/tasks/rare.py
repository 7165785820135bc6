"""Look through the samples that calibration would pass over, for rare classes and extreme values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oxq.data.samples import Samples
from oxq.graph import Array, Feed
from oxq.measure.tasks import Task
from oxq.measure.tasks.outputs import finite, outputs_of
from oxq.measure.tasks.task import TINY
from oxq.models.runnable import Executable
from oxq.progress import track

# How many calls are wanted of each class, and of each tensor's extremes.
_ENOUGH_CALLS = 8
_MAX_ADDED_CALLS = 96
# A value is an outlier if it lies this share of the usual range beyond it.
_OUTLIER_DISTANCE = 0.25
_MAX_COLUMNS = 256

#: A task's outputs, and the index of one of its classes or labels.
_ClassKey = tuple[tuple[str, ...], int]


def rare_among(others: Samples, usual: Samples, reference: Executable, tasks: Sequence[Task]) -> Samples:
    """Pick from `others` the calls with classes or extreme values that the `usual` ones lack."""
    if not others:
        return others
    samples = usual + others
    ranges_by_call = []
    classes_by_call = []
    results = zip(samples, outputs_of(reference, samples), strict=True)
    for feed, outputs in track(results, "Looking for rare samples", len(samples)):
        tensors = [*feed.values(), *outputs.values()]
        ranges_by_call.append([_column_ranges(x) for x in tensors if x.dtype.kind == "f"])
        classes_by_call.append({(task.outputs, index) for task in tasks for index in _classes_in(task, outputs)})

    # Where nearly every class is rare, the classes must not crowd out the outliers.
    outliers = _calls_with_outliers(ranges_by_call, len(usual))[: _MAX_ADDED_CALLS // 2]
    rare_classes = _calls_with_rare_classes(classes_by_call, len(usual))
    chosen = list(dict.fromkeys(outliers + rare_classes))[:_MAX_ADDED_CALLS]
    return replace(others, calls=tuple(samples.calls[index] for index in sorted(chosen)))


def _classes_in(task: Task, outputs: Feed) -> list[int]:
    """List the classes or labels that a call's decisions have."""
    if not task.makes_decisions:
        return []
    for name, rank in zip(task.outputs, task.ranks, strict=True):
        if not outputs[name].size or outputs[name].ndim != rank:
            return []
    own = {name: finite(outputs[name]) for name in task.outputs}
    part_losses = task.part_losses(own, own)
    if part_losses is None:
        return []
    _, totals = part_losses
    return [int(index) for index in np.flatnonzero(totals)]


def _calls_with_rare_classes(classes_by_call: Sequence[set[_ClassKey]], usual_count: int) -> list[int]:
    """List the calls after the usual ones that add to a class of which there are not yet enough."""
    counts: Counter[_ClassKey] = Counter()
    for classes in classes_by_call[:usual_count]:
        counts.update(classes)
    picked = []
    for index in range(usual_count, len(classes_by_call)):
        classes = classes_by_call[index]
        if any(counts[key] < _ENOUGH_CALLS for key in classes):
            counts.update(classes)
            picked.append(index)
    return picked


def _column_ranges(x: Array) -> Array:
    """Return the lowest and the highest value of each column, as two rows. Anything but a table is one column."""
    is_table = x.ndim == 2 and 0 < x.shape[1] <= _MAX_COLUMNS
    columns = x.shape[1] if is_table else 1
    if not x.size:
        return np.zeros((2, columns))
    table = finite(x).reshape(-1, columns)
    return np.stack([table.min(axis=0), table.max(axis=0)])


def _calls_with_outliers(ranges_by_call: Sequence[Sequence[Array]], usual_count: int) -> list[int]:
    """List the calls that take any tensor far beyond its range on the usual ones."""
    calls = []
    for tensor_ranges in zip(*ranges_by_call, strict=True):
        calls += _furthest_calls(_stacked(tensor_ranges), usual_count)
    return list(dict.fromkeys(calls))


def _stacked(ranges: Sequence[Array]) -> Array:
    """Stack one tensor's ranges as `(calls, 2, columns)`. Where calls differ in width, all get one column."""
    if len({each.shape for each in ranges}) > 1:
        ranges = [np.array([[each.min()], [each.max()]]) for each in ranges]
    return np.array(ranges, np.float64)


def _furthest_calls(ranges: Array, usual_count: int) -> list[int]:
    """List the few calls that lie furthest beyond the range of the usual ones, the furthest first."""
    lows = ranges[:, 0]
    highs = ranges[:, 1]
    usual_low = lows[:usual_count].min(axis=0)
    usual_high = highs[:usual_count].max(axis=0)
    excess = np.maximum(usual_low - lows, highs - usual_high)
    distances = (excess / np.maximum(usual_high - usual_low, TINY)).max(axis=1)
    furthest = np.argsort(-distances, kind="stable")[:_ENOUGH_CALLS]
    return [int(index) for index in furthest if distances[index] > _OUTLIER_DISTANCE]
