"""Gains that need a kernel of their own cost time. Spend it only where the outputs gain enough."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oxq.calibrate import Statistics
from oxq.equalize.forks import Split
from oxq.equalize.gains import Rescaling
from oxq.equalize.harm import RoundingProbe
from oxq.equalize.noise import step_of
from oxq.graph import Array, Feed, Graph
from oxq.graph.operands import along
from oxq.graph.shapes import element_counts
from oxq.ops import ON_CODES
from oxq.ops.cost import ELEMENT_COST, KERNEL_COST, node_cost
from oxq.plan.channels import Group
from oxq.progress import track

#: How many dB one percent of the model's time must buy.
_PRICE = 0.25
# An error of -35 dB is counted as always there, so that a model that is already this close spends little.
_GOOD_ENOUGH = 10**-3.5
# Gains that promise less than this cannot repay a kernel, and are not worth measuring.
_MOST_REMAINING = 0.7
_PROBED_CALLS = 4


@dataclass
class GainPricing:
    graph: Graph
    statistics: Statistics
    calls: Sequence[Feed]
    groups: Sequence[Group]
    rescalings: Sequence[Rescaling]

    def worth_their_time(self, offers: Sequence[Rescaling], settled: Sequence[Rescaling]) -> list[Rescaling]:
        """Take offers in order of error saved for time spent, as far as the whole still gains."""
        if not (offers := [offer for offer in offers if offer.remaining < _MOST_REMAINING]):
            return []
        harms = [self._harm([offer.group], []) for offer in track(offers, "Weighing channel gains", len(offers))]
        rest = self._harm(
            [group for group in self.groups if all(group is not offer.group for offer in offers)], settled
        )
        saved = np.array([harm * (1 - offer.remaining) for harm, offer in zip(harms, offers, strict=True)])
        costs = np.array([self._percent(self._extra_kernels(offer)) for offer in offers])
        order = np.argsort(-saved / costs, kind="stable")
        errors = _GOOD_ENOUGH + rest + sum(harms) - np.cumsum([0, *saved[order]])
        count = np.argmin(10 * np.log10(errors) + _PRICE * np.cumsum([0, *costs[order]]))
        return [offers[index] for index in sorted(order[:count])]

    def is_worth_splitting(self, split: Split) -> bool:
        steps = {
            name: step
            for part in split.parts
            for name, step in _steps(split.placement.graph, split.statistics, part.group, part.gains).items()
        }
        saved = self._harm([split.joint.group], [split.joint]) - self._probe.harm(split.placement.graph, steps)
        gain = -10 * math.log10(max(1 - saved / (self._total_harm + _GOOD_ENOUGH), 0.1))
        # A depthwise Conv takes about half as long again as a Mul.
        return gain > _PRICE * 1.5 * self._percent([split.tensor])

    @cached_property
    def _probe(self) -> RoundingProbe:
        return RoundingProbe(self.graph, self.calls[:_PROBED_CALLS])

    @cached_property
    def _total_harm(self) -> float:
        return self._harm(self.groups, self.rescalings)

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return element_counts(self.graph, self.calls[0])

    @cached_property
    def _time(self) -> float:
        return sum(node_cost(self.graph, node, self._sizes) + KERNEL_COST for node in self.graph.nodes)

    def _harm(self, groups: Sequence[Group], applied: Sequence[Rescaling]) -> float:
        gains = {rescaling.group: rescaling.gains for rescaling in applied}
        steps = [_steps(self.graph, self.statistics, group, gains.get(group)) for group in groups]
        return self._probe.harm(self.graph, {name: step for each in steps for name, step in each.items()})

    def _percent(self, tensors: Sequence[str]) -> float:
        """The share of the model's time that one more pass over each tensor takes."""
        return 100 * sum(self._sizes.get(name, 0) * ELEMENT_COST + KERNEL_COST for name in tensors) / self._time

    @staticmethod
    def _extra_kernels(offer: Rescaling) -> list[str]:
        edges = [*offer.group.entries, *offer.group.exits]
        if offer.shifts is not None:
            edges += edges
        return [*edges, *(gate.output for gate in offer.group.gates)]


def _steps(graph: Graph, statistics: Statistics, group: Group, gains: Array | None) -> dict[str, Array]:
    """The steps, in true units, of each tensor that the group rounds anew."""
    steps = {}
    for tensor, axis in group.axes.items():
        if tensor in group.entries or not graph.producer(tensor, *ON_CODES):
            low, high = statistics[tensor].channel_ranges
            g = np.ones(1) if gains is None else gains[group.channels[tensor]]
            if step := step_of(low / g, high / g):
                steps[tensor] = along(step * g, graph.rank(tensor) or 2, axis)
    return steps
