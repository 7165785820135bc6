"""Follow a stream's error over time, since it can build up in the model's state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from oxq.data.samples import Samples
from oxq.measure.sqnr import Comparison
from oxq.measure.tasks import Task
from oxq.measure.tasks.outputs import paired_outputs
from oxq.models.runnable import Runnable

_MAX_WINDOWS = 60


def sqnr_over_time(reference: Runnable, model: Runnable, tasks: Sequence[Task], samples: Samples) -> list[float]:
    """Return the SQNR of the judged outputs in equal windows over the whole stream. It is empty if there is none."""
    if not samples.stream:
        return []
    frames = replace(samples, calls=samples.stream.frames)
    names = [name for task in tasks for name in task.outputs]
    windows = [Comparison() for _ in range(min(_MAX_WINDOWS, len(frames)))]
    for index, (_, expected, actual) in enumerate(paired_outputs(reference, model, frames)):
        window = windows[index * len(windows) // len(frames)]
        window.add({name: expected[name] for name in names}, actual)
    return [window.sqnr_db for window in windows]
