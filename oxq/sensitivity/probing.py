"""Run calls forward and random probes backward, and have a function summarise each tensor's values and gradients."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from oxq.calibrate.observe import stops_of
from oxq.calibrate.stretches import Runner, cut
from oxq.graph import Array, Feed, Graph
from oxq.graph.protos import write_model
from oxq.measure.tasks import Task
from oxq.measure.tasks.outputs import as_tensor, filtered_outputs, finite
from oxq.measure.tasks.task import noise_like, power, with_rank
from oxq.ops.sizes import measured_counts
from oxq.progress import track
from oxq.runtime import Session, in_parallel, return_freed_memory
from oxq.sensitivity.backward import passable_nodes, write_backward
from oxq.sensitivity.tape import outline_of

Found = TypeVar("Found")
#: Takes a tensor's name, its values and its gradients.
Summary = Callable[[str, Array, Array], Found]

# Each shape of call needs a backward graph of its own.
_MOST_SHAPES = 6
_ENOUGH_CALLS = 0.6
# Few calls take several probes each. Large ones average over many positions, and need fewer.
_LEAST_PROBES = 24
_MOST_PROBES_A_CALL = 8
_SIGNAL_CALLS = 12
# With more elements than this in one call, memory allows only one call at a time, and one probe of it.
_LARGE_CALL = 48 << 20


def summaries(
    graph: Graph, tasks: Sequence[Task], calls: Sequence[Feed], watched: Mapping[str, str], summary: Summary[Found]
) -> Iterator[dict[str, Found]]:
    """Give each probe's summaries. `watched` has, for each tensor, the one whose values stand for it."""
    shapes = [tuple(x.shape for x in call.values()) for call in calls]
    common: dict[object, int] = {}
    for shape, count in Counter(shapes).most_common(_MOST_SHAPES):
        if sum(common.values()) <= _ENOUGH_CALLS * len(calls):
            common[shape] = count
    repeats = min(-(-_LEAST_PROBES // sum(common.values())), _MOST_PROBES_A_CALL)
    signals = _signals(graph, tasks, calls[:: -(-len(calls) // _SIGNAL_CALLS)])
    for each in common:
        numbers = [number for number, own in enumerate(shapes) if own == each]
        prober = _Prober(graph, signals, calls[numbers[0]], watched, summary)
        return_freed_memory()
        turns = range(1 if prober.is_large else repeats)
        work = [(calls[number], np.random.default_rng((number, turn))) for number in numbers for turn in turns]
        results = map(prober.run, work) if prober.is_large else in_parallel(prober.run, work)
        yield from track(results, "Computing gradients", len(work))
        del prober, results


class _Prober(Generic[Found]):
    """For the calls that have the shapes of `example`."""

    def __init__(
        self,
        graph: Graph,
        signals: Mapping[Task, float],
        example: Feed,
        watched: Mapping[str, str],
        summary: Summary[Found],
    ) -> None:
        self._signals = signals
        self._watched = watched
        self._summary = summary
        touched = [name for node in passable_nodes(graph) for name in (*node.reads, *node.outputs)]
        outlines = _outlines(graph, example, [*touched, *watched, *watched.values(), *graph.outputs])
        backward = write_backward(graph, outlines, watched)
        self._probes = backward.probes
        self._gradients = backward.gradients
        values = [watched[name] for name in backward.gradients]
        needed = [*(name for name in backward.graph.inputs if name in outlines), *backward.probes, *values]
        self._shapes = {name: outlines[name].shape for name in needed}
        self.is_large = sum(outlines[name].size for name in self._shapes) > _LARGE_CALL
        self._forward = _session(graph, [*needed, *graph.outputs], pooled=not self.is_large)

        self._stops = stops_of(backward.gradients, {name: outlines[name].size for name in backward.gradients})
        backward.graph.inputs += values
        stops = [[x for name in stop for x in (backward.gradients[name], watched[name])] for stop in self._stops]
        self._runners = [Runner(backward.graph, stretch, fixed_shapes=True) for stretch in cut(backward.graph, stops)]

    def run(self, work: tuple[Feed, np.random.Generator]) -> dict[str, Found]:
        call, rng = work
        live = call | self._forward.run(call)
        found = {}
        if self.is_large:
            return_freed_memory()
        if any(live[name].shape != shape for name, shape in self._shapes.items()):
            return {}
        probes = _probes(self._signals, live, list(self._probes), rng)
        live |= {self._probes[end]: probe for end, probe in probes.items()}
        for runner, stop in zip(self._runners, self._stops, strict=True):
            runner.advance(live)
            with np.errstate(all="ignore"):
                for name in stop:
                    found[name] = self._summary(name, live[self._watched[name]], live[self._gradients[name]])
        return found


def _outlines(graph: Graph, example: Feed, tensors: Sequence[str]) -> Feed:
    """Run one call a stretch at a time, and keep of each tensor only what the backward graph must know."""
    wanted = set(tensors)
    computed = [name for node in graph.nodes for name in node.outputs if name in wanted]
    stops = stops_of(computed, measured_counts(graph, example))
    live = dict(example)
    outlines = dict(example)
    for stretch, stop in zip(cut(graph, stops), stops, strict=True):
        Runner(graph, stretch).advance(live)
        outlines |= {name: outline_of(live[name]) for name in stop}
    return outlines


def _session(graph: Graph, tensors: list[str], *, pooled: bool = False) -> Session:
    outputs = [name for name in dict.fromkeys(tensors) if graph.producer(name)]
    return Session(write_model(graph, graph.between((), outputs), outputs=outputs), pooled=pooled)


def _outputs_of(task: Task, live: Feed) -> Feed | None:
    outputs = {name: as_tensor(live[name]) for name in task.outputs}
    if not all(y.size for y in outputs.values()):
        return None
    return {name: with_rank(finite(outputs[name]), rank) for name, rank in zip(task.outputs, task.ranks, strict=True)}


def _signals(graph: Graph, tasks: Sequence[Task], calls: Sequence[Feed]) -> dict[Task, float]:
    """Find the mean signal in one call, of each task that has any."""
    session = _session(graph, graph.outputs)
    sums = dict.fromkeys(tasks, 0.0)
    for call, outputs in zip(calls, in_parallel(session.run, calls), strict=True):
        for task in tasks:
            if (want := _outputs_of(task, graph.constants | call | outputs)) is not None:
                want = filtered_outputs(task, call, want)
                sums[task] += task.proxy_loss(want, want)[1] / len(calls)
    return {task: signal for task, signal in sums.items() if signal > 0}


def _probes(signals: Mapping[Task, float], live: Feed, ends: list[str], rng: np.random.Generator) -> Feed:
    """Draw a probe for each end. The square of its product with an error is, on average, that error over the signal.

    Each task counts the same, and so do all other ends together.
    """
    probes: Feed = {}
    tasks = [task for task in signals if set(ends) & set(task.outputs) and live.keys() >= set(task.outputs)]
    others = [end for end in ends if not any(end in task.outputs for task in tasks)]
    share = 1 / (len(tasks) + bool(others) or 1)
    for task in tasks:
        if want := _outputs_of(task, live):
            probes |= {name: np.sqrt(share / signals[task]) * probe for name, probe in task.probe(want, rng).items()}
    for end in others:
        probes[end] = noise_like(live[end], rng) * np.sqrt(share / len(others) / (power(finite(live[end])) or np.inf))
    return {end: np.asarray(probes.get(end, 0 * live[end]), np.float32).reshape(live[end].shape) for end in ends}
