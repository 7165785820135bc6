"""Inputs that have a default, such as a LoRA adapter's weights. ONNX stores that as an initializer of their name."""

from __future__ import annotations

import math

import onnx

from oxq import bulk
from oxq.graph import Feed, Graph

# Before this version, every initializer had to be listed as an input.
_LEAST_IR = 4


def listed_initializers(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    inputs = {value.name for value in model.graph.input} if model.ir_version >= _LEAST_IR else set()
    return [tensor for tensor in model.graph.initializer if tensor.name in inputs]


def optional_inputs(model: onnx.ModelProto) -> Feed:
    """Give the defaults of those that the result keeps. Where most weights are listed, an old exporter did that."""
    listed = listed_initializers(model)
    elements, all_elements = (sum(math.prod(t.dims) for t in each) for each in (listed, model.graph.initializer))
    if 2 * elements > all_elements:
        return {}
    return {tensor.name: bulk.to_array(tensor) for tensor in listed}


def defaults_in(graph: Graph, original: onnx.ModelProto) -> Feed:
    """Give the defaults that a call of the graph must spell out."""
    return {each.name: bulk.to_array(each) for each in listed_initializers(original) if each.name in graph.inputs}


def with_required_inputs(model: onnx.ModelProto, defaults: Feed) -> onnx.ModelProto:
    if not defaults:
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for tensor in [tensor for tensor in copy.graph.initializer if tensor.name in defaults]:
        copy.graph.initializer.remove(tensor)
    return copy
