"""Run calls forward, and random probes back, and have a function summarise each tensor's values and slopes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from oxq.calibrate.observe import stops_of
from oxq.calibrate.stretches import Runner, cut
from oxq.graph import Array, Feed, Graph, TensorType
from oxq.graph.protos import write_model
from oxq.measure.running import as_tensor, finite
from oxq.measure.tasks import Task
from oxq.measure.tasks.task import noise_like, power, with_rank
from oxq.progress import track
from oxq.runtime import Session, in_parallel, return_freed_memory
from oxq.sense.backward import passable_nodes, write_backward

#: Takes a tensor's name, its values and the slopes in it.
Summary = Callable[[str, Array, Array], dict[str, Array]]

# Each shape of call needs a graph of its own. Few calls take several probes each.
_MOST_SHAPES, _LEAST_PROBES, _MOST_PROBES_A_CALL = 6, 24, 8
_SIGNAL_CALLS = 12
# Beyond this many elements in one call, memory allows only one call at a time.
_MOST_SIDE_BY_SIDE = 48 << 20


def summaries(
    graph: Graph, tasks: Sequence[Task], calls: Sequence[Feed], watched: Mapping[str, str], summary: Summary
) -> Iterator[tuple[int, dict[str, dict[str, Array]]]]:
    """Of each probe, with its call's place. `watched` gives, for each tensor, the one whose values stand for it."""
    shapes = [tuple(x.shape for x in call.values()) for call in calls]
    common = dict(Counter(shapes).most_common(_MOST_SHAPES))
    repeats = min(-(-_LEAST_PROBES // sum(common.values())), _MOST_PROBES_A_CALL)
    signals = _signals(graph, tasks, calls[:: -(-len(calls) // _SIGNAL_CALLS)])
    for shape in common:
        places = [place for place, own in enumerate(shapes) if own == shape]
        prober = _Prober(graph, signals, calls[places[0]], watched, summary)
        return_freed_memory()
        turns = [(place, turn) for place in places for turn in range(repeats)]
        work = ((calls[place], np.random.default_rng((place, turn))) for place, turn in turns)
        results = map(prober.run, work) if prober.elements > _MOST_SIDE_BY_SIDE else in_parallel(prober.run, work)
        yield from zip((place for place, _ in turns), track(results, "Tracing what matters", len(turns)), strict=True)


class _Prober:
    """For the calls that have the shapes of `example`."""

    def __init__(
        self, graph: Graph, signals: Mapping[Task, float], example: Feed, watched: Mapping[str, str], summary: Summary
    ) -> None:
        self._signals, self._watched, self._summary = signals, watched, summary
        touched = [name for node in passable_nodes(graph) for name in (*node.reads, *node.outputs)]
        everything = example | _session(graph, [*touched, *watched, *watched.values(), *graph.outputs]).run(example)
        backward = write_backward(graph, everything, watched)
        self._probes, self._slopes = backward.probes, backward.slopes
        read = [name for name in backward.graph.inputs if name in everything]
        self._values = [watched[name] for name in backward.slopes]
        needed = [*read, *backward.probes, *self._values]
        self._shapes = {name: everything[name].shape for name in needed}
        self._forward = _session(graph, [*needed, *graph.outputs], pooled=True)
        self.elements = sum(everything[name].size for name in self._shapes)

        self._stops = stops_of(backward.slopes, {name: everything[name].size for name in backward.slopes})
        backward.graph.inputs += self._values
        stops = [[x for name in stop for x in (backward.slopes[name], watched[name])] for stop in self._stops]
        live = everything | {probe: everything[end] for end, probe in backward.probes.items()}
        self._runners = []
        for stretch in cut(backward.graph, stops):
            for name in stretch.inputs:
                backward.graph.types[name] = TensorType(live[name].dtype, live[name].shape)
            self._runners.append(Runner(backward.graph, stretch, live))
            self._runners[-1].advance(live)

    def run(self, work: tuple[Feed, np.random.Generator]) -> dict[str, dict[str, Array]]:
        call, rng = work
        live, found = call | self._forward.run(call), {}
        if any(live[name].shape != shape for name, shape in self._shapes.items()):
            return {}
        probes = _probes(self._signals, live, list(self._probes), rng)
        live |= {self._probes[end]: probe for end, probe in probes.items()}
        for runner, stop in zip(self._runners, self._stops, strict=True):
            runner.advance(live)
            for name in stop:
                with np.errstate(all="ignore"):
                    parts = self._summary(name, live[self._watched[name]], live[self._slopes[name]])
                if all(np.isfinite(part).all() for part in parts.values()):
                    found[name] = parts
        return found


def _session(graph: Graph, tensors: list[str], *, pooled: bool = False) -> Session:
    outputs = [name for name in dict.fromkeys(tensors) if graph.producer(name)]
    return Session(write_model(graph, graph.between((), outputs), outputs=outputs), pooled=pooled)


def _outputs_of(task: Task, live: Feed) -> Feed | None:
    outputs = {name: as_tensor(live[name]) for name in task.outputs}
    if not all(y.size for y in outputs.values()):
        return None
    return {name: with_rank(finite(outputs[name]), rank) for name, rank in zip(task.outputs, task.ranks, strict=True)}


def _signals(graph: Graph, tasks: Sequence[Task], calls: Sequence[Feed]) -> dict[Task, float]:
    """The mean signal in one call, of each task that has any."""
    session, sums = _session(graph, graph.outputs), dict.fromkeys(tasks, 0.0)
    for call, outputs in zip(calls, in_parallel(session.run, calls), strict=True):
        for task in tasks:
            if want := _outputs_of(task, graph.constants | call | outputs):
                sums[task] += task.stand_in(want, want)[1] / len(calls)
    return {task: signal for task, signal in sums.items() if signal > 0}


def _probes(signals: Mapping[Task, float], live: Feed, ends: list[str], rng: np.random.Generator) -> Feed:
    """The square of a probe's product with an error is, on average, that error over the signal.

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
