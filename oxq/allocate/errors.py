"""Apply the noise model to the tensors and the layers of one graph."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

import numpy as np

from oxq.calibrate import Statistics, Stats
from oxq.graph import Array, Grid, Node
from oxq.graph.grid import TOP_CODE
from oxq.graph.layers import Layer, as_layer, to_rows
from oxq.graph.spec import Spec
from oxq.noise import NEGLIGIBLE, activation_error, rounding_variance, step_for, weight_error
from oxq.plan import Placement
from oxq.plan.blockwise import block_steps
from oxq.plan.codes import Limits, row_scales, smoothing_gains
from oxq.plan.pins import is_settled
from oxq.sensitivity import Sensitivities

# A token that is larger than any in calibration is clipped by a fixed scale. The risk counts as one bit lost.
_RARE_TOKENS = 4
# With no gradients at all, every rounding is taken to do this little, so that a budget still has points to try.
_UNKNOWN = NEGLIGIBLE / 100


@dataclass(frozen=True)
class _SeenLayer:
    layer: Layer
    #: Of its input, and of its result.
    stats: Stats
    sensitivity: Array
    #: Those of its input, and its weights once they are divided by them.
    gains: Array
    weights: Array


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
    # A node's ways are priced one after another, and share this.
    _last_seen: dict[Node, _SeenLayer | None] = field(default_factory=dict)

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

    def of_weights(self, node: Node, spec: Spec | None = None) -> float:
        """The error from rounding a layer's weights, as its own spec or the given one says."""
        spec = spec or node.spec
        if not (seen := self._seen(node)):
            return 0.0
        layer, variance = seen.layer, seen.stats.variance * np.square(seen.gains)
        if spec.block_size:
            steps = block_steps(seen.weights, spec.weight_bits, spec.block_size)
            return weight_error(seen.sensitivity[:, None], steps, variance.reshape(-1, spec.block_size).sum(axis=1))
        steps = row_scales(to_rows(seen.weights), Limits(paired=not (layer.is_depthwise or spec.fused)))
        power_by_group = variance.reshape(layer.groups, -1).sum(axis=1) * layer.weights[0, 0].size
        return weight_error(seen.sensitivity, steps, np.repeat(power_by_group, layer.out_channels // layer.groups))

    def of_input(self, node: Node, spec: Spec) -> float:
        """The error from rounding a smoothed layer's input at run time: by pixel, by block, or else as a whole."""
        if not (seen := self._seen(node)):
            return 0.0
        stats, power = seen.stats, seen.stats.power * np.square(seen.gains)
        if spec.by_pixel:
            variance = rounding_variance(_usual_span(power.mean(), seen.weights[0].size) / TOP_CODE)
        elif spec.block_size:
            spans = _usual_span(power.reshape(-1, spec.block_size).mean(axis=1), spec.block_size)
            variance = rounding_variance(spans / TOP_CODE).repeat(spec.block_size)
        else:
            variance = rounding_variance(step_for(*(end * seen.gains for end in stats.channel_ranges)))
        # Where no value is negative, zero is a code, and so has no error.
        rounded = stats.active_share if stats.range[0] >= 0 else 1
        squares = np.square(seen.weights).reshape(*seen.weights.shape[:2], -1).sum(axis=2)
        return float(np.sum(seen.sensitivity.astype(np.float32) @ squares * variance * rounded))

    def _seen(self, node: Node) -> _SeenLayer | None:
        if self._last_seen.keys() != {node}:
            self._last_seen.clear()
            self._last_seen[node] = self._look_at(node)
        return self._last_seen[node]

    def _look_at(self, node: Node) -> _SeenLayer | None:
        layer, sensitivity = as_layer(self.placement.graph, node), self.sensitivities.get(node.output)
        stats = self.statistics.get(node.input(0))
        if not layer or not sensitivity or not stats or len(stats.low) != layer.in_channels:
            return None
        by_output = np.resize(sensitivity.by_channel, layer.out_channels)
        if not node.spec.smoothed:
            return _SeenLayer(layer, stats, by_output, np.ones(layer.in_channels), layer.weights)
        gains = smoothing_gains(layer, stats.power)
        return _SeenLayer(layer, stats, by_output, gains, layer.weights / gains.reshape(-1, *[1] * len(layer.kernel)))

    def _rounded_to(self, tensor: str, step: float) -> float:
        if tensor not in self.sensitivities:
            return 0.0 if self.sensitivities else _UNKNOWN
        by_channel, (low, high) = self.sensitivities[tensor].by_channel, self.statistics[tensor].channel_ranges
        return activation_error(by_channel, step, high - low if len(low) == len(by_channel) else np.inf)


def _usual_span(power: Array, count: int) -> Array:
    """The extremes of n normal values lie about sqrt(2 ln n) deviations to either side."""
    return np.asarray(2 * np.sqrt(2 * np.log(1 + count) * power))
