"""A skip connection ties the gains of two distant parts of a network together. One cheap layer on it unties them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oxq.calibrate import Statistics
from oxq.equalize.gains import Rescaling, rescaling
from oxq.graph import Builder, Graph, Node
from oxq.plan import place
from oxq.plan.channels import Group, channel_groups
from oxq.plan.placement import Placement
from oxq.sensitivity import Sensitivities


@dataclass(frozen=True)
class Fork:
    """The graph with an identity depthwise Conv after `tensor`, on the branch that goes on to be added."""

    placement: Placement
    statistics: Statistics
    sensitivities: Sensitivities
    tensor: str
    joint: Rescaling
    parts: list[Rescaling]


def helpful_forks(
    graph: Graph, statistics: Statistics, sensitivities: Sensitivities, rescalings: Sequence[Rescaling]
) -> Iterator[Fork]:
    for joint in rescalings:
        for source, branch in _skips(graph, joint.group):
            tensor = source.output
            trial = graph.copy()
            count = len(joint.group.channels[tensor])
            rank = graph.rank(tensor) or 0
            copy = Builder(trial, source).op("Conv", tensor, np.ones((count, *[1] * (rank - 1))), group=count)
            trial.redirect(tensor, copy, branch)
            known = {**statistics, copy: statistics[tensor]}
            alike = next((node.output for node in branch if node.op == "Add"), tensor)
            sensed = {**sensitivities, copy: sensitivities[alike]} if alike in sensitivities else sensitivities
            placement = place(trial)
            halves = [group for group in channel_groups(placement) if group.axes.keys() & {tensor, copy}]
            parts = [part for half in halves if (part := rescaling(trial, half, known, sensed))]
            if len(parts) == 2 and sum(part.error for part in parts) < joint.error:
                yield Fork(placement, known, sensed, tensor, joint, parts)


def _skips(graph: Graph, group: Group) -> Iterator[tuple[Node, list[Node]]]:
    """Find each activation that a Conv reads and that also skips ahead, with the readers on the skip.

    That is where channels differ most from those of a later sum. The Relu of a residual sum is already one with it.
    """
    if not any(node.op == "Add" for node in group.links):
        return
    for tensor in dict.fromkeys(layer.x for layer in group.readers if layer.kernel):
        source = graph.producer(tensor, "Mul", "Relu", "Clip", "LeakyRelu")
        branch = [node for node in graph.readers(tensor) if node in group.links]
        skips = any(node.op != "GlobalAveragePool" for node in branch)
        if source and skips and not graph.producer(source.inputs[0], "Add"):
            yield source, branch
