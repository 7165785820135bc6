"""The samples on which the two models differ most, and how a stream fares over time."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from oxq.data.samples import Samples
from oxq.facts.layers import BadSample
from oxq.graph import Feed
from oxq.measure.sqnr import Comparison
from oxq.measure.tasks import Task
from oxq.measure.tasks.classes import Classes
from oxq.measure.tasks.outputs import comparable, losses_of, outputs_of, single_samples, stand_ins
from oxq.measure.trace.pictures import pictures_of
from oxq.models.runnable import Runnable
from oxq.progress import track

_MOST, _STRETCHES = 4, 60


@dataclass(frozen=True, order=True)
class _Sample:
    """Ranked by the decisions that it lost, and then by the size of its error."""

    lost: float
    noise: float
    index: int
    task: Task = field(compare=False)
    arrays: tuple[Feed, ...] = field(compare=False)


def worst_samples(reference: Runnable, model: Runnable, tasks: Sequence[Task], samples: Samples) -> list[BadSample]:
    worst = heapq.nlargest(_MOST, _samples(reference, model, tasks, samples))
    return [_described(sample, samples) for sample in worst if sample.lost or sample.noise]


def _samples(reference: Runnable, model: Runnable, tasks: Sequence[Task], samples: Samples) -> Iterator[_Sample]:
    results = zip(samples.calls, outputs_of(reference, samples), outputs_of(model, samples), strict=True)
    for call, expected, actual in track(results, "Ranking samples", len(samples)):
        for index, (feed, want, got) in zip(
            call.indices, single_samples(call, call.read(), expected, actual), strict=False
        ):
            lost = [losses_of(task, want, got)[0][0] if task.criteria[0].unit == "decisions" else 0 for task in tasks]
            noises = stand_ins(tasks, replace(call, indices=(index,)), want, got)[:, 0]
            yield _Sample(sum(lost), float(noises.sum()), index, tasks[int(np.argmax(lost))], (feed, want, got))


def _described(sample: _Sample, samples: Samples) -> BadSample:
    (feed, want, got), task = sample.arrays, sample.task
    first, second = comparable(task, want, got)
    change, marks, classes = "int8 gave NaN, or another shape", None, None
    if second:
        change, marks = task.change(first, second), task.marks(first, second)
    if second and isinstance(task, Classes):
        a, b = map(task.decisions, task.pair(first, second))
        classes = (int(a.item()), int(b.item())) if a.size == 1 and a.dtype.kind in "biu" else None
    return BadSample(
        index=sample.index,
        sqnr_db=Comparison([(want, got)]).sqnr_db,
        file=samples.files[sample.index].name if samples.files else None,
        classes=classes,
        pictures=pictures_of(feed, *task.pair(want, got), marks),
        change=change,
    )


def along_stream(reference: Runnable, model: Runnable, tasks: Sequence[Task], samples: Samples) -> list[float]:
    """The SQNR of the judged outputs, a stretch at a time, from the stream's first frame."""
    if not samples.stream:
        return []
    frames, names = replace(samples, calls=samples.stream.frames), [name for task in tasks for name in task.outputs]
    stretches = [Comparison() for _ in range(min(_STRETCHES, len(frames)))]
    for place, (want, got) in enumerate(zip(outputs_of(reference, frames), outputs_of(model, frames), strict=True)):
        stretches[place * len(stretches) // len(frames)].add({name: want[name] for name in names}, got)
    return [stretch.sqnr_db for stretch in stretches]
