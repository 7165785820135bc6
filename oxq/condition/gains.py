"""Choose a gain for each channel of a group, so that quiet channels fill their grid as the loud ones do."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.calibrate import Statistics
from oxq.condition.noise import Ranges, importance, relative_noise
from oxq.graph import Array, Graph
from oxq.graph.grid import TOP_CODE
from oxq.graph.ops import AVERAGES, RESHAPES, clamp_bounds
from oxq.knobs import K
from oxq.plan.channels import Group

# Where zero may sit on a grid, as a share of its length.
_ZERO_PLACES = np.linspace(0.02, 0.98, 25)
_LEAST_GAIN = 1e-6


@dataclass(frozen=True)
class Rescaling:
    """The group's tensors become `(value - shift) / gain`."""

    group: Group
    gains: Array
    shifts: Array | None
    #: The share of the group's rounding noise that should remain.
    remaining: float


def rescaling(graph: Graph, group: Group, statistics: Statistics) -> Rescaling | None:
    if group.fixed or any(statistics[tensor].wild for tensor in group.axes):
        return None
    ranges = {tensor: statistics[tensor].channel_ranges for tensor in group.axes}
    if group.readers:
        weights = importance(group, ranges)
    else:
        weights = 1 / np.maximum(_by_channel(group, {t: high - low for t, (low, high) in ranges.items()}), 1e-30) ** 2
    if not (before := relative_noise(group, ranges, weights, np.ones(group.count))):
        return None
    stats = max((statistics[tensor] for tensor in group.axes), key=lambda stats: stats.values)
    # A channel's largest value is a poor guess at its next one when it has shown few, so gains are then mild.
    seen = min(stats.values, stats.rows * K("perrow", 16))
    strength = K("alpha", 0.85) * seen / (seen + K("prior", 16))
    options = []
    for shifts in (None, *([_centres(group, ranges)] if _can_shift(group) and K("shift", 1) else [])):
        moved = ranges if shifts is None else {t: (r[0] - shifts[group.channels[t]], r[1] - shifts[group.channels[t]]) for t, r in ranges.items()}
        gains = _within_limits(graph, group, moved, _gains(graph, group, moved, weights, strength))
        options.append(Rescaling(group, gains, shifts, relative_noise(group, moved, weights, gains) / before))
    return min(options, key=lambda option: option.remaining * (1 if option.shifts is None else K("shiftcost", 1.5)))


def _can_shift(group: Group) -> bool:
    layout_only = all(node.op in (*RESHAPES, "Transpose") for node in group.links)
    return layout_only and not group.gates and not any(layer.is_padded for layer in group.readers)


def _centres(group: Group, ranges: Ranges) -> Array:
    lowest = -_by_channel(group, {tensor: -low for tensor, (low, _) in ranges.items()})
    return (lowest + _by_channel(group, {tensor: high for tensor, (_, high) in ranges.items()})) / 2


def _by_channel(group: Group, values: dict[str, Array]) -> Array:
    """The largest value that any tensor gives each of the group's channels."""
    largest = np.full(group.count, -np.inf)
    for tensor, value in values.items():
        np.maximum.at(largest, group.channels[tensor], value)
    return largest


def _gains(graph: Graph, group: Group, ranges: Ranges, weights: Array, strength: float) -> Array:
    """Each tensor's grid asks for gains of its own. A few rounds settle on ones that suit them all."""
    gains = np.ones(group.count)
    live = _by_channel(group, {t: np.maximum(high, -low) for t, (low, high) in ranges.items()}) > 0
    for _ in range(int(K("rounds", 3))):
        shares = {}
        for tensor, (low, high) in ranges.items():
            channels = group.channels[tensor]
            shares[tensor] = _share_of_grid(low / gains[channels], high / gains[channels], (weights * gains**2)[channels])
            if graph.sole_reader(tensor, "Concat") and tensor not in group.entries and len(ranges) > 1:
                del shares[tensor]
        gains = np.where(live, np.maximum(gains * _by_channel(group, shares), _LEAST_GAIN), 1)
    # Dead channels keep a typical gain: they may wake, and their weights must not set the next layer's scales.
    gains = np.where(live, gains, np.median(gains[live]))
    floor = K("floor", 0.0) * np.median(gains)
    gains = np.maximum(gains, floor)
    return np.asarray((gains / gains.max()) ** strength)


def _share_of_grid(low: Array, high: Array, weights: Array) -> Array:
    """How much of the grid each channel needs, with zero placed where that suits the important channels best."""
    below, above = np.maximum(-low, 0), np.maximum(high, 0)
    if below.any() and above.any():
        needs = np.maximum(below / _ZERO_PLACES[:, None], above / (1 - _ZERO_PLACES[:, None]))
        need = needs[(needs**2 @ weights).argmin()]
    else:
        need = below + above
    return np.asarray(need / (need.max() or 1))


def _within_limits(graph: Graph, group: Group, ranges: Ranges, gains: Array) -> Array:
    for node in group.links:
        if (bounds := clamp_bounds(graph, node)) and np.isfinite(bounds[1]):
            # The Clip stays as it is. It is still exact for the channels that reach it, and out of the others' way.
            reach = np.minimum(ranges[node.output][1] * K("clipmargin", 1.0) / bounds[1], 1)
            np.maximum.at(gains, group.channels[node.output], reach)
    # A gate gets its true input back from a Mul by a uint8 constant, which must hold the gains exactly.
    return np.ceil(gains * TOP_CODE - 1e-6).clip(1) / TOP_CODE if group.gates else gains
