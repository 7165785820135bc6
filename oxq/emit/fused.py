"""Move runs of a written graph into local functions, whose calls the library of fused ops can take over."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import helper

from oxq.emit.functions import FusedCall, as_function
from oxq.emit.writer import Writer
from oxq.fused import DOMAIN
from oxq.graph import Array, Builder, Graph, Grid, Node, TensorType
from oxq.graph.protos import write_model
from oxq.ops import source_of
from oxq.ops.qdq import DQ, Q, grid_of
from oxq.plan.fusable import Fusable, fusable
from oxq.runtime import Session

# A larger ratio saturates every product but zero, just as this one does.
_MOST_RATIO = 256
_MOST_WEIGHT, _MOST_SUM_RATIO = 32767, 32


def fuse(writer: Writer) -> list[FusedCall]:
    """Replace each run by a call."""
    graph, calls = writer.graph, list[FusedCall]()
    for run in fusable(writer.plan):
        sources = [writer.coded.get(name, "") for name in (run.x, run.gate) if name]
        result = writer.coded.get(run.nodes[-1].output, "")
        shape = [
            size if isinstance(size, int) else None for size in writer.plan.graph.shape(run.nodes[-1].output) or ()
        ]
        shape = [shape[0], *shape[2:], shape[1]] if run.channels_first else shape
        if not (body := _body(graph, sources, result, len(shape), run)):
            continue
        if not (parameters := _parameters(body, run, shape, writer.plan.graph)):
            continue
        build = Builder(graph, *reversed(run.nodes))
        codes = [build.channels_last(name) for name in sources] if run.channels_first else sources
        called = graph.fresh(f"{build.stem}/fused") if run.channels_first else result
        build.op(f"{DOMAIN}:{run.op}", *codes, *parameters, out=called)
        graph.types[called], graph.opsets[DOMAIN] = TensorType(np.dtype(np.uint8), tuple(shape)), 1
        node = graph.producer(called)
        assert node is not None
        if run.channels_first:
            build.channels_first(called, out=result)
        function = as_function(body, run.op, [*body.inputs, *[""] * len(parameters)])
        calls.append(FusedCall(node.name, function, graph.types[called]))
    return calls


def _body(graph: Graph, sources: list[str], result: str, rank: int, run: Fusable) -> Graph | None:
    """The nodes as they were written, on codes with their channels last. None if they compute nothing."""
    nodes = graph.between(sources, [result])
    read = {name for node in nodes for name in node.reads if not graph.producer(name)} - graph.constants.keys()
    if not any(node.op == Q for node in nodes) or not read <= set(sources):
        return None
    body = graph.blank()
    body.inputs, body.outputs, body.opsets = list(sources), [result], {"": graph.opset}
    body.types |= dict.fromkeys(sources, TensorType(np.dtype(np.uint8), (None,) * rank))
    for node in nodes:
        body.add(node)
    if run.channels_first:  # Once inlined, these cancel against those around the call.
        build = Builder(body)
        body.inputs, body.outputs = [body.fresh("x") for _ in sources], [body.fresh("y")]
        for name, source in zip(body.inputs, sources, strict=True):
            body.types[name] = body.types[source]
            build.channels_first(name, out=source)
        build.op("Transpose", result, perm=[0, *range(2, rank), 1], out=body.outputs[0])
    return body


def _parameters(body: Graph, run: Fusable, shape: list[int | None], float_graph: Graph) -> list[Array]:
    """What the kernel needs in order to give the codes that the body gives. Empty if it cannot."""
    if run.op == "Blend":
        return _of_blend(body)
    products = [node for node in body.nodes if node.op == "Mul"]
    if run.op == "Gate":
        return [_product(body, products[0])]
    sizes = [size or 1 for size in shape[1:]]
    if run.op == "Table":
        is_shared = all(
            float_graph.constants[x].size == 1 for n in run.nodes for x in n.inputs if x in float_graph.constants
        )
        return [_table(body, body.inputs[0], body.outputs[0], [1] * len(sizes) if is_shared else _one_row(sizes))]
    scaling, product = products[0], products[-1]
    gains = body.constants[_operands(body, scaling)[1][0]]
    gains = gains.reshape((1,) * (len(sizes) + 1 - gains.ndim) + gains.shape)
    gains = np.moveaxis(gains, 1, -1) if run.channels_first else gains
    table = _table(body, _rounding(body, scaling).output, _operands(body, product)[1][0], [1] * len(sizes))
    return [np.resize(gains, sizes[-1]), _product(body, scaling), table, _product(body, product)]


def _of_blend(body: Graph) -> list[Array]:
    *others, total = (node for node in body.nodes if node.op not in (Q, DQ, "Gather"))
    if others or sum(node.op == Q for node in body.nodes) > 1:
        return []
    (first, a), (second, b) = _operands(body, total)
    y = grid_of(body, _rounding(body, total))
    assert y is not None
    shares = np.array([a.scale, b.scale]) / y.scale
    # With a power of two, weights such as 3/4 stay exact, and so do their ties.
    if (ratio := 2 ** np.ceil(np.log2(shares.max() / _MOST_WEIGHT))) > _MOST_SUM_RATIO:
        return []
    weights = np.rint(shares / ratio)
    terms = np.array([*weights, ratio, y.zero_point - ratio * weights @ [a.zero_point, b.zero_point]], np.float32)
    gathers = [node for name in (first, second) if (node := body.producer(name, "Gather"))]
    places = np.array([body.constants[node.inputs[1]] for node in gathers], np.int32)
    axis = gathers[0].attrs.get("axis", 0) % (body.rank(body.inputs[0]) or 1)
    return [np.array(axis, np.int32), places, terms]


def _one_row(sizes: list[int]) -> list[int]:
    """The least that a body with constants per channel, which may be repeated along a row, can be run on."""
    return [*[1] * (len(sizes) - 2), *sizes[-2:]]


def _table(body: Graph, source: str, result: str, sizes: list[int]) -> Array:
    """Found by running the nodes on every code. It has a row for each channel."""
    codes = np.arange(256, dtype=np.uint8).reshape(-1, *[1] * len(sizes)) + np.zeros(sizes, np.uint8)
    inputs = {source: helper.make_tensor_type_proto(onnx.TensorProto.UINT8, codes.shape)}
    model = write_model(body, body.between({source}, [result]), inputs, [result])
    found = Session(model, "a fused op's body", pooled=False).run({source: codes})[result]
    return np.ascontiguousarray(found.reshape(256, -1, sizes[-1])[:, 0].T)


def _operands(body: Graph, node: Node) -> list[tuple[str, Grid]]:
    """The codes that it reads, from before any change of layout, with their grids. The op's own input is first."""
    found = []
    for name in node.inputs:
        source = body.producer(name, DQ)
        grid = grid_of(body, source)
        assert source and grid
        found.append((source_of(body, source.inputs[0], ("Transpose", "Tile")), grid))
    return sorted(found, key=lambda operand: operand[0] != body.inputs[0])


def _rounding(body: Graph, product: Node) -> Node:
    return next(reader for reader in body.readers(product.output) if reader.op == Q)


def _product(body: Graph, product: Node) -> Array:
    (_, a), (_, b) = _operands(body, product)
    y = grid_of(body, _rounding(body, product))
    assert y is not None
    ratio = np.float32(a.scale) * np.float32(b.scale) / np.float32(y.scale)
    return np.array([a.zero_point, b.zero_point, y.zero_point, min(ratio, _MOST_RATIO)], np.float32)
