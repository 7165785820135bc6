"""The runs of a plan's nodes that one fused op can stand for."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from oxq.graph import Array, Graph, Node
from oxq.graph.operands import permutation, scalar
from oxq.ops import BINARY, CLAMPS, UNARY, Trait, activations, data_inputs, having, self_gate, source_of
from oxq.plan.plan import Plan

_POINTWISE = (
    *UNARY,
    *BINARY,
    "HardSwish",
    "Celu",
    "Softsign",
    "ThresholdedRelu",
    "Neg",
    "Log",
    "Reciprocal",
    "Sin",
    "Cos",
)
_KEEP_LAYOUT = (*_POINTWISE, *having(Trait.POOLS), "Concat", "Split", "Slice", "Pad", "Resize")
# A table for each channel pays only where it is no larger than the tensor.
_LEAST_PIXELS = 256


@dataclass(frozen=True)
class Fusable:
    """Nodes that take the codes of `x` to those of their last one's result."""

    op: Literal["Table", "Gate", "SelfGate", "Blend"]
    x: str
    nodes: tuple[Node, ...]
    #: Whether its channels are on axis 1, as a Conv's are, rather than on the last.
    channels_first: bool
    #: Of a `Gate`: the tensor with one value per channel.
    gate: str = ""


def fusable(plan: Plan) -> list[Fusable]:
    graph, placement = plan.graph, plan.placement
    coded = {name for name in placement.quantized if plan.grids[name].bits == 8 and 2 <= (graph.rank(name) or 0) <= 5}
    made = {name for name in coded if graph.producer(name) in placement.integer}
    gates = [_gate(graph, node, coded) for node in graph.nodes if node in placement.integer]
    only_coded = made | {name for name in coded if _is_read_only_as_codes(plan, name)}
    curves = [_curve(plan, x, nodes) for x, nodes in _pointwise_runs(graph, made, only_coded)]
    adds = [node for node in graph.nodes if node.op == "Add" and made.issuperset((*node.inputs, node.output))]
    blends = [_blend(graph, node, made) for node in adds]
    return [each for each in (*curves, *gates, *blends) if each]


def _is_read_only_as_codes(plan: Plan, tensor: str) -> bool:
    return not plan.graph.is_exposed(tensor) and plan.placement.integer.issuperset(plan.graph.readers(tensor))


def _pointwise_runs(graph: Graph, starts: set[str], coded: Container[str]) -> Iterator[tuple[str, list[Node]]]:
    """Each longest run from one rounded tensor to another that is a function of it, element by element."""
    roots: dict[str, str] = {}
    for node in graph.nodes:
        sources = {roots.get(name, name) for name in activations(graph, node)}
        if node.op in _POINTWISE and len(sources) == 1 and sources <= starts and _keeps_shape(graph, node):
            roots[node.output] = sources.pop()

    def is_end(tensor: str) -> bool:
        readers = graph.readers(tensor)
        return graph.is_exposed(tensor) or any(reader.output not in roots for reader in readers)

    # Floats that are read elsewhere are computed anyway, so a run stops at the last codes before them.
    ends, floats = [], set()
    for tensor in reversed(roots):
        if is_end(tensor) or any(reader.output in floats for reader in graph.readers(tensor)):
            ends.append(tensor) if tensor in coded else floats.add(tensor)
    borders = {*ends, *roots.values()}
    for end in reversed(ends):
        nodes = graph.between(borders - {end}, [end])
        read = {name for node in nodes for name in activations(graph, node)} & borders
        if len(read) == 1 and floats.isdisjoint(node.output for node in nodes):
            yield read.pop(), nodes


def _keeps_shape(graph: Graph, node: Node) -> bool:
    rest = set(filter(None, node.inputs)) - set(data_inputs(node))
    same = all(graph.shape(name) == graph.shape(node.output) for name in activations(graph, node))
    return same and rest <= graph.constants.keys()


def _curve(plan: Plan, x: str, nodes: list[Node]) -> Fusable | None:
    graph = plan.graph
    if all(node.op in CLAMPS for node in nodes):
        return None  # The grid does their work.
    channels_first = _has_channels_first(graph, x)
    varied = [value for node in nodes for name in node.inputs if np.size(value := graph.constants.get(name, 0)) > 1]
    if not varied:
        return Fusable("Table", x, tuple(nodes), channels_first)
    rank = graph.rank(x) or 0
    axis = 1 if channels_first else rank - 1
    if not (channels := graph.size(x, axis)) or not all(_is_per_channel(np.asarray(v), rank, axis) for v in varied):
        return None
    gated = self_gate(graph, nodes[-1])
    if gated and gated.nodes == tuple(nodes) and plan.placement.integer.issuperset(nodes):
        return Fusable("SelfGate", x, tuple(nodes), channels_first)
    pixels = np.prod([graph.size(x, each) or (_LEAST_PIXELS if each else 1) for each in range(rank)]) / channels
    is_one_kernel = len(nodes) == 1 and nodes[0] in plan.placement.integer
    return Fusable("Table", x, tuple(nodes), channels_first) if pixels >= _LEAST_PIXELS and not is_one_kernel else None


def _is_per_channel(value: Array, rank: int, axis: int) -> bool:
    """It may have been repeated along a row."""
    rows = np.moveaxis(value.reshape((1,) * (rank - value.ndim) + value.shape), axis, -1)
    rows = rows.reshape(-1, rows.shape[-1])
    return bool((rows == rows[0]).all())


def _gate(graph: Graph, node: Node, coded: set[str]) -> Fusable | None:
    rank = graph.rank(node.output) or 0
    if node.op != "Mul" or rank < 3 or not coded.issuperset((*node.inputs, node.output)):
        return None
    for x, other in (node.inputs, node.inputs[::-1]):
        gate, channels_first = source_of(graph, other, ("Tile",)), _has_channels_first(graph, x)
        channels = graph.size(x, 1 if channels_first else -1)
        one_pixel = (channels, *[1] * (rank - 2))[:: 1 if channels_first else -1]
        keeps_batch = graph.size(x, 0) != 1 or graph.size(node.output, 0) == 1
        if (
            channels
            and keeps_batch
            and gate in coded
            and graph.rank(x) == rank
            and (graph.shape(gate) or ())[1:] == one_pixel
        ):
            nodes = graph.between({x, gate}, [node.output])
            return Fusable("Gate", x, tuple(nodes), channels_first, gate)
    return None


def _blend(graph: Graph, node: Node, made: set[str]) -> Fusable | None:
    """A weighted sum of two Gathers from one tensor, which is how a linear Resize was rewritten."""
    taken = set()
    for name in node.inputs:
        product = graph.producer(name, "Mul")
        gather = graph.producer(product.inputs[0], "Gather") if product and scalar(graph, product.inputs[1]) else None
        if not gather or not made.issuperset((gather.inputs[0], gather.output)):
            return None
        places = graph.constants.get(gather.inputs[1])
        if places is None or places.ndim != 1 or (places < 0).any():
            return None
        taken.add((gather.inputs[0], gather.attrs.get("axis", 0), len(places)))
    x = taken.pop()[0]
    if taken or graph.rank(x) != graph.rank(node.output):
        return None
    return Fusable("Blend", x, tuple(graph.between({x}, [node.output])), False)


def _has_channels_first(graph: Graph, tensor: str) -> bool:
    """Then onnxruntime holds it with its channels last, and a Transpose to that layout costs nothing."""
    while node := graph.producer(tensor, *_KEEP_LAYOUT):
        tensor = max(activations(graph, node) or node.inputs[:1], key=lambda name: graph.rank(name) or 0)
    rank = graph.rank(tensor) or 0
    if node := graph.producer(tensor, "Transpose"):
        return rank > 2 and permutation(graph, node) == [0, rank - 1, *range(1, rank - 1)]
    return rank > 2 and not graph.producer(tensor, "Gemm", "MatMul", "Reshape")
