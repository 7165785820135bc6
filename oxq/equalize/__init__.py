"""Rescale channels so that a float graph computes the same and quantizes better."""

from __future__ import annotations

from collections.abc import Container, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from oxq.calibrate import Statistics
from oxq.equalize.forks import helpful_forks
from oxq.equalize.gains import Rescaling, rescaling
from oxq.equalize.pricing import GainPricing
from oxq.equalize.rescale import drop_unit_gain, rescale
from oxq.graph import Graph, rewrite
from oxq.graph.ways import Scaling
from oxq.ops.cost import CostModel
from oxq.plan import Placement, place
from oxq.plan.channels import channel_groups
from oxq.sensitivity import Sensitivities
from oxq.targets import Target

__all__ = ["Equalization", "equalize"]

# Gains that promise less than this are within the estimate's own error. From few samples they must promise more.
_MOST_REMAINING = 0.9
#: With these, all channels of a tensor share a scale, and so gains help.
_ONE_SCALE = (Scaling.FIXED, Scaling.BY_ROW)


@dataclass(frozen=True)
class Equalization:
    #: Both as they are before it is rescaled.
    graph: Graph
    sensitivities: Sensitivities
    rescalings: Sequence[Rescaling]

    @property
    def steps(self) -> frozenset[str]:
        return frozenset("equalize" if each.group.is_free else "gains" for each in self.rescalings)

    def rescaled(self) -> tuple[Graph, Sensitivities]:
        graph, scaled = rescale(self.graph, self.rescalings)
        sensitivities = dict(self.sensitivities)
        for each in self.rescalings:
            for tensor in filter(self.sensitivities.__contains__, each.group.axes):
                gains = each.gains[each.group.channels[tensor]]
                sensitivities[scaled[tensor]] = self.sensitivities[tensor].divided_by(gains)
        return graph, sensitivities

    def undone_in_float(self, constrained: Graph) -> Graph:
        """Take the gains out of a rescaled graph wherever its constraints leave a whole group in float."""
        placement = place(constrained)
        integer = {node.label for node, way in placement.ways.items() if way.activations in _ONE_SCALE}
        idle = [each for each in self.rescalings if integer.isdisjoint(node.label for node in each.group.nodes)]
        if not idle:
            return constrained
        # Gains of one leave every tensor its name, by which its statistics and its node's constraint are found.
        neutral = {each: replace(each, gains=np.ones_like(each.gains), shifts=None) for each in idle}
        graph, _ = rescale(self.graph, [neutral.get(each, each) for each in self.rescalings])
        twins = {node.outputs: node for node in constrained.nodes}
        for node in graph.nodes:
            twin = twins.get(node.outputs, node)
            graph.update(node, constraint=twin.constraint, spec=twin.spec)
        rewrite(graph, [drop_unit_gain])
        return graph


def equalize(
    placement: Placement,
    statistics: Statistics,
    sensitivities: Sensitivities,
    costs: CostModel,
    slack_percent: float,
    doomed: Set[str],
    target: Target,
    steps: Container[str],
) -> Equalization:
    """Choose the gains for each group of channels. The `doomed` tensors get theirs at any price.

    Where weights take up the factors they are free. At a gate, a fork or a float edge they cost a kernel.
    """
    graph = placement.graph
    free = "equalize" in steps
    paid = "gains" in steps
    groups = [group for group in channel_groups(placement) if group.readers or doomed & group.axes.keys()]
    groups = [group for group in groups if (free if group.is_free else paid)]
    if target.form.whole_graph:  # It has no float Mul for an edge.
        groups = [group for group in groups if not group.entries and not group.exits]
    found = [each for group in groups if (each := rescaling(graph, group, statistics, sensitivities))]
    pricing = GainPricing(costs, costs.total(placement.static), slack_percent, found)
    for fork in helpful_forks(graph, statistics, sensitivities, found) if free and paid else ():
        if pricing.is_worth_untying(fork):
            known = fork.placement, fork.statistics, fork.sensitivities
            return equalize(*known, costs, slack_percent, doomed, target, steps)
    rows = min((stats.rows for stats in statistics.values() if stats.rows), default=0)
    useful = [each for each in found if each.remaining < _MOST_REMAINING * rows / (rows + 4)]
    settled = [each for each in useful if each.group.is_free or doomed & each.group.axes.keys()]
    offers = [each for each in useful if each not in settled]
    return Equalization(graph, sensitivities, settled + pricing.worth_their_time(offers, settled))
