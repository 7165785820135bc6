"""How much an error in one tensor matters to the outputs, as a share of their signal."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oxq.calibrate.observe import seen_through
from oxq.graph import Array, Feed
from oxq.measure.tasks import Task
from oxq.plan import Placement
from oxq.plan.channels import channel_groups
from oxq.sensitivity.probing import summaries


@dataclass(frozen=True)
class Sensitivity:
    #: For each channel: the output error that noise with a variance of 1 causes.
    by_channel: Array

    def divided_by(self, gains: Array) -> Sensitivity:
        """Give that of the tensor once each channel has been divided by its gain."""
        return replace(self, by_channel=self.by_channel * np.square(gains))


Sensitivities = Mapping[str, Sensitivity]


def estimate_sensitivities(
    placement: Placement, tasks: Sequence[Task], calls: Sequence[Feed], ignored: Container[str] = ()
) -> Sensitivities:
    """Average the squared gradients of each rounded tensor and each layer's result, over the calls and their probes.

    A tensor is missing if it reaches no output, or never had finite gradients. The `ignored` outputs do not count.
    """
    if not placement.quantized and not placement.unrounded_layers:
        return {}
    graph = placement.graph.copy()
    groups = channel_groups(placement)
    graph.outputs = [name for name in graph.outputs if name not in ignored]
    layers = [*(layer for group in groups for layer in group.readers), *placement.unrounded_layers]
    results = {layer.node.output: 1 for layer in layers}
    axes = results | {name: axis for group in groups for name, axis in group.axes.items()}

    def summary(name: str, values: Array, gradients: Array) -> Array:
        return _squares_by_channel(gradients, axes.get(name))

    watched = {name: seen_through(graph, name) for name in (*placement.quantized, *axes)}
    squares = defaultdict(list)
    for found in summaries(graph, tasks, calls, watched, summary):
        for name, by_channel in found.items():
            if np.isfinite(by_channel.sum()):
                squares[name].append(by_channel)
    return {name: Sensitivity(np.mean(each, axis=0)) for name, each in squares.items()}


def _squares_by_channel(gradients: Array, axis: int | None) -> Array:
    shape = (1, 1, -1) if axis is None else (-1, gradients.shape[axis], math.prod(gradients.shape[axis + 1 :]))
    table = gradients.reshape(shape)
    return np.asarray(np.einsum("rcv,rcv->c", table, table), np.float64)
