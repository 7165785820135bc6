"""Store the large constants of any op or subgraph in 8 bits, behind a Cast and a Mul that are folded at load."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oxq.emit.blockwise import blockwise_constants, blockwise_product
from oxq.emit.dynamic import by_column, dynamic_product, write_dynamic_lstm
from oxq.emit.writer import Writer
from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.grid import LEAST_SCALE
from oxq.graph.large_constants import fits_in_int8, large_constants
from oxq.graph.nested import inner_weights, product_weights
from oxq.graph.protos import all_graphs, captures_of, write_node
from oxq.graph.spec import Spec
from oxq.ops import Trait, op_of
from oxq.plan.blockwise import block_grids

# With shorter columns, a scale for each would take over an eighth of the room of their codes.
_LEAST_COLUMN = 32


def write_with_stored_constants(writer: Writer, node: Node) -> None:
    if node.op == "LSTM" and node.spec.dynamic:
        write_dynamic_lstm(writer, node)
        return
    graph, build, attrs = writer.plan.graph, Builder(writer.graph, node), dict(node.attrs)
    subgraphs = [value.g for value in attrs.values() if isinstance(value, onnx.AttributeProto) and value.HasField("g")]
    bodies = [body for subgraph in subgraphs for body in all_graphs(subgraph)]
    outer = {name: graph.constants[name] for name in large_constants(graph, node)}
    if node.spec.dynamic or node.spec.block_size:
        _multiply_in_integers(writer, build, bodies, outer)
    read = {*node.inputs, *captures_of(write_node(replace(node, attrs=attrs)))}
    renamed = {
        name: _widened(writer, build, name, stacked=Trait.NESTS not in op_of(node).traits)
        for name in outer
        if name in read
    }
    for body in reversed(bodies):  # Inner ones first, since a body's nodes are copied as it is rewritten.
        _store_inside(body, renamed, writer.graph)
    node = replace(node, inputs=tuple(renamed.get(name, name) for name in node.inputs), attrs=attrs)
    writer.copy(replace(node, captures=captures_of(write_node(node))))


def _widened(writer: Writer, build: Builder, name: str, *, stacked: bool) -> str:
    if name not in writer.widened:
        codes, scales = _rounded(writer.plan.graph.constants[name], stacked=stacked)
        writer.widened[name] = build.op("Mul", build.op("Cast", codes, to=onnx.TensorProto.FLOAT), scales)
    return writer.widened[name]


def _multiply_in_integers(
    writer: Writer, build: Builder, bodies: list[onnx.GraphProto], outer: Mapping[str, Array]
) -> None:
    weights = {**outer, **{name: values for body in bodies for name, values in inner_weights(body).items()}}
    written: dict[object, list[str]] = {}
    for body in bodies:
        for index, node in reversed(list(enumerate(body.node))):
            if (matrix := product_weights(node, weights)) is None:
                continue
            block_size = build.spec.block_size
            if block_size and len(matrix) % block_size:
                continue
            if (key := (node.input[1], matrix.strides)) not in written:
                written[key] = [*map(build.constant, _product_constants(writer, matrix, build.spec))]
            x, bias, out = node.input[0], "".join(node.input[2:]), node.output[0]
            if block_size:
                # onnxruntime fuses only weights of the body's own, which it makes by folding these at load.
                own = [writer.graph.fresh(f"{name}/own") for name in written[key]]
                steps = [helper.make_node("Transpose", [a], [b]) for a, b in zip(written[key], own, strict=True)]
                steps += blockwise_product(x, own, block_size, bias, out, _reading_ops(body, out), writer.graph.fresh)
            else:
                steps = dynamic_product(x, written[key][0], written[key][1], bias, out, writer.graph.fresh)
            del body.node[index]
            for step in reversed(steps):
                body.node.insert(index, step)


def _reading_ops(body: onnx.GraphProto, tensor: str) -> list[str]:
    """Look past an Add, which onnxruntime may merge into the product as its bias."""
    readers = [node for node in body.node if tensor in node.input]
    if [node.op_type for node in readers] == ["Add"]:
        readers = [node for node in body.node if readers[0].output[0] in node.input]
    return [node.op_type for node in readers]


def _product_constants(writer: Writer, matrix: Array, spec: Spec) -> Sequence[Array]:
    if not spec.block_size:
        return by_column(matrix, pair_safe=writer.plan.target.pair_safe)
    grids = block_grids(matrix.T, spec.weight_bits, spec.block_size)
    constants = blockwise_constants(grids.nearest(matrix.T), grids.scales, grids.zero_points)
    return [constants[key].T.copy() for key in ("codes", "scales", "zeros") if key in constants]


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

    With `stacked`, each matrix of a stack, such as an expert, may have its own. Saved plans of recurrent ops and
    subgraphs were written without.
    """
    if fits_in_int8(values):
        return values.astype(np.int8), np.ones((), np.float32)
    long_axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    choices = [tuple(long_axes[1:]), tuple(long_axes[:-1])] if long_axes[1:] else [tuple(long_axes)]
    choices += [(axis,) for axis in long_axes[-2:] if stacked and values.shape[axis] >= _LEAST_COLUMN]
    peaks = [np.abs(values).max(axis=axes, keepdims=True) for axes in choices]
    scales = np.maximum(min(peaks, key=lambda each: np.log(each + LEAST_SCALE).mean()) / 127, np.float32(LEAST_SCALE))
    return np.rint(values / scales).astype(np.int8), scales
