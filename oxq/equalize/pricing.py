"""Gains that need a kernel of their own cost time. Buy them at the price at which the allocator buys float."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from oxq.equalize.forks import Fork
from oxq.equalize.gains import Rescaling
from oxq.graph import Array
from oxq.noise import EXCESS_COST, loss
from oxq.ops.cost import CostModel


@dataclass(frozen=True)
class GainPricing:
    costs: CostModel
    total_time: Array
    #: How much of that time can be spent before the model is slower than a plain int8 one.
    slack_percent: float
    rescalings: Sequence[Rescaling]

    def worth_their_time(self, offers: Sequence[Rescaling], settled: Sequence[Rescaling]) -> list[Rescaling]:
        """Take offers in order of error saved for time spent, as far as the whole still gains."""
        saved = np.array([offer.before - offer.error for offer in offers])
        percents = np.array([self._percent(_multiplied_tensors(offer)) for offer in offers])
        order = np.argsort(-saved / percents, kind="stable")
        error = sum(each.error if each in settled else each.before for each in self.rescalings)
        paid = self._percent(name for each in settled for name in _multiplied_tensors(each))
        spent = np.cumsum([paid, *percents[order]])
        cost = spent + EXCESS_COST * np.maximum(spent - self.slack_percent, 0)
        count = np.argmin(loss(error - np.cumsum([0, *saved[order]]), cost))
        return [offers[index] for index in sorted(order[:count])]

    def is_worth_untying(self, fork: Fork) -> bool:
        error = sum(each.error for each in self.rescalings)
        saved = fork.joint.error - sum(part.error for part in fork.parts)
        return bool(loss(error - saved, self._percent([fork.tensor])) < loss(error, 0))

    def _percent(self, tensors: Iterable[str]) -> float:
        return self.costs.percent(map(self.costs.extra_mul, tensors), self.total_time)


def _multiplied_tensors(offer: Rescaling) -> list[str]:
    """An edge with a shift takes an Add too."""
    edges = [*offer.group.entries, *offer.group.exits]
    return [*edges, *(edges if offer.shifts is not None else ()), *(gate.output for gate in offer.group.gates)]
