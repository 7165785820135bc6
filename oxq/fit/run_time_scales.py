"""Suit a layer to an input whose scales are found at run time: choose its gains, and its zero point."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from oxq.calibrate import Stats
from oxq.graph import Array
from oxq.graph.layers import Layer
from oxq.graph.ways import Scaling
from oxq.plan import Placement, Weights
from oxq.plan.codes import smoothing_gains
from oxq.plan.rows import best_zero_point


def suited_to_input(layer: Layer, placement: Placement, stats: Stats, rounded: Callable[[Array], Weights]) -> Weights:
    """Round the layer's weights, with the gains and the zero point that suit what calibration saw of its input."""
    way = placement.ways[layer.node]
    if not stats.detail or stats.sample_rows.shape[1] != layer.in_channels or not len(stats.sample_rows):
        return rounded(layer.weights)
    rows = stats.sample_rows
    if way.smoothed:
        gains = smoothing_gains(placement.smoothed_with(layer), stats.power)
        weights = replace(rounded(layer.weights / layer.by_input(gains)), gains=gains)
        rows = rows * gains
    else:
        weights = rounded(layer.weights)
    if way.activations is not Scaling.BY_ROW:
        return weights
    return replace(weights, input_zero_point=np.array(best_zero_point(rows), np.uint8))
