"""One streaming pass over the samples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from oxq.calibrate.statistics import Statistics, Stats
from oxq.calibrate.stretches import Runner, cut
from oxq.graph import Feed, Graph
from oxq.graph.ops import clamp_bounds
from oxq.graph.shapes import element_counts
from oxq.plan import Placement
from oxq.plan.channels import channel_groups
from oxq.plan.windows import EVERYTHING, windows
from oxq.progress import track
from oxq.runtime import in_parallel

# Tensors are summarised and dropped about this many elements at a time.
_ELEMENTS_AT_ONCE = 4 << 20


def observe(graph: Graph, placement: Placement, calls: Sequence[Feed], *, detailed: bool) -> Statistics:
    """Statistics of every quantized tensor and every output, per channel where its channels are known."""
    axes = {name: axis for group in channel_groups(graph, placement) for name, axis in group.axes.items()}
    limits = windows(graph)
    outputs = [name for name in graph.outputs if graph.is_float(name) and name not in graph.constants]
    probes = {name: _stand_in(graph, name) for name in (*placement.quantized, *outputs)}
    axes = {probe: axes[name] for name, probe in probes.items() if name in axes}
    stops = _batches(dict.fromkeys(probes.values()), element_counts(graph, calls[0]))

    runners = []
    live = dict(calls[0])
    for stretch in cut(graph, stops):
        runners.append(Runner(graph, stretch, live))
        runners[-1].advance(live)

    def summarise(feed: Feed) -> dict[str, Stats]:
        live, found = dict(feed), {}
        for runner, stop in zip(runners, stops, strict=True):
            runner.advance(live)
            for name in stop:
                found[name] = Stats.of(live[name], axes.get(name), limits.get(name, EVERYTHING), detailed=detailed)
        return found

    total: dict[str, Stats] = {}
    for found in track(in_parallel(summarise, calls), "Calibrating", len(calls)):
        total = {name: total[name] | stats for name, stats in found.items()} if total else found
    return {name: total[probe] for name, probe in probes.items()}


def _stand_in(graph: Graph, tensor: str) -> str:
    """A tensor that only a Relu reads is seen through it. Looking there leaves the two fused."""
    while (reader := graph.sole_reader(tensor)) and clamp_bounds(graph, reader):
        tensor = reader.output
    return tensor


def _batches(tensors: Iterable[str], sizes: dict[str, int]) -> list[list[str]]:
    batches: list[list[str]] = []
    elements = _ELEMENTS_AT_ONCE
    for name in tensors:
        if elements >= _ELEMENTS_AT_ONCE:
            batches.append([])
            elements = 0
        batches[-1].append(name)
        elements += sizes.get(name, 0)
    return batches
