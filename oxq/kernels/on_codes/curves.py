"""Table and SelfGate: a function of one tensor, element by element, looked up by its codes.

SelfGate is a swish with a gain for each channel, for which a table for each channel would be too large.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from functools import partial

import numpy as np
import onnx
from onnx import helper

from oxq.graph import Array, Graph, Kernel, Node
from oxq.graph.protos import write_model
from oxq.kernels.kind import Scope, kernel_of
from oxq.kernels.on_codes.calls import POINTWISE, Body, has_channels_first, kind_on_codes, made_as_codes
from oxq.ops import CLAMPS, activations, data_inputs, self_gate
from oxq.plan import Placement
from oxq.runtime import Session

# A table for each channel is worth it only where it is no larger than the tensor.
_LEAST_PIXELS = 256


def _match(op: str, scope: Scope) -> list[Kernel]:
    placement = scope.placement
    graph = placement.graph
    made = made_as_codes(scope)
    only_coded = made | {name for name in scope.coded if _is_read_only_as_codes(placement, name)}
    return [
        kernel_of(op, nodes, [x], {"channels_first": has_channels_first(graph, x)})
        for x, nodes in _pointwise_runs(graph, made, only_coded)
        if _op_for(placement, x, nodes) == op
    ]


def _is_read_only_as_codes(placement: Placement, tensor: str) -> bool:
    return not placement.graph.is_exposed(tensor) and placement.static.issuperset(placement.graph.readers(tensor))


def _pointwise_runs(graph: Graph, starts: set[str], coded: Container[str]) -> Iterator[tuple[str, list[Node]]]:
    """List each longest run from one rounded tensor to another that is a function of it, element by element."""
    roots: dict[str, str] = {}
    for node in graph.nodes:
        sources = {roots.get(name, name) for name in activations(graph, node)}
        if node.op in POINTWISE and len(sources) == 1 and sources <= starts and _keeps_shape(graph, node):
            roots[node.output] = sources.pop()

    # Floats that are read elsewhere are computed anyway, so a run stops at the last codes before them.
    ends = []
    floats = set()
    for tensor in reversed(roots):
        results = [reader.output for reader in graph.readers(tensor)]
        if not graph.is_exposed(tensor) and all(name in roots and name not in floats for name in results):
            continue
        if tensor in coded:
            ends.append(tensor)
        else:
            floats.add(tensor)
    borders = {*ends, *roots.values()}
    for end in reversed(ends):
        nodes = graph.between(borders - {end}, [end])
        read = {name for node in nodes for name in activations(graph, node)} & borders
        if len(read) == 1 and floats.isdisjoint(node.output for node in nodes):
            yield read.pop(), nodes


def _keeps_shape(graph: Graph, node: Node) -> bool:
    settings = set(filter(None, node.inputs)) - set(data_inputs(node))
    is_same = all(graph.shape(name) == graph.shape(node.output) for name in activations(graph, node))
    return is_same and settings <= graph.constants.keys()


def _op_for(placement: Placement, x: str, nodes: list[Node]) -> str | None:
    """Name the kernel that is worth calling for a run, if any is."""
    graph = placement.graph
    if all(node.op in CLAMPS for node in nodes):
        return None  # The grid does their work.
    constants = [graph.constants[name] for node in nodes for name in node.inputs if name in graph.constants]
    varied = [value for value in constants if value.size > 1]
    if not varied:
        return "Table"
    rank = graph.rank(x) or 0
    axis = 1 if has_channels_first(graph, x) else rank - 1
    channels = graph.size(x, axis)
    if not channels or not all(_is_per_channel(value, rank, axis) for value in varied):
        return None
    gated = self_gate(graph, nodes[-1])
    if gated and gated.nodes == tuple(nodes) and placement.static.issuperset(nodes):
        return "SelfGate"
    # A free batch counts as one sample, and any other free axis as large.
    elements = (graph.size(x, 0) or 1) * math.prod(graph.size(x, each) or _LEAST_PIXELS for each in range(1, rank))
    is_one_kernel = len(nodes) == 1 and nodes[0] in placement.static
    return "Table" if elements / channels >= _LEAST_PIXELS and not is_one_kernel else None


def _is_per_channel(value: Array, rank: int, axis: int) -> bool:
    """Whether a constant varies only by channel. It may have been repeated along a row."""
    rows = np.moveaxis(value.reshape((1,) * (rank - value.ndim) + value.shape), axis, -1)
    rows = rows.reshape(-1, rows.shape[-1])
    return bool((rows == rows[0]).all())


def _table_parameters(body: Body) -> list[Array]:
    sizes = [1] * (len(body.shape) - 1)
    if body.varies_by_channel:  # Its constants may be repeated along a row, so it needs a whole one.
        sizes[-2:] = [size or 1 for size in body.shape[1:][-2:]]
    return [_table(body.graph, body.graph.inputs[0], body.graph.outputs[0], sizes)]


def _self_gate_parameters(body: Body) -> list[Array]:
    scaling = body.products[0]
    product = body.products[-1]
    rank = len(body.shape)
    gains = body.graph.constants[body.operands(scaling)[1][0]]
    gains = gains.reshape((1,) * (rank - gains.ndim) + gains.shape)
    if body.channels_first:
        gains = np.moveaxis(gains, 1, -1)
    gate = body.operands(product)[1][0]
    table = _table(body.graph, body.quantizer(scaling).output, gate, [1] * (rank - 1))
    return [np.resize(gains, body.shape[-1] or 1), body.product_terms(scaling), table, body.product_terms(product)]


def _table(graph: Graph, source: str, result: str, sizes: list[int]) -> Array:
    """Run the nodes on every code, and give a row of results for each channel."""
    codes = np.arange(256, dtype=np.uint8).reshape(-1, *[1] * len(sizes)) + np.zeros(sizes, np.uint8)
    inputs = {source: helper.make_tensor_type_proto(onnx.TensorProto.UINT8, codes.shape)}
    model = write_model(graph, graph.between({source}, [result]), inputs, [result])
    found = Session(model, "a fused op's body", pooled=False).run({source: codes})[result]
    return np.ascontiguousarray(found.reshape(256, -1, sizes[-1])[:, 0].T)


TABLE = kind_on_codes("Table", partial(_match, "Table"), _table_parameters)
SELF_GATE = kind_on_codes("SelfGate", partial(_match, "SelfGate"), _self_gate_parameters)
