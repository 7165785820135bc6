"""Gains that need a kernel of their own cost time. Spend it only where the outputs gain enough."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oxq.equalize.forks import Split
from oxq.equalize.gains import Rescaling
from oxq.ops.cost import Clock, loss

# Gains that promise less than this cannot repay a kernel.
_MOST_REMAINING = 0.7
# A depthwise Conv takes about half as long again as a Mul.
_SPLIT_PASSES = 1.5


@dataclass(frozen=True)
class GainPricing:
    clock: Clock
    rescalings: Sequence[Rescaling]

    def worth_their_time(self, offers: Sequence[Rescaling], settled: Sequence[Rescaling]) -> list[Rescaling]:
        """Take offers in order of error saved for time spent, as far as the whole still gains."""
        offers = [offer for offer in offers if offer.remaining < _MOST_REMAINING]
        saved = np.array([offer.before - offer.error for offer in offers])
        costs = np.array([self.clock.passes(_extra_kernels(offer)) for offer in offers])
        order = np.argsort(-saved / costs, kind="stable")
        harm = sum(each.error if each in settled else each.before for each in self.rescalings)
        count = np.argmin(loss(harm - np.cumsum([0, *saved[order]]), np.cumsum([0, *costs[order]])))
        return [offers[index] for index in sorted(order[:count])]

    def is_worth_splitting(self, split: Split) -> bool:
        harm = sum(each.error for each in self.rescalings)
        saved = split.joint.error - sum(part.error for part in split.parts)
        return bool(loss(harm - saved, _SPLIT_PASSES * self.clock.passes([split.tensor])) < loss(harm, 0))


def _extra_kernels(offer: Rescaling) -> list[str]:
    edges = [*offer.group.entries, *offer.group.exits]
    if offer.shifts is not None:
        edges += edges
    return [*edges, *(gate.output for gate in offer.group.gates)]
