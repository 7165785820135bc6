"""What each way means to fitting: how a node's weights are rounded, without samples and with them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from oxq.calibrate import Statistics
from oxq.fit.refitting import LayerInputs, refitted_by_group, refitted_by_row
from oxq.fit.rounding import float_weights, limits_of, nearest_by_group, nearest_by_row
from oxq.fit.run_time_scales import suited_to_input
from oxq.graph import Array, Node, Way
from oxq.graph.layers import Layer, as_layer
from oxq.graph.ways import (
    BY_CALL,
    BY_PIXEL,
    BY_STRIP,
    DYNAMIC,
    FLOAT,
    FLOAT_RESULT,
    GROUPWISE,
    HALF_WEIGHTS,
    SMOOTHED_DYNAMIC,
    SMOOTHED_WEIGHT_ONLY,
    STATIC,
    WEIGHT_ONLY,
)
from oxq.plan import Placement, Weights
from oxq.plan.codes import Limits
from oxq.targets import Target


@dataclass(frozen=True)
class Rounding:
    #: Takes the bias first, and the float weights last.
    nearest: Callable[[Array, Node, Way, Limits, Target, Array], Weights]
    #: By GPTQ, on the inputs that the layer will get.
    refitted: Callable[[Layer, LayerInputs, Way, Limits], Weights]


_BY_ROW = Rounding(nearest_by_row, refitted_by_row)

#: None where the plan holds the weights in float.
ROUNDINGS: dict[Way, Rounding | None] = {
    STATIC: _BY_ROW,
    FLOAT_RESULT: _BY_ROW,
    DYNAMIC: _BY_ROW,
    BY_CALL: None,
    BY_STRIP: _BY_ROW,
    BY_PIXEL: _BY_ROW,
    SMOOTHED_DYNAMIC: _BY_ROW,
    **dict.fromkeys(GROUPWISE, Rounding(nearest_by_group, refitted_by_group)),
    WEIGHT_ONLY: _BY_ROW,
    SMOOTHED_WEIGHT_ONLY: _BY_ROW,
    HALF_WEIGHTS: None,
    FLOAT: None,
}


def nearest_weights(placement: Placement, target: Target, statistics: Statistics) -> dict[str, Weights]:
    """Round the weights of every layer and table to nearest, by the output of its node."""
    found = {}
    for node, way in placement.ways.items():
        rounding = ROUNDINGS[way]
        if not rounding or not (floats := float_weights(placement, node)):
            continue
        values, bias = floats
        rounded = partial(rounding.nearest, bias, node, way, limits_of(placement, node, target), target)
        layer = as_layer(placement.graph, node)
        if layer and not way.reads_codes and layer.x in statistics:
            found[node.output] = suited_to_input(layer, placement, statistics[layer.x], rounded)
        else:
            found[node.output] = rounded(values)
    return found
