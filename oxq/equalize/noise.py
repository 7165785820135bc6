"""Estimate, from statistics and weights alone, the error that a group's grids cause in the layers that read it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.calibrate import Statistics, Stats
from oxq.graph import Array, Graph, Node
from oxq.graph.grid import TOP_CODE
from oxq.graph.layers import Layer
from oxq.ops import ON_CODES
from oxq.plan.channels import Group

# A pair-safe row reaches about this code at its largest weight.
_TYPICAL_TOP_WEIGHT = 100
_ROWS_SAMPLED = 64


def step_of(low: Array, high: Array) -> float:
    return float(max(high.max(), 0) - min(low.min(), 0)) / TOP_CODE


def reader_weights(group: Group, layer: Layer, outputs: Array | None = None) -> Array:
    """How strongly the layer passes on noise in each of the group's channels, given how much its `outputs` count."""
    squares = np.square(layer.weights).reshape(*layer.weights.shape[:2], -1).sum(axis=2, dtype=np.float64)
    weighted = squares if outputs is None else squares * outputs[:, None]
    by_input = weighted.reshape(layer.groups, -1, squares.shape[1]).sum(axis=1)
    return np.bincount(group.channels[layer.x], by_input.ravel(), group.count)


@dataclass(frozen=True)
class RoundedTensor:
    """A tensor that is rounded anew, with one entry per place along its channel axis."""

    channels: Array
    #: How far each channel reaches below and above zero, and how far without its most extreme row.
    reach: Array
    next_reach: Array
    #: The error that unit noise here causes.
    importance: Array
    stats: Stats


class NoiseModel:
    """Errors are relative to the readers' outputs, and are functions of the gains that the channels are divided by."""

    def __init__(self, graph: Graph, group: Group, statistics: Statistics, shifts: Array | None = None) -> None:
        self.group = group
        outputs = {layer.node: _output_importance(layer, statistics) for layer in group.readers}
        weights = {layer.node: reader_weights(group, layer, outputs[layer.node]) for layer in group.readers}
        self.tensors = []
        for tensor, channels in group.channels.items():
            if tensor not in group.entries and graph.producer(tensor, *ON_CODES):
                continue
            stats, shift = statistics[tensor], 0 if shifts is None else shifts[channels]
            reach, next_reach = (
                np.maximum([shift - low, high - shift], 0) for low, high in (stats.channel_ranges, stats.runners_up)
            )
            reached = [weights[node] for node in _downstream(graph, group, tensor) if node in weights]
            importance = np.sum([np.zeros(group.count), *reached], axis=0)[channels]
            if tensor in group.exits or not importance.any():
                # What float readers make of it is unknown, so each channel counts against its own size.
                power = stats.variance + np.square(reach.max(axis=0) / 8)
                importance = importance + 1 / len(channels) / np.maximum(power, 1e-8 * power.max() or 1)
            self.tensors.append(RoundedTensor(channels, reach, np.minimum(next_reach, reach), importance, stats))
        self._readers = [
            (layer, *_sampled_rows(layer, outputs[layer.node]), statistics[layer.x].variance)
            for layer in group.readers
            if layer.groups == 1
        ]

    def rounding(self, gains: Array) -> float:
        total = 0.0
        for tensor in self.tensors:
            g = gains[tensor.channels]
            steps = (tensor.reach / g).max(axis=1).sum() / TOP_CODE * g
            # Rounding can do no worse than erase a channel.
            total += tensor.importance @ np.minimum(
                steps**2 / 12 * tensor.stats.active_share, tensor.reach.max(axis=0) ** 2
            )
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
            total += importance @ steps**2 / 12 * (variance / g**2).sum() * layer.weights[0, 0].size
        return total


def _output_importance(layer: Layer, statistics: Statistics) -> Array:
    """Noise in an output counts against the usual variance of the layer's outputs, as often as it is not shut off."""
    stats = statistics.get(layer.node.output)
    if stats is not None and len(stats.low) == layer.out_channels and stats.variance.any():
        variance, active = stats.variance, stats.active_share
    else:
        squares = np.square(layer.weights) * layer.by_input(statistics[layer.x].variance)
        variance, active = squares.reshape(layer.out_channels, -1).sum(axis=1), np.ones(layer.out_channels)
    usual = np.median(variance[variance > 0]) if variance.any() else 1
    # A far louder output will get a gain of its own, and then bears more noise.
    return np.asarray(active / (usual + variance / 10) / layer.out_channels)


def _sampled_rows(layer: Layer, importance: Array) -> tuple[Array, Array]:
    stride = -(-layer.out_channels // _ROWS_SAMPLED)
    rows = np.abs(layer.weights[::stride])
    return rows.reshape(*rows.shape[:2], -1).max(axis=2), importance[::stride] * stride


def _downstream(graph: Graph, group: Group, tensor: str) -> list[Node]:
    """The nodes that noise in `tensor` reaches. A global pool averages it away."""
    reached: dict[Node, None] = {}
    pending = [tensor]
    while pending:
        for node in graph.readers(pending.pop()):
            if node not in reached and node in group.links and node.op != "GlobalAveragePool":
                pending += node.outputs
            reached[node] = None
    return list(reached)
