"""Fit one layer's weights and its bias to a sample of the inputs that it gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oxq import bulk
from oxq.fit.bias import Response, bias_shift
from oxq.fit.gptq import gptq, gptq_in_groups
from oxq.graph import Array, Way
from oxq.graph.layers import Layer, from_rows, to_rows
from oxq.plan import Weights
from oxq.plan.codes import Limits, smoothing_gains
from oxq.plan.rows import damping

#: A mean over this many positions is good enough.
LEAST_POSITIONS = 4096


@dataclass(frozen=True)
class LayerInputs:
    """A quantized layer's `(groups, positions, row length)` inputs, and how far float's are from them."""

    rough: Array
    drift: Array
    #: About how many independent positions there are.
    evidence: float
    #: The same, if all tokens of a call count as one sample, as all pixels of a picture do.
    evidence_by_call: float

    @property
    def trust(self) -> np.float32:
        """How much of a measured mean to believe."""
        return np.float32(self.evidence / (self.evidence + 4))

    @property
    def lasting_drift(self) -> Array:
        """Give the share of the drift that is worth making up for.

        A fit to many tokens from few calls learns their speakers and their words, and harms all other calls.
        """
        length = self.rough.shape[2]
        by_call, by_position = (count / (count + length) for count in (self.evidence_by_call, self.evidence))
        return self.drift if by_call == by_position else self.drift * np.float32(by_call / by_position)

    def times(self, factors: Array) -> LayerInputs:
        return replace(self, rough=self.rough * factors, drift=self.drift * factors)

    def centred(self) -> LayerInputs:
        """Take out the mean, for which the bias will answer."""
        rough, drift = (x - self.trust * x.mean(axis=1, keepdims=True) for x in (self.rough, self.drift))
        return replace(self, rough=rough, drift=drift)


def smoothed(layer: Layer, sharers: Sequence[Layer], inputs: LayerInputs) -> tuple[Layer, LayerInputs, Array]:
    """Choose the gains that these layers share, and give the one layer and its inputs with those, and the gains."""
    loudness = np.sqrt(np.einsum("gpi,gpi->gp", inputs.rough, inputs.rough))[..., None]
    inputs = inputs.times(damping(loudness))
    power = np.square(inputs.rough).reshape(layer.groups, -1, layer.weights.shape[1]).mean(axis=1)
    gains = smoothing_gains(sharers, power.ravel())
    divided = replace(layer, weights=layer.weights / layer.by_input(gains))
    return divided, inputs.times(np.tile(gains.reshape(layer.groups, 1, -1), layer.weights[0, 0].size)), gains


def refitted_by_row(layer: Layer, inputs: LayerInputs, way: Way, limits: Limits) -> Weights:
    codes, scales = gptq(_grouped(layer, layer.weights), inputs.rough, inputs.lasting_drift, inputs.evidence, limits)
    kept_scales = scales[:1] if limits.per_tensor else scales
    return Weights(bulk.kept(from_rows(codes, layer.weights.shape)), kept_scales, layer.bias)


def refitted_by_group(layer: Layer, inputs: LayerInputs, way: Way, limits: Limits) -> Weights:
    codes, grids = gptq_in_groups(
        layer.weights[None], inputs.rough, inputs.lasting_drift, inputs.evidence, way.weight_bits, way.group_size
    )
    return Weights(bulk.kept(codes), grids.scales, layer.bias, grids.zero_points)


def with_corrected_bias(layer: Layer, weights: Weights, inputs: LayerInputs, response: Response | None) -> Weights:
    """Shift the bias by the mean error of the layer's result, as its readers see it."""
    if response:
        step = inputs.rough.shape[1] // LEAST_POSITIONS | 1
        x, drift = (values[:, ::step] for values in (inputs.rough, inputs.drift))
    else:
        x, drift = (values.mean(axis=1, keepdims=True) for values in (inputs.rough, inputs.drift))
    bias = layer.bias.reshape(layer.groups, 1, -1)
    exact = (x + drift) @ _grouped(layer, layer.weights).transpose(0, 2, 1) + bias
    rough = x @ _grouped(layer, weights.values).transpose(0, 2, 1) + bias
    return replace(weights, bias=layer.bias + inputs.trust * bias_shift(exact, rough, response))


def _grouped(layer: Layer, weights: Array) -> Array:
    return to_rows(weights).reshape(layer.groups, -1, weights[0].size)
