"""A skip connection ties the gains of two distant parts of a network together. One cheap layer on it unties them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oxq.calibrate import Statistics
from oxq.condition.gains import Rescaling, rescaling
from oxq.graph import Builder, Graph
from oxq.graph.ops import GATES
from oxq.plan import place
from oxq.plan.channels import channel_groups


@dataclass(frozen=True)
class Split:
    """The graph with an identity depthwise Conv after `tensor`, on the branch that goes on to be added."""

    graph: Graph
    statistics: Statistics
    tensor: str
    joint: Rescaling
    parts: list[Rescaling]


def helpful_splits(graph: Graph, statistics: Statistics, rescalings: Sequence[Rescaling]) -> Iterator[Split]:
    """Only an activation's output is tried: that is where channels differ most from those of a sum further on."""
    for joint in rescalings:
        group = joint.group
        if not any(node.op == "Add" for node in group.links):
            continue
        for tensor in dict.fromkeys(layer.x for layer in group.readers):
            source = graph.producer(tensor, "Mul", "Relu", "Clip", "LeakyRelu")
            branch = [node for node in graph.readers(tensor) if node in group.links and node.op not in GATES]
            if (
                not source
                or graph.producer(source.inputs[0], "Add")
                or not branch
                or (rank := graph.rank(tensor) or 0) < 3
            ):
                continue
            if group.axes[tensor] != 1 or all(node.op == "GlobalAveragePool" for node in branch):
                continue
            trial, count = graph.copy(), len(group.channels[tensor])
            copy = Builder(trial, source).op("Conv", tensor, np.ones((count, *[1] * (rank - 1))), group=count)
            trial.redirect(tensor, copy, branch)
            known = {**statistics, copy: statistics[tensor]}
            halves = [g for g in channel_groups(trial, place(trial)) if g.axes.keys() & {tensor, copy}]
            parts = [part for half in halves if (part := rescaling(trial, half, known))]
            if len(parts) == 2 and sum(part.error for part in parts) < joint.error:
                yield Split(trial, known, tensor, joint, parts)
