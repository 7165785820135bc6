"""Where a tensor's channels go when its layout changes."""

from __future__ import annotations

import math

import numpy as np

from oxq.graph.ir import Array, Graph, Node
from oxq.graph.operands import permutation
from oxq.ops.table import RESHAPES


def axis_across(graph: Graph, node: Node, axis: int, *, backward: bool = False) -> int | None:
    """The axis on the far side of a Transpose or reshape that holds the channels of `axis`."""
    near, far = (node.output, node.inputs[0]) if backward else (node.inputs[0], node.output)
    if node.op == "Transpose":
        perm = permutation(graph, node)
        return None if perm is None else perm[axis] if backward else perm.index(axis)
    if node.op not in RESHAPES:
        return None
    related = [a for a in range(graph.rank(far) or 0) if channel_pairs(graph, near, axis, far, a) is not None]
    same = [a for a in related if graph.size(far, a) == graph.size(near, axis)]
    long = [a for a in related if graph.size(far, a) != 1]
    return max(same or long, default=None)


def channel_pairs(graph: Graph, a: str, axis_a: int, b: str, axis_b: int) -> tuple[Array, Array] | None:
    """Which channel of `a` is which of `b`, for two shapes of the same elements.

    None unless each channel of one lies wholly inside a channel of the other, as after a Flatten.
    """
    extents = _extent(graph, a, axis_a), _extent(graph, b, axis_b)
    if extents[0] is None or extents[1] is None:
        return None
    for (coarse, coarse_stride), (fine, fine_stride), order in (
        (extents[0], extents[1], 1),
        (extents[1], extents[0], -1),
    ):
        if coarse_stride % fine_stride == 0 and (fine * fine_stride) % (coarse * coarse_stride) == 0:
            pair = [np.arange(fine) * fine_stride // coarse_stride % coarse, np.arange(fine)][::order]
            return pair[0], pair[1]
    return None


def _extent(graph: Graph, tensor: str, axis: int) -> tuple[int, int] | None:
    """An axis's length, and the number of elements in one step along it."""
    dims = (graph.shape(tensor) or ())[axis:]
    sizes = [dim for dim in dims if isinstance(dim, int) and dim > 0]
    return (sizes[0], math.prod(sizes[1:])) if sizes and len(sizes) == len(dims) else None
