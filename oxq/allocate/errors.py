"""Apply the noise model to the tensors and the layers of one graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from oxq.calibrate import Statistics, Stats
from oxq.graph import Array, Grid, Node, Way
from oxq.graph.grid import TOP_CODE
from oxq.graph.layers import Layer, as_layer, to_rows
from oxq.noise import NEGLIGIBLE, activation_error, rounding_variance, weight_error
from oxq.plan import Placement
from oxq.plan.codes import Limits, row_scales, smoothing_gains
from oxq.plan.groupwise import group_steps
from oxq.plan.pins import is_settled
from oxq.plan.rows import best_zero_point, group_step, row_step
from oxq.sensitivity import Sensitivities

# A token that is larger than any in calibration is clipped by a fixed scale. The risk counts as one bit lost.
_RARE_TOKENS = 4
# With no gradients at all, every rounding is taken to do this little, so that a budget still has points to try.
_UNKNOWN = NEGLIGIBLE / 100


@dataclass(frozen=True)
class SeenLayer:
    layer: Layer
    #: Of its input, and of its result.
    stats: Stats
    sensitivity: Array
    #: Those of its input, and its weights once they are divided by them.
    gains: Array
    weights: Array

    @property
    def power(self) -> Array:
        """Of each input channel, after its gain."""
        return np.asarray(self.stats.power * np.square(self.gains))

    @property
    def rows(self) -> Array:
        return np.asarray(self.stats.sample_rows * self.gains)

    @property
    def variance(self) -> Array:
        return np.asarray(self.stats.variance * np.square(self.gains))


#: Gives the usual step to which a layer's input is rounded: one for all channels, or one for each.
InputStep = Callable[[SeenLayer, Way], npt.ArrayLike]


@dataclass(frozen=True)
class ErrorModel:
    """Estimates the output error that each rounding causes. It is zero where the samples do not show it."""

    #: With every node in integers that can be.
    placement: Placement
    statistics: Statistics
    sensitivities: Sensitivities
    grids: Mapping[str, Grid]
    #: The tensors that are rounded whatever is assigned, such as integer outputs.
    always_rounded: Set[str]
    #: By node and way: errors that no gradient shows, and that were found by running the model.
    measured: Mapping[tuple[Node, Way], float]
    # A node's ways are priced one after another, and share this.
    _last_seen: dict[tuple[Node, bool], SeenLayer | None] = field(default_factory=dict)

    def of_tensor(self, tensor: str, *, holds_tokens: bool = False) -> float:
        """The error from rounding a tensor on its fixed grid."""
        if tensor in self.always_rounded or is_settled(self.placement.graph, self.placement, tensor):
            return 0.0
        return self._rounded_to(tensor, self.grids[tensor].scale) * (_RARE_TOKENS if holds_tokens else 1)

    def of_weights(self, node: Node, way: Way) -> float:
        """The error from rounding a layer's weights, with a scale for each row."""
        if not (seen := self._seen(node, way)):
            return 0.0
        layer = seen.layer
        is_in_kernel = node.name in self.placement.graph.kernels
        is_paired = not layer.is_depthwise and (way.multiplies_in_integers or not is_in_kernel)
        steps = row_scales(to_rows(seen.weights), Limits(paired=is_paired))
        power_by_group = seen.variance.reshape(layer.groups, -1).sum(axis=1) * layer.weights[0, 0].size
        return weight_error(seen.sensitivity, steps, np.repeat(power_by_group, layer.out_channels // layer.groups))

    def of_groupwise_weights(self, node: Node, way: Way) -> float:
        if not (seen := self._seen(node, way)):
            return 0.0
        steps = group_steps(seen.weights, way.weight_bits, way.group_size)
        return weight_error(seen.sensitivity[:, None], steps, seen.variance.reshape(-1, way.group_size).sum(axis=1))

    def of_input(self, node: Node, way: Way, step_of: InputStep) -> float:
        """The error from rounding a layer's input at run time, in such steps."""
        if not (seen := self._seen(node, way)):
            return 0.0
        variance = rounding_variance(step_of(seen, way))
        # Where no value is negative, zero is a code, and so has no error.
        rounded = seen.stats.active_share if seen.stats.range[0] >= 0 else 1
        groups = seen.layer.groups
        squares = np.square(seen.weights).reshape(*seen.weights.shape[:2], -1).sum(axis=2)
        by_output = seen.sensitivity.astype(np.float32).reshape(groups, 1, -1)
        by_input = by_output @ squares.reshape(groups, -1, squares.shape[1])
        return float(np.sum(by_input.ravel() * variance * rounded))

    def _seen(self, node: Node, way: Way) -> SeenLayer | None:
        key = node, way.smoothed
        if key not in self._last_seen:
            self._last_seen.clear()
            self._last_seen[key] = self._look_at(node, smoothed=way.smoothed)
        return self._last_seen[key]

    def _look_at(self, node: Node, *, smoothed: bool) -> SeenLayer | None:
        layer = as_layer(self.placement.graph, node)
        sensitivity = self.sensitivities.get(node.output)
        stats = self.statistics.get(node.input(0))
        if not layer or not sensitivity or not stats or len(stats.low) != layer.in_channels:
            return None
        by_output = np.resize(sensitivity.by_channel, layer.out_channels)
        if not smoothed:
            return SeenLayer(layer, stats, by_output, np.ones(layer.in_channels), layer.weights)
        gains = smoothing_gains(self.placement.smoothed_with(layer), stats.power)
        return SeenLayer(layer, stats, by_output, gains, layer.weights / layer.by_input(gains))

    def _rounded_to(self, tensor: str, step: float) -> float:
        if tensor not in self.sensitivities:
            return 0.0 if self.sensitivities else _UNKNOWN
        by_channel = self.sensitivities[tensor].by_channel
        (low, high) = self.statistics[tensor].channel_ranges
        return activation_error(by_channel, step, high - low if len(low) == len(by_channel) else np.inf)


def step_by_row(seen: SeenLayer, way: Way) -> float:
    return row_step(seen.rows, best_zero_point(seen.rows))


def step_by_pixel(seen: SeenLayer, way: Way) -> Array:
    return _usual_span(seen.power.mean(), seen.weights[0].size) / TOP_CODE


def step_by_strip(seen: SeenLayer, way: Way) -> Array:
    """A strip spans more than one of its windows and less than all the samples, so this takes their geometric mean."""
    low, high = (each * seen.gains for each in seen.stats.channel_ranges)
    whole = (high.max(initial=0) - low.min(initial=0)) / TOP_CODE
    return np.asarray(np.sqrt(whole * step_by_pixel(seen, way)))


def step_by_group(seen: SeenLayer, way: Way) -> Array:
    return group_step(seen.rows, way.group_size)


def _usual_span(power: Array, count: int) -> Array:
    """Estimate the range of that many values. The extremes of n normal ones lie about sqrt(2 ln n) deviations out."""
    return np.asarray(2 * np.sqrt(2 * np.log(1 + count) * power))
