"""Store the large constants of any op or subgraph in 8 bits, behind a Cast and a Mul that are folded at load."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oxq.emit.writer import Writer
from oxq.graph import Array, Graph, Node
from oxq.graph.grid import LEAST_SCALE
from oxq.graph.large_constants import fits_in_int8, large_constants
from oxq.graph.nested import inner_weights
from oxq.graph.protos import all_graphs, captures_of, write_node
from oxq.ops import Trait, op_of

# With shorter columns, a scale for each would take over an eighth of the room of their codes.
_LEAST_COLUMN = 32


def write_with_stored_constants(writer: Writer, node: Node) -> None:
    attrs = dict(node.attrs)
    read = {*node.inputs, *captures_of(write_node(node))}
    names = [name for name in large_constants(writer.plan.graph, node) if name in read]
    renamed = {name: _widened(writer, node, name) for name in names}
    for body in reversed(bodies_in(attrs)):  # Inner ones first, since a body's nodes are copied as it is rewritten.
        _store_inside(body, renamed, writer.graph)
    node = replace(node, inputs=tuple(renamed.get(name, name) for name in node.inputs), attrs=attrs)
    writer.copy(replace(node, captures=captures_of(write_node(node))))


def bodies_in(attrs: Mapping[str, object]) -> list[onnx.GraphProto]:
    """List the subgraphs in these attributes themselves, nested ones too, so that they can be edited."""
    subgraphs = [value.g for value in attrs.values() if isinstance(value, onnx.AttributeProto) and value.HasField("g")]
    return [body for subgraph in subgraphs for body in all_graphs(subgraph)]


def _widened(writer: Writer, node: Node, name: str) -> str:
    if name not in writer.widened:
        build = writer.builder(node)
        codes, scales = _rounded(writer.plan.graph.constants[name], stacked=Trait.NESTS not in op_of(node).traits)
        writer.widened[name] = build.op("Mul", build.op("Cast", codes, to=onnx.TensorProto.FLOAT), scales)
    return writer.widened[name]


def _store_inside(body: onnx.GraphProto, renamed: Mapping[str, str], outer: Graph) -> None:
    weights = inner_weights(body)
    nodes = [node for node in body.node if not weights.keys() & set(node.output)]
    tensors = [tensor for tensor in body.initializer if tensor.name not in weights]
    for node in nodes:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    read = {name for graph in all_graphs(body) for node in graph.node for name in node.input}
    read.update(value.name for graph in all_graphs(body) for value in graph.output)
    for name, values in weights.items():
        if name not in read:
            continue
        codes, scales, steps = (outer.fresh(f"{name}/{part}") for part in ("codes", "scales", "steps"))
        tensors += map(numpy_helper.from_array, _rounded(values), (codes, scales))
        cast = helper.make_node("Cast", [codes], [steps], to=onnx.TensorProto.FLOAT)
        nodes = [cast, helper.make_node("Mul", [steps, scales], [name]), *nodes]
    del body.node[:], body.initializer[:]
    body.node.extend(nodes)
    body.initializer.extend(tensors)


def _rounded(values: Array, *, stacked: bool = False) -> tuple[Array, Array]:
    """Give codes, and a scale for each row or each column, whichever has the finer steps.

    With `stacked`, each matrix of a stack, such as an expert, may have its own. A plan does not hold these codes,
    so its replay relies on this rule.
    """
    if fits_in_int8(values):
        return values.astype(np.int8), np.ones((), np.float32)
    long_axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    choices = [tuple(long_axes[1:]), tuple(long_axes[:-1])] if long_axes[1:] else [tuple(long_axes)]
    choices += [(axis,) for axis in long_axes[-2:] if stacked and values.shape[axis] >= _LEAST_COLUMN]
    peaks = [np.abs(values).max(axis=axes, keepdims=True) for axes in choices]
    scales = np.maximum(min(peaks, key=lambda each: np.log(each + LEAST_SCALE).mean()) / 127, np.float32(LEAST_SCALE))
    return np.rint(values / scales).astype(np.int8), scales
