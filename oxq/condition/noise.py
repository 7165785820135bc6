"""Estimate, from ranges and weights alone, what a shared grid costs the channels of a group."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array
from oxq.graph.grid import TOP_CODE
from oxq.graph.layers import Layer
from oxq.plan.channels import Group

#: The lowest and highest value of each channel, by tensor.
Ranges = dict[str, tuple[Array, Array]]
# A channel's range is taken to span this many standard deviations.
_DEVIATIONS = 6


def step_of(low: Array, high: Array) -> float:
    return float(max(high.max(), 0) - min(low.min(), 0)) / TOP_CODE


def reader_weights(group: Group, layer: Layer) -> Array:
    """How strongly the layer passes on noise in each of the group's channels."""
    squares = np.square(layer.weights, dtype=np.float64).reshape(layer.groups, -1, layer.weights.shape[1], layer.weights[0, 0].size)
    return np.bincount(group.channels[layer.x], squares.sum(axis=(1, 3)).ravel(), group.count)


def signal_and_noise(low: Array, high: Array) -> tuple[Array, Array]:
    """Per channel. Rounding can do no worse than erase a channel."""
    signal = np.square((high - low) / _DEVIATIONS)
    return signal, np.minimum(signal, step_of(low, high) ** 2 / 12)


def importance(group: Group, ranges: Ranges) -> Array:
    """The relative error that unit noise in each channel causes, summed over the group's readers."""
    total = np.zeros(group.count)
    for layer in group.readers:
        weights = reader_weights(group, layer)
        if signal := weights[group.channels[layer.x]] @ signal_and_noise(*ranges[layer.x])[0]:
            total += weights / signal
    return total


def relative_noise(group: Group, ranges: Ranges, weights: Array, gains: Array) -> float:
    """The error that rounding every tensor of the group causes, once each channel is divided by its gain."""
    total = 0.0
    for tensor, (low, high) in ranges.items():
        g, channels = gains[group.channels[tensor]], group.channels[tensor]
        total += float(weights[channels] @ (signal_and_noise(low / g, high / g)[1] * g**2))
    return total
