"""Everything decided about one graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from oxq.graph import Array, Graph, Grid
from oxq.graph.grid import TOP_CODE
from oxq.plan.placement import Placement

#: What an accumulator may reach, a little short of int32's limit.
ACCUMULATOR_LIMIT = 0.95 * 2**31


@dataclass(frozen=True)
class Weights:
    """int8 codes with one scale per row, and the float bias that goes with them."""

    codes: Array
    scales: Array
    bias: Array

    def reading(self, grid: Grid) -> Weights:
        """These weights, with coarser steps in any row whose accumulator could overflow on that input."""
        rows = np.abs(self.codes.reshape(len(self.codes), -1), dtype=np.int16)
        reach = np.abs(self.bias) / (grid.scale * self.scales.astype(np.float64)) + TOP_CODE * rows.sum(axis=1)
        if (reach <= ACCUMULATOR_LIMIT).all():
            return self
        coarser = np.where(reach > ACCUMULATOR_LIMIT, np.maximum(2 * reach / ACCUMULATOR_LIMIT, 2), 1)
        codes = np.rint(self.codes / coarser.reshape(-1, *[1] * (self.codes.ndim - 1)))
        return Weights(codes.astype(np.int8), (self.scales * coarser).astype(np.float32), self.bias)


@dataclass(frozen=True)
class Plan:
    graph: Graph
    placement: Placement
    #: By tensor.
    grids: Mapping[str, Grid]
    #: By the output of the node that holds them.
    weights: Mapping[str, Weights]
