"""Estimate the output error that a group's grids cause, as a function of the gains that its channels are divided by."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.calibrate import Statistics, Stats
from oxq.graph import Array, Graph
from oxq.graph.grid import TOP_CODE
from oxq.graph.layers import Layer
from oxq.noise import activation_error, weight_error
from oxq.ops import ON_CODES
from oxq.plan.channels import Group
from oxq.sensitivity import Sensitivities

# A pair-safe row reaches about this code at its largest weight.
_TYPICAL_TOP_WEIGHT = 100
_ROWS_SAMPLED = 64
_LEAST_IMPORTANCE = 0.1


@dataclass(frozen=True)
class RoundedTensor:
    """A tensor that is rounded anew, with one entry per place along its channel axis."""

    channels: Array
    #: How far each channel reaches below and above zero, and how far without its most extreme row.
    reach: Array
    next_reach: Array
    #: The error that unit noise here causes.
    importance: Array
    spans: Array
    stats: Stats


class GroupError:
    def __init__(
        self,
        graph: Graph,
        group: Group,
        statistics: Statistics,
        sensitivities: Sensitivities,
        shifts: Array | None = None,
    ) -> None:
        self.group = group
        self.tensors = []
        for tensor, channels in group.channels.items():
            if tensor not in group.entries and graph.producer(tensor, *ON_CODES):
                continue
            stats = statistics[tensor]
            shift = 0 if shifts is None else shifts[channels]
            reach, next_reach = (
                np.maximum([shift - low, high - shift], 0) for low, high in (stats.channel_ranges, stats.runners_up)
            )
            importance = _with_floor(_importance(sensitivities, tensor, len(channels)), stats)
            next_reach = np.minimum(next_reach, reach)
            spans = np.subtract(*stats.channel_ranges)
            self.tensors.append(RoundedTensor(channels, reach, next_reach, importance, spans, stats))
        self._readers = [
            (layer, *_sampled_rows(layer, sensitivities), statistics[layer.x].variance)
            for layer in group.readers
            if layer.groups == 1
        ]

    def rounding(self, gains: Array) -> float:
        total = 0.0
        for tensor in self.tensors:
            g = gains[tensor.channels]
            steps = (tensor.reach / g).max(axis=1).sum() / TOP_CODE * g
            total += activation_error(tensor.importance, steps, tensor.spans)
        return total

    def clipping(self, gains: Array, strength: float) -> float:
        """By leaving one out: what each channel's most extreme row would have lost, had the gains not known of it."""
        total = 0.0
        for tensor in self.tensors:
            g = gains[tensor.channels]
            capacity = (tensor.reach / g).max(axis=1, keepdims=True) * g
            use, next_use = (
                np.divide(r, capacity, out=np.zeros_like(r), where=capacity > 0).max(axis=0)
                for r in (tensor.reach, tensor.next_reach)
            )
            # A channel whose gain is capped does not owe it to its own range.
            shrunk = np.where(g < 1, (np.maximum(next_use, 1e-3 * use) / np.maximum(use, 1e-30)) ** strength, 1)
            excess = np.maximum(tensor.reach - capacity * shrunk, 0).max(axis=0)
            # An extreme value comes with neighbours, more of them in a larger picture.
            share = np.sqrt(tensor.stats.values / tensor.stats.rows) / tensor.stats.values
            total += share * (tensor.importance @ excess**2)
        return total

    def weights(self, gains: Array) -> float:
        """Gains widen the spread of a dense reader's weights, and so coarsen its steps."""
        total = 0.0
        for layer, peaks, importance, variance in self._readers:
            g = gains[self.group.channels[layer.x]]
            steps = (peaks * g).max(axis=1) / _TYPICAL_TOP_WEIGHT
            total += weight_error(importance, steps, (variance / g**2).sum() * layer.weights[0, 0].size)
        return total


def _importance(sensitivities: Sensitivities, tensor: str, count: int) -> Array:
    found = sensitivities[tensor].by_channel if tensor in sensitivities else np.zeros(1)
    return found if len(found) == count else np.full(count, found.sum() / count)


def _with_floor(importance: Array, stats: Stats) -> Array:
    """A channel that seems not to matter in a few samples may in the next. A loud one bears more noise for it."""
    power = np.square(np.subtract(*stats.channel_ranges))
    usual = np.median(power) or 1
    return np.asarray(importance + _LEAST_IMPORTANCE * np.median(importance) * usual / np.maximum(power, usual))


def _sampled_rows(layer: Layer, sensitivities: Sensitivities) -> tuple[Array, Array]:
    stride = -(-layer.out_channels // _ROWS_SAMPLED)
    rows = np.abs(layer.weights[::stride])
    importance = _importance(sensitivities, layer.node.output, layer.out_channels)
    return rows.reshape(*rows.shape[:2], -1).max(axis=2), np.add.reduceat(importance, range(0, len(importance), stride))
