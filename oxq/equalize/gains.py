"""Choose a gain for each channel of a group, so that quiet channels fill their grid as the loud ones do."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from oxq.calibrate import Statistics
from oxq.equalize.group_error import GroupError
from oxq.graph import Array, Graph
from oxq.graph.grid import TOP_CODE
from oxq.graph.operands import clamp_bounds
from oxq.ops import RESHAPES
from oxq.plan.channels import Group
from oxq.sensitivity import Sensitivities

_LEAST_GAIN = 1e-6
_SHARPNESS = np.geomspace(2, 32, 30)
# Milder forms of the full gains: raised to a power, then multiplied and capped at 1.
_STRENGTHS = (1, 0.85, 0.7, 0.5, 0.3)
_HEADROOMS = (1, 1.25, 1.6, 2.5)
# A channel that was active this seldom has shown nothing of its range.
_FEW_SIGHTINGS = 8
# A shift may cost an Add, so it has to be clearly better.
_SHIFT_HANDICAP = 1.5


@dataclass(frozen=True, eq=False)
class Rescaling:
    """The group's tensors become `(value - shift) / gain`."""

    group: Group
    gains: Array
    shifts: Array | None
    #: The expected output error with these gains, and without them.
    error: float
    before: float

    @property
    def remaining(self) -> float:
        return self.error / self.before


def rescaling(graph: Graph, group: Group, statistics: Statistics, sensitivities: Sensitivities) -> Rescaling | None:
    if group.fixed or any(statistics[tensor].wild or not statistics[tensor].values for tensor in group.axes):
        return None
    ones = np.ones(group.count)
    plain = GroupError(graph, group, statistics, sensitivities)
    if not (before := plain.rounding(ones) + plain.weights(ones)):
        return None
    options = []
    for shifts in (None, *([_centres(group, statistics)] if _can_shift(group) else [])):
        model = plain if shifts is None else GroupError(graph, group, statistics, sensitivities, shifts)
        full = _full_gains(model)
        floor = _least_gains(model, float(np.median(full)))
        caution = 1 + 2 / min(tensor.stats.rows for tensor in model.tensors)
        for strength, headroom in product(_STRENGTHS, caution * np.array(_HEADROOMS)):
            gains = _within_limits(graph, group, statistics, np.clip(headroom * full**strength, floor, 1))
            error = model.rounding(gains) + model.weights(gains) + model.clipping(gains, strength)
            options.append(Rescaling(group, gains, shifts, error, before))
    return min(options, key=lambda option: option.remaining * (1 if option.shifts is None else _SHIFT_HANDICAP))


def _can_shift(group: Group) -> bool:
    layout_only = all(node.op in (*RESHAPES, "Transpose") for node in group.links)
    return layout_only and not group.gates and not any(layer.is_padded for layer in group.readers)


def _centres(group: Group, statistics: Statistics) -> Array:
    lowest = np.full(group.count, np.inf)
    highest = np.full(group.count, -np.inf)
    for tensor, channels in group.channels.items():
        low, high = statistics[tensor].channel_ranges
        np.minimum.at(lowest, channels, low)
        np.maximum.at(highest, channels, high)
    return np.asarray((lowest + highest) / 2)


def _full_gains(model: GroupError) -> Array:
    """The gains with the least rounding noise, summed over the group's tensors.

    A smaller gain gives a channel finer steps, and widens each grid whose end it sets. The two pulls are balanced
    by iteration, with each grid's end taken as a norm over its channels that sharpens towards their maximum.
    """
    count = model.group.count
    gains = np.zeros(count)
    for tensor in model.tensors:
        np.maximum.at(gains, tensor.channels, tensor.reach.max(axis=0) / (tensor.reach.max() or 1))
    if not (live := gains > 0).any():
        return np.ones(count)
    gains = np.maximum(gains, _LEAST_GAIN)
    for sharpness in _SHARPNESS:
        finer = np.full(count, 1e-300)
        wider = np.zeros(count)
        for tensor in model.tensors:
            g = gains[tensor.channels]
            ends = (tensor.reach / g).max(axis=1, keepdims=True)
            claims = (tensor.reach / g / np.maximum(ends, 1e-300)) ** sharpness
            noise = tensor.importance * (g * ends.sum()) ** 2
            # Some weight for every channel, so that one that seems not to matter still gets a share of the grid.
            noise += 0.1 * noise.mean()
            shares = (ends * claims / np.maximum(claims.sum(axis=1, keepdims=True), 1)).sum(axis=0) / (ends.sum() or 1)
            finer += np.bincount(tensor.channels, noise, count)
            wider += np.bincount(tensor.channels, noise.sum() * shares, count)
        gains *= np.clip(wider / finer, 1e-30, 1e30) ** (1 / (sharpness + 2))
        gains = np.maximum(gains / gains[live].max(), _LEAST_GAIN)
    # Dead channels keep a typical gain: they may wake, and their weights must not set the next layer's scales.
    return np.where(live, gains, np.median(gains[live]))


def _least_gains(model: GroupError, typical: float) -> Array:
    """A channel that was mostly silent may be loud in the next sample, so it keeps much of the grid."""
    # Room costs it little, since zeros are exact. With much more, its weights would set the next layer's scales.
    roomy = min(2 * typical, 1)
    floor = np.zeros(model.group.count)
    for tensor in model.tensors:
        stats = tensor.stats
        sightings = stats.active_share * stats.independent_values
        unknown = roomy * np.minimum(_FEW_SIGHTINGS / sightings, 1)
        least = (1 - stats.active_share) ** 2 * np.maximum(stats.rows**-0.75, unknown)
        np.maximum.at(floor, tensor.channels, least)
    return floor


def _within_limits(graph: Graph, group: Group, statistics: Statistics, gains: Array) -> Array:
    for node in group.links:
        if (bounds := clamp_bounds(graph, node)) and np.isfinite(bounds[1]):
            # The Clip stays as it is. It is still exact for the channels that reach it, and out of the others' way.
            reach = np.minimum(statistics[node.output].channel_ranges[1] / bounds[1], 1)
            np.maximum.at(gains, group.channels[node.output], reach)
    # A gate gets its true input back from a Mul by a uint8 constant, which must hold the gains exactly.
    return np.ceil(gains * TOP_CODE - 1e-6).clip(1) / TOP_CODE if group.gates else gains
