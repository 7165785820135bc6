"""Have onnx-graphsurgeon compute, once, whatever does not depend on the inputs."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from functools import partial

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from oxq import bulk
from oxq.bulk import store
from oxq.errors import OxqError, cause
from oxq.files import silenced
from oxq.graph import Array, Graph, Node
from oxq.graph.protos import write_model
from oxq.graph.shapes import infer_all, typed_graph
from oxq.models.surgery import PACKED, edited
from oxq.ops.qdq import DQ, Q
from oxq.runtime import Session

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
# Loops and branches may hold random ops. graphsurgeon leaves Q and DQ alone, and `prequantized` reads them first.
_KEPT = ("If", "Loop", "Scan", Q, DQ, "DynamicQuantizeLinear")
# A tensor stays described if it has over this many elements, and over this many times those of what describes it.
_SMALL = 1 << 16
_MOST_SWELLING = 4


def folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each round can settle more shapes, and those more constants and conditions."""
    while True:
        graph = typed_graph(model)
        shapes = {node.output: dims for node in graph.nodes if (dims := _fixed_sizes(graph, node)) is not None}
        wanted = {name for node in _foldable(graph, shapes, bulky=False) for name in node.outputs}
        branches = {node.output for node in graph.nodes if _is_settled_if(graph, node)}
        if not (shapes or wanted or branches):
            return model
        before = model
        model = edited(model, partial(_fold, shapes=shapes, wanted=wanted, branches=branches))
        if model.graph.node == before.graph.node:
            return model


def fold_new_constants(graph: Graph) -> None:
    """For a graph that has gained constants or types since the front end."""
    for tensor in folded(write_model(graph)).graph.initializer:
        if graph.producer(tensor.name):
            graph.freeze(tensor.name, bulk.to_array(tensor))
    infer_all(graph)
    fold_bulk(graph)


def fold_bulk(graph: Graph) -> None:
    """What graphsurgeon was kept from, since it would hold all of those weights several times over."""
    if not store.current():
        return
    infer_all(graph)
    for stale in _foldable(graph, {}, bulky=True):
        if (node := graph.producer(stale.output)) and set(node.reads) <= graph.constants.keys():
            session = Session(
                write_model(graph, [node], {}, node.outputs), "a constant node", level="none", pooled=False
            )
            for name, value in session.run({}).items():
                graph.freeze(name, value)


def _fold(graph: gs.Graph, shapes: Mapping[str, Array], wanted: set[str], branches: set[str]) -> None:
    for tensor in [tensor for node in graph.nodes for tensor in node.outputs if tensor.name in shapes]:
        tensor.to_constant(shapes[tensor.name]).inputs.clear()
    try:
        # Its own folding of shapes ignores a Shape's `start`, and its inlining loses an If's second output.
        with silenced(2):
            graph.cleanup().fold_constants(
                fold_shapes=False,
                flatten_subgraphs=False,
                recurse_subgraphs=False,
                recurse_functions=False,
                error_ok=False,
                size_threshold=sys.maxsize,
                should_exclude_node=lambda node: (
                    PACKED in node.attrs or wanted.isdisjoint(y.name for y in node.outputs)
                ),
            )
    except Exception as error:  # onnxruntime's exceptions share no narrower base
        raise OxqError(f"Cannot compute the model's constant nodes: {cause(error)}") from error
    for node in [node for node in graph.nodes if node.op == "If" and node.outputs[0].name in branches]:
        _inline_branch(graph, node)


def _inline_branch(graph: gs.Graph, node: gs.Node) -> None:
    branch = node.attrs["then_branch" if node.inputs[0].values.item() else "else_branch"]
    outputs = list(node.outputs)
    node.outputs.clear()
    graph.nodes += branch.nodes
    for result, output in zip(branch.outputs, outputs, strict=True):
        graph.nodes.append(gs.Node("Identity", inputs=[result], outputs=[output]))


def _is_settled_if(graph: Graph, node: Node) -> bool:
    """Its branch's results are handed on by Identity, which takes only tensors in older opsets."""
    if node.op != "If" or node.inputs[0] not in graph.constants:
        return False
    return all(graph.type(name).dtype is not None for name in node.outputs)


def _fixed_sizes(graph: Graph, node: Node) -> Array | None:
    """Give the result of a Shape, or of a Gather from one, if the graph fixes every size in it."""
    asked = graph.producer(node.inputs[0]) if node.op == "Gather" else node
    if not asked or asked.op != "Shape" or (shape := graph.shape(asked.inputs[0])) is None:
        return None
    dims = shape[asked.attrs.get("start") : asked.attrs.get("end")]
    sizes = np.array([dim if isinstance(dim, int) else -1 for dim in dims], np.int64)
    if node.op == "Gather":
        axes = graph.constants.get(node.inputs[1])
        if axes is None or not np.isin(axes, range(-len(sizes), len(sizes))).all():
            return None
        sizes = np.asarray(sizes[axes])
    return sizes if (sizes >= 0).all() else None


def _foldable(graph: Graph, shapes: Mapping[str, Array], *, bulky: bool) -> list[Node]:
    # For each tensor that can be computed now: how many stored elements it comes from.
    known = {**graph.constants, **shapes}
    if store.current() and not bulky:
        known = {name: value for name, value in known.items() if not store.is_large(value)}
    sources = {name: value.size for name, value in known.items()}
    nodes = []
    for node in graph.nodes:
        if node.output not in shapes and all(name in sources for name in node.reads) and _can_fold(graph, node):
            nodes.append(node)
            sources.update(dict.fromkeys(node.outputs, sum(sources[name] for name in node.reads)))
    # A large tensor on the way to a small one is never written out.
    chosen = set(nodes)
    for node in reversed(nodes):
        for name in node.outputs:
            is_written = graph.is_exposed(name) or not chosen.issuperset(graph.readers(name))
            if is_written and (_elements(graph, name) or 0) > max(_SMALL, _MOST_SWELLING * sources[name]):
                chosen.discard(node)
    # What reads a tensor that stays described must stay too.
    for node in nodes:
        if any(graph.producer(name) not in chosen and name not in known for name in node.reads):
            chosen.discard(node)
    return [node for node in nodes if node in chosen]


def _can_fold(graph: Graph, node: Node) -> bool:
    if node.op.startswith(_RANDOM) or node.op in _KEPT or ":" in node.op:
        return False
    outputs = node.outputs
    dtypes = [graph.type(name).dtype for name in outputs]
    if any(dtype is None or dtype.kind not in "biuf" for dtype in dtypes):
        return False  # Sequences, exotic types and omitted outputs cannot come back as arrays.
    # A size that is unknown may show once the inputs are folded. If it does not, it depends on their values.
    return all(_elements(graph, name) is not None for name in outputs) or set(node.reads) <= graph.constants.keys()


def _elements(graph: Graph, tensor: str) -> int | None:
    shape = graph.shape(tensor)
    sizes = [dim for dim in shape or () if isinstance(dim, int)]
    return math.prod(sizes) if shape is not None and len(sizes) == len(shape) else None
