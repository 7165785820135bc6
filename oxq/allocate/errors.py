"""Apply the noise model to the tensors and the layers of one graph."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass

import numpy as np

from oxq.calibrate import Statistics
from oxq.graph import Array, Grid, Node
from oxq.graph.grid import TOP_CODE
from oxq.graph.layers import Layer, as_layer, to_rows
from oxq.noise import NEGLIGIBLE, activation_error, rounding_variance, step_for, weight_error
from oxq.plan import Placement
from oxq.plan.codes import Limits, row_scales, smoothing_gains
from oxq.plan.pins import is_settled
from oxq.sensitivity import Sensitivities

# A token that is larger than any in calibration is clipped by a fixed scale. The risk counts as one bit lost.
_RARE_TOKENS = 4
# With no gradients at all, every rounding is taken to do this little, so that a budget still has points to try.
_UNKNOWN = NEGLIGIBLE / 100


@dataclass(frozen=True)
class ErrorModel:
    """An error is zero where the samples do not show it."""

    #: With every node in integers that can be.
    placement: Placement
    statistics: Statistics
    sensitivities: Sensitivities
    grids: Mapping[str, Grid]
    #: The tensors that are rounded whatever is assigned, such as integer outputs.
    always_rounded: Set[str]
    #: By node and way: errors that no gradient shows, and that were found by running the model.
    measured: Mapping[tuple[Node, str], float]

    def of_tensor(self, tensor: str, *, holds_tokens: bool = False) -> float:
        """The error from rounding a tensor on its fixed grid."""
        if tensor in self.always_rounded or is_settled(self.placement.graph, self.placement, tensor):
            return 0.0
        return self._rounded_to(tensor, self.grids[tensor].scale) * (_RARE_TOKENS if holds_tokens else 1)

    def of_dynamic_input(self, node: Node) -> float:
        """The error from rounding a layer's input on a grid that spans only the call at hand."""
        x = node.input(0)
        if x not in self.sensitivities or x not in self.statistics:
            return 0.0
        return self._rounded_to(x, self.sensitivities[x].usual_span * step_for(*self.statistics[x].channel_ranges))

    def of_weights(self, node: Node) -> float:
        """The error from rounding a layer's weights to 8 bits."""
        if not (known := self._smoothed(node)):
            return 0.0
        layer, gains, sensitivity = known
        weights = layer.weights / layer.by_input(gains) if node.spec.fused else layer.weights
        steps = row_scales(to_rows(weights), Limits(paired=not (layer.is_depthwise or node.spec.fused)))
        variance = self.statistics[layer.x].variance * np.square(gains)
        power_by_group = variance.reshape(layer.groups, -1).sum(axis=1) * layer.weights[0, 0].size
        return weight_error(sensitivity, steps, np.repeat(power_by_group, layer.out_channels // layer.groups))

    def of_pixels(self, node: Node) -> float:
        """The error from rounding each pixel that a layer reads on a grid of its own."""
        if not (known := self._smoothed(node)):
            return 0.0
        layer, gains, sensitivity = known
        stats = self.statistics[layer.x]
        # The extremes of n normal values lie about sqrt(2 ln n) deviations to either side.
        power = np.mean(stats.power * np.square(gains))
        step = 2 * np.sqrt(2 * np.log(1 + layer.weights[0].size) * power) / TOP_CODE
        # Where no value is negative, zero is a code, and so has no error.
        rounded = stats.active_share if stats.range[0] >= 0 else np.ones(len(gains))
        passed_on = to_rows(np.square(layer.weights) * layer.by_input(rounded / np.square(gains))).sum(axis=1)
        return float(rounding_variance(step) * (sensitivity @ passed_on))

    def _smoothed(self, node: Node) -> tuple[Layer, Array, Array] | None:
        """Give a layer, the gains of its input, and the sensitivity of its result. None if the samples show none."""
        layer, sensitivity = as_layer(self.placement.graph, node), self.sensitivities.get(node.output)
        stats = self.statistics.get(node.input(0))
        if not layer or not sensitivity or not stats or len(stats.low) != layer.in_channels:
            return None
        is_smoothed = node.spec.fused and layer.groups == 1
        gains = smoothing_gains(layer, stats.power) if is_smoothed else np.ones(layer.in_channels)
        return layer, gains, np.resize(sensitivity.by_channel, layer.out_channels)

    def _rounded_to(self, tensor: str, step: float) -> float:
        if tensor not in self.sensitivities:
            return 0.0 if self.sensitivities else _UNKNOWN
        by_channel, (low, high) = self.sensitivities[tensor].by_channel, self.statistics[tensor].channel_ranges
        return activation_error(by_channel, step, high - low if len(low) == len(by_channel) else np.inf)
