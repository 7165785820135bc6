"""Watch the float model on a few samples, to settle how its outputs are judged."""

from __future__ import annotations

from collections.abc import Mapping

from oxq.config import Config, by_output
from oxq.data.samples import Samples
from oxq.errors import OxqError
from oxq.graph import Array, Feed
from oxq.graph.protos import inlined, read_graph
from oxq.measure.tasks import Task, read_tasks
from oxq.measure.tasks.clues import Clues
from oxq.measure.tasks.outputs import finite, outputs_of, single_samples
from oxq.measure.tasks.task import with_rank
from oxq.measure.tasks.views import View, view_for
from oxq.models.runnable import Executable
from oxq.models.source import Source

_MOST_CALLS, _MOST_BYTES = 32, 64 << 20


def tasks_of(source: Source, reference: Executable, samples: Samples, config: Config) -> list[Task]:
    """A stream's hidden states have none, unless they are all it gives: their errors show in its other outputs."""
    states = samples.stream.hidden if samples.stream else frozenset()
    (feeds, seen), graph = _glimpse(reference, samples), read_graph(inlined(source.proto))
    names = [name for name in seen[0] if name not in states] or list(seen[0])
    kinds, thresholds = (
        by_output(option, getattr(config, option), list(source.outputs)) for option in ("task", "threshold")
    )
    for option in ("min_sqnr", "min_agreement"):
        by_output(option, getattr(config, option), list(source.outputs))
    if isinstance(config.task, Mapping):
        names += [name for name in config.task if name in states and name not in names]

    def clues_of(name: str) -> Clues:
        values = _of_one_rank([y[name] for y in seen])
        view = View() if samples.stream else view_for(feeds, values)
        unpadded = list(map(View(view.mask).of, feeds, values))
        added = list(map(view.of, feeds, values)) if view.baseline else []
        return Clues(name, unpadded, graph, bool(samples.stream), thresholds.get(name), view, added)

    outputs = list(map(clues_of, names))
    if samples.decoder and samples.decoder.logits == "logits":
        kinds = {"logits": "classes"} | kinds
    tasks = read_tasks(outputs, kinds)
    if config.min_agreement is not None and not any(task.criteria[0].unit == "decisions" for task in tasks):
        # Whoever asks for agreement takes a row of numbers for class scores.
        widths = {c: sum(size > 1 for size in c.shape[1:]) for c in outputs if c.name not in kinds}
        rows = [c.name for c, long_axes in widths.items() if long_axes == 1 or (not long_axes and c.is_probability)]
        tasks = read_tasks(outputs, kinds | dict.fromkeys(rows, "classes"))
    if thresholds and not any(hasattr(task, "threshold") and thresholds.keys() & set(task.outputs) for task in tasks):
        raise OxqError("--threshold is for boxes, a mask or keypoints, and applies to no such output. See --task.")
    return tasks


def _of_one_rank(samples: list[Array]) -> list[Array]:
    return [with_rank(finite(y), max(other.ndim for other in samples)) for y in samples]


def _glimpse(reference: Executable, samples: Samples) -> tuple[list[Feed], list[Feed]]:
    """Give the inputs of some single samples, and their outputs."""
    some, feeds, seen, size = samples[:: -(-len(samples) // _MOST_CALLS)], [], [], 0
    for call, outputs in zip(some.calls, outputs_of(reference, some), strict=True):
        for feed, sample in single_samples(call, call.read(), outputs):
            feeds.append(feed)
            seen.append(sample)
        size += sum(y.nbytes for y in outputs.values())
        if size > _MOST_BYTES:
            break
    return feeds, seen
