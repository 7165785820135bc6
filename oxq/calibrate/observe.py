"""One streaming pass over the samples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from oxq.calibrate.statistics import Statistics, Stats
from oxq.calibrate.stretches import Runner, cut
from oxq.graph import Array, Feed, Graph
from oxq.graph.operands import clamp_bounds
from oxq.ops import self_gate
from oxq.ops.sizes import measured_counts
from oxq.plan import Placement
from oxq.plan.channels import channel_groups
from oxq.plan.windows import EVERYTHING, Window, windows
from oxq.progress import track
from oxq.runtime import in_parallel, return_freed_memory

# Tensors are summarised and dropped about this many elements at a time.
_ELEMENTS_AT_ONCE = 4 << 20
_ELEMENTS_TOGETHER = 12 << 20
# Sessions that keep their memory between calls are faster, but a large model would keep too much.
_MOST_POOLED = 8
# For each tensor's histogram, over all calls.
_VALUES_SAMPLED = 1 << 19


def observe(placement: Placement, calls: Sequence[Feed], *, detailed: bool) -> Statistics:
    """Statistics of every quantized tensor and every output, per channel where its channels are known."""
    return_freed_memory()
    graph = placement.graph
    axes = {name: axis for group in channel_groups(placement) for name, axis in group.axes.items()}
    limits = windows(graph)
    outputs = [name for name in graph.outputs if graph.is_float(name) and name not in graph.constants]
    # The gate of a swish spans 0 to 1, which needs no looking.
    gates = {gated.gate.output: gated.x for node in placement.static if (gated := self_gate(graph, node))}
    unrounded = {layer.x: 1 for layer in placement.unrounded_layers if detailed}
    axes |= unrounded
    watched = (*placement.quantized, *unrounded, *outputs)
    probes = {name: seen_through(graph, name) for name in watched if name not in gates}
    axes = {probe: axes[name] for name, probe in probes.items() if name in axes}
    sizes = measured_counts(graph, calls[0])
    stops = stops_of(dict.fromkeys(probes.values()), sizes)

    has_large_tensors = max(sizes.values(), default=0) > _ELEMENTS_AT_ONCE
    pooled = len(stops) <= _MOST_POOLED and not has_large_tensors
    runners = [Runner(graph, stretch, pooled=pooled) for stretch in cut(graph, stops)]

    # Summarising a small tensor is mostly overhead, so a small model's calls are summarised several at a time.
    together = int(np.clip(_ELEMENTS_TOGETHER // (1 + sum(sizes.get(name, 0) for name in probes.values())), 1, 16))
    starts = range(0, len(calls), together)
    sampled = _VALUES_SAMPLED // len(starts) if detailed else 0

    def summarise(feeds: list[Feed]) -> dict[str, Stats]:
        lives = [dict(feed) for feed in feeds]
        found = {}
        for runner, stop in zip(runners, stops, strict=True):
            for live in lives:
                runner.advance(live)
            for name in stop:
                axis = axes.get(name)
                window = limits.get(name, EVERYTHING)
                parts = _stacked([live[name] for live in lives], axis, window)
                found[name] = reduce(
                    or_, (Stats.of(part, axis, window, sampled // len(parts) + detailed) for part in parts)
                )
        if has_large_tensors:
            return_freed_memory()
        return found

    total: dict[str, Stats] = {}
    for found in track(
        in_parallel(summarise, (list(calls[i : i + together]) for i in starts)), "Calibrating", len(starts)
    ):
        total = {name: total[name] | stats for name, stats in found.items()} if total else found
    statistics = {name: total[probe] for name, probe in probes.items()}
    return statistics | {gate: replace(statistics[x], low=np.zeros(1), high=np.ones(1)) for gate, x in gates.items()}


def _stacked(tensors: list[Array], axis: int | None, window: Window) -> list[Array]:
    """As one longer batch, if their first axis is free to grow."""
    first = tensors[0]
    free = first.ndim > 1 and axis != 0 and all(bound.ndim < first.ndim or len(bound) == 1 for bound in window)
    return [np.concatenate(tensors)] if free and tensors[1:] and len({t.shape[1:] for t in tensors}) == 1 else tensors


def seen_through(graph: Graph, tensor: str) -> str:
    """A tensor that only a Relu reads is seen through it. Looking there leaves the two fused."""
    while (reader := graph.sole_reader(tensor)) and clamp_bounds(graph, reader):
        tensor = reader.output
    return tensor


def stops_of(tensors: Iterable[str], sizes: dict[str, int]) -> list[list[str]]:
    batches: list[list[str]] = []
    elements = _ELEMENTS_AT_ONCE
    for name in tensors:
        if elements >= _ELEMENTS_AT_ONCE:
            batches.append([])
            elements = 0
        batches[-1].append(name)
        elements += sizes.get(name, 0)
    return batches
