"""Give random ops the same numbers in every call, so that two models can be compared.

A seed would not do: each call draws on from the last, and calls run in any order.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_OPS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
# A prime, so that the numbers do not repeat along any usual axis.
_LENGTH = 65_521
_LEAST_OPSET = 11


def with_fixed_noise(model: onnx.ModelProto) -> onnx.ModelProto:
    """Give the model itself if it has no such op, and otherwise a copy."""
    opset = max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)
    if opset < _LEAST_OPSET or not any(node.op_type in _OPS for graph in graphs_in(model.graph) for node in graph.node):
        return model
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    for graph in reversed(list(graphs_in(fixed.graph))):
        nodes = [new for node in graph.node for new in (_looked_up(node, opset) if node.op_type in _OPS else [node])]
        graph.ClearField("node")
        graph.node.extend(nodes)
    return fixed


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def _looked_up(node: onnx.NodeProto, opset: int) -> list[onnx.NodeProto]:
    """Write the node as a lookup in a table of its distribution."""
    attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    rng = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, inputs, [f"{node.output[0]}/noise{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def constant(value: object, dtype: type = np.int64) -> str:
        return add("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    if "Normal" in node.op_type:
        table = rng.normal(attrs.get("mean", 0), attrs.get("scale", 1), _LENGTH)
    else:
        table = rng.uniform(attrs.get("low", 0), attrs.get("high", 1), _LENGTH)
    shape = add("Shape", node.input[0]) if node.input else constant(attrs["shape"])
    places = add("Range", constant(0), add("ReduceProd", shape, keepdims=0), constant(1))
    noise = add("Reshape", add("Gather", constant(table, np.float32), add("Mod", places, constant(_LENGTH))), shape)
    if node.input and "dtype" not in attrs and opset >= 15:
        add("CastLike", noise, node.input[0])
    else:
        add("Cast", noise, to=attrs.get("dtype", onnx.TensorProto.FLOAT))
    nodes[-1].output[0] = node.output[0]
    return nodes
