"""Read the QuantizeLinear and DequantizeLinear nodes of a graph that has them."""

from __future__ import annotations

import numpy as np

from oxq.graph.grid import Grid
from oxq.graph.ir import Array, Graph, Node
from oxq.ops.idioms import source_of
from oxq.ops.table import ON_CODES

Q = "QuantizeLinear"
DQ = "DequantizeLinear"
_CODE_TYPES = ("uint8", "int8", "uint16", "int16")


def parameters(graph: Graph, node: Node) -> tuple[Array, Array] | None:
    """Flat scales and zero points, if they are constants. The zero points have the type of the codes."""
    scales = graph.constants.get(node.inputs[1])
    dtype = graph.type(node.output if node.op == Q else node.inputs[0]).dtype or np.uint8
    if scales is None or (node.input(2) and node.input(2) not in graph.constants):
        return None
    return scales.ravel(), graph.constants.get(node.input(2), np.zeros(scales.size, dtype)).ravel()


def grids_of(graph: Graph, node: Node | None) -> list[Grid]:
    """One for the tensor, or one per channel. None for blocks, or for codes that are not 8-bit or 16-bit integers."""
    if node is None or node.op not in (Q, DQ) or node.attrs.get("block_size") or not (found := parameters(graph, node)):
        return []
    scales, points = np.broadcast_arrays(*found)
    if points.dtype.name not in _CODE_TYPES or scales.dtype != np.float32:
        return []
    limits = np.iinfo(points.dtype)
    return [Grid(s, z - limits.min, limits.bits) for s, z in zip(scales.tolist(), points.tolist(), strict=True)]


def grid_of(graph: Graph, node: Node | None) -> Grid | None:
    """The one grid of a whole tensor."""
    if node is None or node.op not in (Q, DQ) or not (grids := set(grids_of(graph, node))):
        return None
    return grids.pop() if len(grids) == 1 else None


def quantizer_of(graph: Graph, codes: str) -> Node | None:
    return graph.producer(source_of(graph, codes, ON_CODES), Q)


def is_groupwise(graph: Graph, node: Node) -> bool:
    """Whether it is a DQ of blocks or of 4 bits, which no grid stands for."""
    return node.op == DQ and bool(node.attrs.get("block_size") or "int4" in str(graph.type(node.inputs[0]).dtype))
