"""Everything decided about one graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from oxq.graph import Array, Graph, Grid, Kernel
from oxq.graph.grid import TOP_CODE
from oxq.plan.placement import Placement
from oxq.targets import Target

#: What an accumulator may reach, a little short of int32's limit.
ACCUMULATOR_LIMIT = 0.95 * 2**31


@dataclass(frozen=True)
class Weights:
    """Steps from zero with a scale per row, or one for all, and the float bias that goes with them.

    Rows are outputs, so a ConvTranspose's first two axes are swapped. Group-wise scales are `(rows, groups)`.
    """

    codes: Array
    scales: Array
    bias: Array
    #: With these, they are stored unsigned: in 8 bits, or in 4 if they are group-wise. Without, as int8.
    zero_points: Array | None = None
    #: A further scale for each input channel, which is applied to the input.
    gains: Array | None = None
    #: Where the input has a scale for each row: the code that stands for zero, if it is not the middle one.
    input_zero_point: Array | None = None

    @property
    def values(self) -> Array:
        """The float weights that these stand for."""
        kernel = [1] * (self.codes.ndim - 2)
        if self.scales.ndim == 2:
            steps = self.scales.repeat(self.codes.shape[1] // self.scales.shape[1], axis=1)
        else:
            steps = self.scales.reshape(-1, 1, *kernel)
        if self.gains is None:
            return np.asarray(self.codes * steps)
        by_group = self.gains.reshape(-1, 1, self.codes.shape[1], *kernel)
        rows = (self.codes * steps).reshape(len(by_group), -1, *self.codes.shape[1:])
        return np.asarray(rows * by_group).reshape(self.codes.shape)

    def reading(self, grid: Grid) -> Weights:
        """Give these weights, with coarser steps in any row whose accumulator could overflow on that input."""
        rows = np.abs(self.codes.reshape(len(self.codes), -1), dtype=np.int16)
        sums = np.resize(rows.sum(axis=1), len(self.bias))
        reach = np.abs(self.bias) / (grid.scale * self.scales.astype(np.float64)) + TOP_CODE * sums
        if (reach <= ACCUMULATOR_LIMIT).all():
            return self
        coarser = np.where(reach > ACCUMULATOR_LIMIT, np.maximum(2 * reach / ACCUMULATOR_LIMIT, 2), 1)
        coarser = coarser if len(self.scales) == len(coarser) else coarser.max(keepdims=True)
        codes = np.rint(self.codes / coarser.reshape(-1, *[1] * (self.codes.ndim - 1)))
        return replace(self, codes=codes.astype(self.codes.dtype), scales=(self.scales * coarser).astype(np.float32))


@dataclass(frozen=True)
class Plan:
    placement: Placement
    #: By tensor.
    grids: Mapping[str, Grid]
    #: By the output of the node that holds them.
    weights: Mapping[str, Weights]
    target: Target
    #: The calls into oxq's library that stand for some of the nodes.
    kernels: tuple[Kernel, ...] = ()
    #: Whether any grid comes from the samples.
    calibrated: bool = True

    @property
    def graph(self) -> Graph:
        return self.placement.graph
