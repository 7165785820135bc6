"""Cheaper per-channel arithmetic.

With channels last, an Add or Mul that broadcasts per channel starts over at every pixel. With few channels that
overhead is most of its time, so the small operand is repeated to the length of a row.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from oxq.graph import Builder, Graph, Node
from oxq.graph.operands import per_channel, with_constant
from oxq.ops import activations

_MOST_CHANNELS = 128
_LEAST_PIXELS = 256
# Along a longer row, such as a detector's anchors, a constant would add much to the file.
_LONGEST_ROW = 2048
# A row of free length takes a few small kernels to fill, which pays only with fewer channels.
_MOST_CHANNELS_IN_FREE_ROWS = 32
# A uint8 constant holds a factor this far below the largest to within 2%.
_WIDEST_FACTORS = 10


def _is_worth_spreading(graph: Graph, tensor: str, channel_axis: int, row_axis: int) -> bool:
    channels = graph.size(tensor, channel_axis)
    row = graph.size(tensor, row_axis)
    return bool(
        channels and row and 1 < channels <= _MOST_CHANNELS and row ** ((graph.rank(tensor) or 0) - 2) >= _LEAST_PIXELS
    )


def _large_and_small(graph: Graph, node: Node) -> tuple[str, str] | None:
    """A feature map, and the operand that has one value for each of its channels."""
    rank = graph.rank(node.output) or 0
    one_pixel = (graph.size(node.output, 1), *[1] * (rank - 2))
    for small, large in (node.inputs, node.inputs[::-1]):
        is_small = rank > 2 and (graph.shape(small) or ())[1:] == one_pixel
        if is_small and large not in graph.constants and (graph.shape(large) or ())[1:] != one_pixel:
            return large, small
    return None


def spread_gate(graph: Graph, node: Node) -> bool:
    if node.op not in ("Mul", "Add") or not _is_worth_spreading(graph, node.output, 1, -1):
        return False
    if len(activations(graph, node)) != 2 or not (operands := _large_and_small(graph, node)):
        return False
    (large, small) = operands
    build = Builder(graph, node)
    repeats = [1] * ((graph.rank(small) or 0) - 1) + [graph.size(node.output, -1) or 1]
    build.op(node.op, large, build.op("Tile", small, repeats), out=node.output)
    return True


def free_row_operands(graph: Graph, node: Node) -> tuple[str, str] | None:
    """The same for a Mul of a picture of any width. `emit` spreads that one at run time, on codes."""
    if node.op != "Mul" or graph.rank(node.output) != 4 or graph.size(node.output, 3):
        return None
    operands = _large_and_small(graph, node)
    has_few_channels = 1 < (graph.size(node.output, 1) or 0) <= _MOST_CHANNELS_IN_FREE_ROWS
    return operands if operands and has_few_channels and graph.rank(operands[0]) == 4 else None


def repeat_along_free_row(build: Builder, large: str, small: str) -> tuple[str, str]:
    """Both with channels last, as the kernels around them run, so that these Transposes cancel against theirs."""
    picture, pixel = (build.op("Transpose", name, perm=[0, 2, 3, 1]) for name in (large, small))
    width = build.op("Gather", build.op("Shape", picture), [2])
    return picture, build.op("Tile", pixel, build.op("Concat", [1, 1], width, [1], axis=0))


def spread_constants(graph: Graph, nodes: Iterable[Node]) -> None:
    """Repeat along the row each constant of these nodes that has one value for each channel."""
    for node in nodes:
        found = with_constant(graph, node, node.op) if node.op in ("Mul", "Add") else None
        rank = graph.rank(node.output) or 0
        if not found or rank < 3 or found[1].size == 1:
            continue
        for channel_axis, row_axis in ((1, rank - 1), (rank - 1, rank - 2)):
            channels = graph.size(found[0], channel_axis) or 0
            row = graph.size(found[0], row_axis) or 1
            is_per_channel = per_channel(found[1], rank, channel_axis, channels) is not None
            if is_per_channel and row <= _LONGEST_ROW and _is_worth_spreading(graph, found[0], channel_axis, row_axis):
                value = found[1].reshape((1,) * (rank - found[1].ndim) + found[1].shape)
                graph.update(node, inputs=(found[0], Builder(graph).constant(np.repeat(value, row, row_axis))))


def scale_and_shift_as_conv(graph: Graph, node: Node) -> bool:
    """A BatchNorm that could not be folded, or factors too far apart for uint8, as one depthwise 1×1 Conv."""
    scaled = with_constant(graph, node, "Mul")
    rank = graph.rank(node.output) or 0
    channels = graph.size(node.output, 1)
    if not scaled or rank < 3 or not channels or graph.shape(scaled[0]) != graph.shape(node.output):
        return False
    if scaled[1].size == 1 or (factors := per_channel(scaled[1], rank, 1, channels)) is None:
        return False
    nodes = [node]
    offsets = None
    if shifted := with_constant(graph, after := graph.sole_reader(node.output), "Add"):
        offsets = per_channel(shifted[1], rank, 1, channels)
    if after and offsets is not None and after.may_be_static:
        nodes.append(after)
    elif np.abs(factors).max() <= _WIDEST_FACTORS * np.abs(factors[factors != 0]).min(initial=np.inf):
        return False
    operands = [factors.reshape(-1, *[1] * (rank - 1)).copy()]
    if after in nodes and offsets is not None:
        operands.append(offsets.copy())
    Builder(graph, *nodes).op("Conv", scaled[0], *operands, group=channels, out=nodes[-1].output)
    return True
