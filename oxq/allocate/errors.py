"""Apply the noise model to the tensors and the layers of one graph."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass

import numpy as np

from oxq.calibrate import Statistics
from oxq.graph import Grid, Node
from oxq.graph.layers import as_layer, to_rows
from oxq.noise import NEGLIGIBLE, activation_error, step_for, weight_error
from oxq.plan import Placement
from oxq.plan.codes import Limits, row_scales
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
        layer, sensitivity = as_layer(self.placement.graph, node), self.sensitivities.get(node.output)
        stats = self.statistics.get(node.input(0))
        if not layer or not sensitivity or not stats or len(stats.low) != layer.in_channels:
            return 0.0
        steps = row_scales(to_rows(layer.weights), Limits(paired=not layer.is_depthwise))
        power_by_group = stats.variance.reshape(layer.groups, -1).sum(axis=1) * layer.weights[0, 0].size
        input_power = np.repeat(power_by_group, layer.out_channels // layer.groups)
        return weight_error(np.resize(sensitivity.by_channel, len(steps)), steps, input_power)

    def _rounded_to(self, tensor: str, step: float) -> float:
        if tensor not in self.sensitivities:
            return 0.0 if self.sensitivities else _UNKNOWN
        by_channel, (low, high) = self.sensitivities[tensor].by_channel, self.statistics[tensor].channel_ranges
        return activation_error(by_channel, step, high - low if len(low) == len(by_channel) else np.inf)
