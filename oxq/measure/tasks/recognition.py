"""Watch the float model on a few samples, to settle how its outputs are judged."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from oxq.config import Config, by_output
from oxq.data.samples import Samples
from oxq.errors import OxqError
from oxq.graph import Array, Feed, Graph
from oxq.graph.protos import inlined, read_graph
from oxq.measure.tasks import Task, read_tasks
from oxq.measure.tasks.observed import ObservedOutput
from oxq.measure.tasks.output_filter import OutputFilter, find_filter
from oxq.measure.tasks.outputs import finite, outputs_of, single_samples
from oxq.measure.tasks.task import with_rank
from oxq.models.runnable import Executable
from oxq.models.source import Source

_MAX_CALLS = 32
_MAX_BYTES = 64 << 20


def tasks_of(source: Source, reference: Executable, samples: Samples, config: Config) -> list[Task]:
    """Choose the tasks of a model's outputs, from the user's options and from float's values on some samples."""
    feeds, results = _run_some(reference, samples)
    graph = read_graph(inlined(source.proto))
    all_names = list(source.outputs)
    kinds = by_output("task", config.task, all_names)
    thresholds = by_output("threshold", config.threshold, all_names)
    # Refuse a limit on an output that does not exist now, before the long work.
    by_output("min_sqnr", config.min_sqnr, all_names)
    by_output("min_agreement", config.min_agreement, all_names)
    if samples.decoder and samples.decoder.logits == "logits":
        kinds = {"logits": "classes"} | kinds

    outputs = []
    for name in _judged_names(list(results[0]), samples, config):
        arrays = [result[name] for result in results]
        outputs.append(_observe(name, feeds, arrays, graph, bool(samples.stream), thresholds.get(name)))
    tasks = read_tasks(outputs, kinds)

    if config.min_agreement is not None and not any(task.makes_decisions for task in tasks):
        # Whoever asks for agreement takes a row of numbers for class scores.
        rows = [output.name for output in outputs if output.name not in kinds and _could_be_class_scores(output)]
        tasks = read_tasks(outputs, kinds | dict.fromkeys(rows, "classes"))
    if thresholds and not any(_uses_threshold(task, thresholds) for task in tasks):
        raise OxqError("--threshold is for boxes, a mask or keypoints, and applies to no such output. See --task.")
    return tasks


def _run_some(reference: Executable, samples: Samples) -> tuple[list[Feed], list[Feed]]:
    """Run evenly spaced calls, and return the inputs and the outputs of each single sample in them."""
    stride = math.ceil(len(samples) / _MAX_CALLS)
    some = samples[::stride]
    feeds = []
    results = []
    total_bytes = 0
    for call, outputs in zip(some.calls, outputs_of(reference, some), strict=True):
        for feed, result in single_samples(call, call.read(), outputs):
            feeds.append(feed)
            results.append(result)
        total_bytes += sum(y.nbytes for y in outputs.values())
        if total_bytes > _MAX_BYTES:
            break
    return feeds, results


def _judged_names(names: list[str], samples: Samples, config: Config) -> list[str]:
    """List the outputs that get a task.

    A stream's hidden states get none, since their errors show in its other outputs. That is unless they are all that
    it gives, or the user names a task for them.
    """
    states = samples.stream.hidden if samples.stream else frozenset()
    judged = [name for name in names if name not in states] or names
    named = config.task if isinstance(config.task, Mapping) else {}
    return judged + [name for name in named if name in states and name not in judged]


def _observe(
    name: str, feeds: Sequence[Feed], arrays: Sequence[Array], graph: Graph, is_stream: bool, threshold: float | None
) -> ObservedOutput:
    """Collect what is known of one output, from its value on each feed."""
    rank = max(y.ndim for y in arrays)
    arrays = [with_rank(finite(y), rank) for y in arrays]
    output_filter = OutputFilter() if is_stream else find_filter(feeds, arrays)
    unpadded = list(map(output_filter.padding_only().apply, feeds, arrays))
    corrections = list(map(output_filter.apply, feeds, arrays)) if output_filter.baseline else []
    return ObservedOutput(name, unpadded, graph, is_stream, threshold, output_filter, corrections)


def _could_be_class_scores(output: ObservedOutput) -> bool:
    if not output.long_axes:
        return output.is_probability
    return len(output.long_axes) == 1


def _uses_threshold(task: Task, names: Iterable[str]) -> bool:
    return hasattr(task, "threshold") and any(name in task.outputs for name in names)
