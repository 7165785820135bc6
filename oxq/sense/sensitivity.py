"""What errors in one tensor do to the outputs, as a share of their signal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from oxq.calibrate import Statistics, Stats
from oxq.calibrate.observe import seen_through
from oxq.graph import Array, Feed
from oxq.measure.tasks import Task
from oxq.plan import Placement
from oxq.plan.channels import channel_groups
from oxq.sense.probing import summaries

_STEPS = 64
#: The shares of a tensor's range at which clipping is tried.
CLIPPED_AT = np.arange(5, _STEPS + 1) / _STEPS
_MOST_RUNS = 1024


@dataclass(frozen=True)
class Sensitivity:
    #: For each channel: the harm of noise with a variance of 1.
    by_channel: Array
    #: Below and above: the harm of clipping at each of `CLIPPED_AT`.
    clipping: Array | None = None
    #: How much of its range one call spans, on average.
    span: Array | None = None
    #: Of a layer's result, for each call: how much each of some equal runs of its positions matters.
    by_place: Mapping[int, Array] = field(default_factory=dict)

    def rounding(self, stats: Stats, step: float) -> float:
        """The harm of rounding to that step. It can do no worse than flatten a channel."""
        low, high = stats.channel_ranges
        spans = high - low if len(low) == len(self.by_channel) else np.inf
        return float(np.sum(self.by_channel * np.minimum(step**2 / 12, np.square(spans / 4))))


Sensitivities = Mapping[str, Sensitivity]


def sense(
    placement: Placement,
    tasks: Sequence[Task],
    calls: Sequence[Feed],
    ranges: Statistics | None = None,
) -> Sensitivities:
    """Of each rounded tensor and each layer's result. Only with `ranges` do they get more than `by_channel`.

    A tensor is missing if it reaches no output, or never had finite values.
    """
    if not placement.quantized:
        return {}
    graph = placement.graph
    groups = channel_groups(placement)
    results = dict.fromkeys((layer.node.output for group in groups for layer in group.readers), 1)
    axes = results | {name: axis for group in groups for name, axis in group.axes.items()}

    def summary(name: str, values: Array, slopes: Array) -> dict[str, Array]:
        found = {"by_channel": _squares(slopes, axes.get(name))}
        if ranges and name in ranges and values.size:
            low, high = ranges[name].range
            found["clipping"] = np.stack([_clipping(values, slopes, end) for end in (min(low, 0), max(high, 0))])
            found["span"] = np.asarray(values.max(initial=0) - values.min(initial=0))
        if ranges and name in results and slopes.size:
            found["by_place"] = _by_place(slopes)
        return found

    watched = {name: seen_through(graph, name) for name in (*placement.quantized, *axes)}
    sums: dict[str, dict[str, Array]] = {}
    counts: Counter[str] = Counter()
    maps: dict[str, dict[int, Array]] = {name: {} for name in watched}
    for call, found in summaries(graph, tasks, calls, watched, summary):
        counts.update(found.keys())
        for name, parts in found.items():
            if "by_place" in parts:
                maps[name][call] = maps[name].get(call, 0) + parts.pop("by_place")
            sums[name] = {key: part + sums.get(name, {}).get(key, 0) for key, part in parts.items()}
    return {
        name: Sensitivity(**{key: part / counts[name] for key, part in parts.items()}, by_place=maps[name])
        for name, parts in sums.items()
    }


def _squares(slopes: Array, axis: int | None) -> Array:
    shape = (1, 1, -1) if axis is None else (-1, slopes.shape[axis], int(np.prod(slopes.shape[axis + 1 :])))
    table = slopes.reshape(shape)
    return np.asarray(np.einsum("rcv,rcv->c", table, table), np.float64)


def _by_place(slopes: Array) -> Array:
    table = slopes.reshape(*slopes.shape[:2], -1)
    squares = np.einsum("rcv,rcv->rv", table, table).ravel()
    return np.asarray(np.add.reduceat(squares, range(0, len(squares), -(-len(squares) // _MOST_RUNS))))


def _clipping(values: Array, slopes: Array, end: float) -> Array:
    """Clipped neighbours all err one way, so their harms are added before they are squared."""
    first = CLIPPED_AT[0] * end
    places = np.flatnonzero(values > first if end > 0 else values < first) if end else np.zeros(0, int)
    shares, slopes = np.minimum(values.ravel()[places] / np.float32(end or 1), 1), slopes.ravel()[places]
    bins = (shares * _STEPS).astype(np.intp)
    beyond = (
        np.bincount(bins, w, _STEPS + 1)[::-1].cumsum()[::-1][-len(CLIPPED_AT) :] for w in (slopes * shares, slopes)
    )
    return np.asarray(np.square(end * (next(beyond) - CLIPPED_AT * next(beyond))))
