"""Bring the user's model into the graph, as its options and its target need it."""

from __future__ import annotations

import numpy as np

from oxq.config import OPSETS, Config, uses_16_bits
from oxq.config.options import allows_groupwise_weights
from oxq.graph import Feed, Graph
from oxq.models.decoder import decoder_of
from oxq.models.front_end import float_graph
from oxq.models.function_opsets import opset_for_functions
from oxq.models.optional_inputs import optional_inputs
from oxq.models.source import Source
from oxq.targets import has_groupwise_weights, target_of

_DECODER_BITS = 8


def imported(source: Source, config: Config) -> Graph:
    """Give the float graph of a model, at an opset that can hold the result."""
    return float_graph(source, _least_opset(source, config), config.opset, kept_defaults(source, config))


def kept_defaults(source: Source, config: Config) -> Feed:
    """Give the optional inputs that stay so. Other runtimes, and integer inputs, have no form for a default."""
    can_keep_them = config.io == "float" and not target_of(config).form.plain_qdq
    return optional_inputs(source.proto) if can_keep_them else {}


def groupwise_bits(source: Source, config: Config) -> int | None:
    """Give the width of the model's group-wise weights, if it is to have such.

    A decoder's tokens differ too much for any fixed range, so it gets them unasked.
    """
    if config.weight_bits:
        return config.weight_bits
    is_allowed = allows_groupwise_weights(config) and has_groupwise_weights(target_of(config))
    return _DECODER_BITS if is_allowed and decoder_of(source) else None


def _least_opset(source: Source, config: Config) -> int:
    if uses_16_bits(config) or groupwise_bits(source, config):
        return 21
    ends = (*source.inputs.values(), *source.outputs.values())
    came_with_int8_ends = source.is_quantized and any(kind.dtype == np.int8 for kind in ends)
    for_ends = 14 if config.io == "int8" or came_with_int8_ends else OPSETS[0]
    form = target_of(config).form
    # OpenVINO and TensorRT find these functions themselves.
    wants_single_ops = form.whole_graph or not form.plain_qdq
    return max(for_ends, opset_for_functions(source.proto)) if wants_single_ops else for_ends
