"""Watch the float model on a few samples, to settle how its outputs are judged."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from oxq.config import Config, by_output
from oxq.data.samples import Samples
from oxq.errors import OxqError
from oxq.graph import Array, Feed, Graph
from oxq.graph.protos import inlined, read_graph
from oxq.measure.tasks import Task, read_tasks
from oxq.measure.tasks.baseline import find_baseline
from oxq.measure.tasks.observed import ObservedOutput
from oxq.measure.tasks.output_filter import OutputFilter, find_padding
from oxq.measure.tasks.outputs import finite, outputs_of, single_samples
from oxq.measure.tasks.postprocess import Postprocess, postprocess_of
from oxq.measure.tasks.purposes import Purposes, purposes_of
from oxq.measure.tasks.task import with_rank
from oxq.models.runnable import Executable
from oxq.models.source import Source

_MAX_CALLS = 32
_MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class Shipped:
    """What the user makes of a model's outputs, and the tasks of that."""

    postprocess: Postprocess
    tasks: Sequence[Task]


def tasks_of(
    source: Source,
    reference: Executable,
    samples: Samples,
    config: Config,
    labels: Array | None,
    notice: Callable[[str], None],
) -> list[Task]:
    """Choose the tasks of a model's outputs, from what the user has said and from float's values on some samples."""
    if config.postprocess:  # The options and the labels then speak of its results.
        config = replace(config, task=None, threshold=None, min_sqnr=None, min_agreement=None)
        labels = None
    feeds, results = _run_some(reference, samples)
    graph = read_graph(inlined(source.proto))
    judged = _judged_names(list(results[0]), samples, config)
    outputs = [_observe(name, feeds, results, graph, bool(samples.stream)) for name in judged]
    return _chosen(outputs, list(source.outputs), purposes_of(outputs, source, labels, notice), config)


def shipped_of(
    reference: Executable, samples: Samples, config: Config, labels: Array | None, notice: Callable[[str], None]
) -> Shipped | None:
    """Load the user's post-processing, if there is any, and choose the tasks of its results."""
    if not (postprocess := postprocess_of(config)):
        return None
    feeds, results = _run_some(reference, samples, postprocess)
    postprocess = postprocess.with_examples(results)
    results = list(map(postprocess.conformed, results))
    names = list(results[0])
    no_graph = Graph((), (), {})
    outputs = [_observe(name, feeds, results, no_graph, bool(samples.stream)) for name in names]
    return Shipped(postprocess, _chosen(outputs, names, purposes_of(outputs, None, labels, notice), config))


def _chosen(outputs: list[ObservedOutput], names: list[str], purposes: Purposes, config: Config) -> list[Task]:
    """Choose the outputs' tasks, and refuse the options that fit none. `names` are those that an option may give."""
    kinds = by_output("task", config.task, names)
    thresholds = by_output("threshold", config.threshold, names)
    # Refuse a limit on an output that does not exist now, before the long work.
    by_output("min_sqnr", config.min_sqnr, names)
    by_output("min_agreement", config.min_agreement, names)
    outputs = [replace(each, threshold=thresholds.get(each.name), purpose=purposes.get(each.name)) for each in outputs]
    tasks = read_tasks(outputs, kinds)

    if config.min_agreement is not None and not any(task.makes_decisions for task in tasks):
        # Whoever asks for agreement takes a row of numbers for class scores.
        rows = [output.name for output in outputs if output.name not in kinds and _could_be_class_scores(output)]
        tasks = read_tasks(outputs, kinds | dict.fromkeys(rows, "classes"))
    if thresholds and not any(_uses_threshold(task, thresholds) for task in tasks):
        raise OxqError("--threshold is for boxes, a mask or keypoints, and applies to no such output. See --task.")
    return tasks


def _run_some(
    reference: Executable, samples: Samples, postprocess: Postprocess | None = None
) -> tuple[list[Feed], list[Feed]]:
    """Run evenly spaced calls, and return the inputs and the outputs of each single sample in them."""
    stride = math.ceil(len(samples) / _MAX_CALLS)
    some = samples[::stride]
    feeds = []
    results = []
    total_bytes = 0
    for call, outputs in zip(some.calls, outputs_of(reference, some, postprocess), strict=True):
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
    name: str, feeds: Sequence[Feed], results: Sequence[Feed], graph: Graph, is_stream: bool
) -> ObservedOutput:
    """Collect what is known of one output, from the results for each feed."""
    arrays = [result[name] for result in results]
    rank = max(y.ndim for y in arrays)
    arrays = [with_rank(finite(y), rank) for y in arrays]
    output_filter = OutputFilter()
    if not is_stream:
        output_filter = replace(find_padding(feeds, arrays), baseline=find_baseline(graph, name, feeds, arrays))
    unpadded = list(map(output_filter.padding_only().apply, feeds, arrays))
    corrections = list(map(output_filter.apply, feeds, arrays)) if output_filter.baseline else []
    return ObservedOutput(name, unpadded, graph, feeds, is_stream, output_filter=output_filter, corrections=corrections)


def _could_be_class_scores(output: ObservedOutput) -> bool:
    if not output.long_axes:
        return output.is_probability
    return len(output.long_axes) == 1


def _uses_threshold(task: Task, names: Iterable[str]) -> bool:
    return hasattr(task, "threshold") and any(name in task.outputs for name in names)
