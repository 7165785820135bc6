"""Find the samples on which the two models differ most."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oxq.data.samples import Samples
from oxq.facts.layers import BadSample
from oxq.graph import Feed
from oxq.measure.sqnr import Comparison
from oxq.measure.tasks import Task
from oxq.measure.tasks.classes import Classes
from oxq.measure.tasks.outputs import comparable, losses_of, paired_outputs, proxy_losses, single_samples
from oxq.measure.tasks.span import Span
from oxq.measure.trace.pictures import pictures_of
from oxq.models.runnable import Runnable
from oxq.progress import track

_MAX_SAMPLES = 4


@dataclass(frozen=True)
class _ScoredSample:
    index: int
    lost_decisions: float
    proxy_noise: float
    #: The one that lost the most decisions.
    task: Task
    feed: Feed
    want: Feed
    got: Feed

    def badness(self) -> tuple[float, float, int]:
        return self.lost_decisions, self.proxy_noise, self.index


def worst_samples(reference: Runnable, model: Runnable, tasks: Sequence[Task], samples: Samples) -> list[BadSample]:
    """Return the few samples that lose most decisions, and among equals those with the largest error."""
    scored = _scored_samples(reference, model, tasks, samples)
    worst = heapq.nlargest(_MAX_SAMPLES, scored, key=_ScoredSample.badness)
    return [_describe(sample, samples) for sample in worst if sample.lost_decisions or sample.proxy_noise]


def _scored_samples(
    reference: Runnable, model: Runnable, tasks: Sequence[Task], samples: Samples
) -> Iterator[_ScoredSample]:
    results = paired_outputs(reference, model, samples)
    for call, expected, actual in track(results, "Ranking samples", len(samples)):
        singles = single_samples(call, call.read(), expected, actual)
        # A call that cannot be cut into samples goes by the index of its first.
        for index, (feed, want, got) in zip(call.indices, singles, strict=False):
            lost = [_lost_decisions(task, want, got) for task in tasks]
            worst_task = tasks[int(np.argmax(lost))]
            noises = proxy_losses(tasks, replace(call, indices=(index,)), want, got)[:, 0]
            yield _ScoredSample(index, sum(lost), float(noises.sum()), worst_task, feed, want, got)


def _lost_decisions(task: Task, want: Feed, got: Feed) -> float:
    if not task.makes_decisions:
        return 0
    lost, _ = losses_of(task, want, got)[0]
    return lost


def _describe(sample: _ScoredSample, samples: Samples) -> BadSample:
    task = sample.task
    want, got = comparable(task, sample.want, sample.got)
    change = "int8 gave NaN, or another shape"
    overlay = None
    classes = None
    if got:
        change = task.describe_change(want, got)
        overlay = task.overlay(want, got)
        classes = _top_classes(task, want, got)
    want_y, got_y = task.pair(sample.want, sample.got)
    return BadSample(
        index=sample.index,
        sqnr_db=Comparison([(sample.want, sample.got)]).sqnr_db,
        file=samples.files[sample.index].name if samples.files else None,
        classes=classes,
        pictures=pictures_of(sample.feed, want_y, got_y, overlay),
        change=change,
    )


def _top_classes(task: Task, want: Feed, got: Feed) -> tuple[int, int] | None:
    """Return float's class and int8's, if the task chooses one class index for the sample."""
    if not isinstance(task, Classes) or isinstance(task, Span):
        return None
    want_choice, got_choice = task.both_choices(want, got)
    if want_choice.size != 1 or want_choice.dtype.kind not in "biu":
        return None
    return int(want_choice.item()), int(got_choice.item())
