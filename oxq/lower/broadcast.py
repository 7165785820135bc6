"""Cheaper per-channel arithmetic.

With channels last, an Add or Mul that broadcasts per channel starts over at every pixel. With few channels that
overhead is most of its time, so the small operand is repeated to the length of a row.
"""

from __future__ import annotations

import numpy as np

from oxq.graph import Builder, Graph, Node
from oxq.graph.ops import activations, per_channel, with_constant

_MOST_CHANNELS, _LEAST_PIXELS = 128, 256
# A uint8 constant holds a factor this far below the largest to within 2%.
_WIDEST_FACTORS = 10


def _is_worth_spreading(graph: Graph, tensor: str, channel_axis: int, row_axis: int) -> bool:
    channels, row = graph.size(tensor, channel_axis), graph.size(tensor, row_axis)
    return bool(
        channels and row and 1 < channels <= _MOST_CHANNELS and row ** ((graph.rank(tensor) or 0) - 2) >= _LEAST_PIXELS
    )


def spread_gate(graph: Graph, node: Node) -> bool:
    if (
        node.op not in ("Mul", "Add")
        or len(activations(graph, node)) != 2
        or not _is_worth_spreading(graph, node.output, 1, -1)
    ):
        return False
    rank = graph.rank(node.output) or 0
    for small, large in (node.inputs, node.inputs[::-1]):
        if graph.rank(small) == rank > 2 and (graph.shape(small) or ())[1:] == (
            graph.size(large, 1),
            *[1] * (rank - 2),
        ):
            build = Builder(graph, node)
            row = build.op("Tile", small, [*[1] * (rank - 1), graph.size(node.output, -1) or 1])
            build.op(node.op, large, row, out=node.output)
            return True
    return False


def spread_constants(source: Graph) -> Graph:
    """This comes after conditioning, which adds such constants."""
    graph = source.copy()
    for node in graph.nodes:
        found = with_constant(graph, node, node.op) if node.op in ("Mul", "Add") else None
        rank = graph.rank(node.output) or 0
        if not found or rank < 3 or found[1].size == 1:
            continue
        for channel_axis, row_axis in ((1, rank - 1), (rank - 1, rank - 2)):
            channels = graph.size(found[0], channel_axis) or 0
            if per_channel(found[1], rank, channel_axis, channels) is not None and _is_worth_spreading(
                graph, found[0], channel_axis, row_axis
            ):
                value = found[1].reshape((1,) * (rank - found[1].ndim) + found[1].shape)
                spread = np.repeat(value, graph.size(found[0], row_axis) or 1, row_axis)
                graph.update(node, inputs=(found[0], Builder(graph).constant(spread)))
    return graph


def scale_and_shift_as_conv(graph: Graph, node: Node) -> bool:
    """A BatchNorm that could not be folded, or factors too far apart for uint8, as one depthwise 1×1 Conv."""
    scaled = with_constant(graph, node, "Mul")
    rank, channels = graph.rank(node.output) or 0, graph.size(node.output, 1)
    if not scaled or rank < 3 or not channels or graph.shape(scaled[0]) != graph.shape(node.output):
        return False
    if scaled[1].size == 1 or (factors := per_channel(scaled[1], rank, 1, channels)) is None:
        return False
    nodes, offsets = [node], None
    if shifted := with_constant(graph, after := graph.sole_reader(node.output), "Add"):
        offsets = per_channel(shifted[1], rank, 1, channels)
    if after and offsets is not None and not after.held:
        nodes.append(after)
    elif np.abs(factors).max() <= _WIDEST_FACTORS * np.abs(factors[factors != 0]).min(initial=np.inf):
        return False
    operands = [
        factors.reshape(-1, *[1] * (rank - 1)).copy(),
        *([offsets.copy()] if nodes[1:] and offsets is not None else []),
    ]
    Builder(graph, *nodes).op("Conv", scaled[0], *operands, group=channels, out=nodes[-1].output)
    return True
