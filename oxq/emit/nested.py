"""Store the weights of a recurrent op or a subgraph in 8 bits, behind a Cast and a Mul that are folded at load."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oxq.emit.writer import Writer
from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.grid import LEAST_SCALE
from oxq.graph.nested import inner_weights, outer_weights
from oxq.graph.protos import all_graphs


def write_nested(writer: Writer, node: Node) -> None:
    graph, build = writer.plan.graph, Builder(writer.graph, node)
    renamed = {}
    for name in outer_weights(graph, node):
        if name not in writer.widened:
            codes, scales = _rounded(graph.constants[name])
            writer.widened[name] = build.op("Mul", build.op("Cast", codes, to=onnx.TensorProto.FLOAT), scales)
        renamed[name] = writer.widened[name]
    attrs = dict(node.attrs)
    for attribute in attrs.values():
        if isinstance(attribute, onnx.AttributeProto) and attribute.HasField("g"):
            for body in list(all_graphs(attribute.g)):
                _store_inside(body, renamed, writer.graph)
    inputs, captures = (tuple(renamed.get(name, name) for name in names) for names in (node.inputs, node.captures))
    writer.copy(replace(node, inputs=inputs, captures=captures, attrs=attrs))


def _store_inside(body: onnx.GraphProto, renamed: Mapping[str, str], outer: Graph) -> None:
    weights = inner_weights(body)
    nodes = [node for node in body.node if not weights.keys() & set(node.output)]
    tensors = [tensor for tensor in body.initializer if tensor.name not in weights]
    for node in nodes:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for name, values in weights.items():
        codes, scales, steps = (outer.fresh(f"{name}/{part}") for part in ("codes", "scales", "steps"))
        tensors += map(numpy_helper.from_array, _rounded(values), (codes, scales))
        cast = helper.make_node("Cast", [codes], [steps], to=onnx.TensorProto.FLOAT)
        nodes = [cast, helper.make_node("Mul", [steps, scales], [name]), *nodes]
    del body.node[:], body.initializer[:]
    body.node.extend(nodes)
    body.initializer.extend(tensors)


def _rounded(values: Array) -> tuple[Array, Array]:
    """With a scale for each row or each column, whichever has the finer steps."""
    long_axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    choices = [tuple(long_axes[1:]), tuple(long_axes[:-1])]
    peaks = [np.abs(values).max(axis=axes, keepdims=True) for axes in choices]
    scales = np.maximum(min(peaks, key=lambda each: np.log(each + LEAST_SCALE).mean()) / 127, np.float32(LEAST_SCALE))
    return np.rint(values / scales).astype(np.int8), scales
