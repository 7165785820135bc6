"""Choose the zero point of each input that has a scale for each row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from oxq.calibrate import Statistics
from oxq.graph.layers import as_layer
from oxq.graph.ways import Scaling
from oxq.plan import Placement, Weights
from oxq.plan.codes import smoothing_gains
from oxq.plan.rows import best_zero_point


def with_input_zero_points(
    weights: Mapping[str, Weights], placement: Placement, statistics: Statistics
) -> dict[str, Weights]:
    """Give each such layer the zero point that suits the rows which calibration kept, if it kept any."""
    found = dict(weights)
    for node, way in placement.ways.items():
        layer = as_layer(placement.graph, node) if way.activations is Scaling.BY_ROW else None
        stats = statistics.get(node.input(0))
        if not layer or not stats or not stats.detail or stats.sample_rows.shape[1] != layer.in_channels:
            continue
        gains = smoothing_gains(placement.smoothed_with(layer), stats.power) if way.smoothed else 1
        zero_point = np.array(best_zero_point(stats.sample_rows * gains), np.uint8)
        found[node.output] = replace(found[node.output], input_zero_point=zero_point)
    return found
