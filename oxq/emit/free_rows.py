"""What `lower/broadcast.py` does for rows of a fixed length, done at run time and on codes for rows of any length."""

from __future__ import annotations

from oxq.emit.writer import Writer
from oxq.graph import Builder, Graph, Grid, Node

# With more, the restart at each pixel costs less than the few small kernels that avoid it.
_MOST_CHANNELS = 32


def per_channel_operand(graph: Graph, node: Node) -> str | None:
    """The operand of a Mul that has one value for each of a few channels, where the other is a picture of any width."""
    channels = graph.size(node.output, 1) or 0
    if node.op != "Mul" or graph.rank(node.output) != 4 or graph.size(node.output, 3):
        return None
    small = [name for name in node.inputs if (graph.shape(name) or ())[1:] == (channels, 1, 1)]
    fits = len(small) == 1 and graph.rank(_other(node, small[0])) == 4 and 1 < channels <= _MOST_CHANNELS
    return small[0] if fits and _other(node, small[0]) not in graph.constants else None


def write_spread(writer: Writer, build: Builder, node: Node, small: str) -> None:
    large = _other(node, small)
    if (value := writer.plan.graph.constants.get(small)) is None:
        codes, grid = writer.codes(small), writer.plan.grids[small]
    else:
        grid = Grid.covering(value.min(), value.max())
        codes = build.constant(grid.codes(value))
    # Channels last, as the kernels around it run, so that these Transposes cancel against theirs.
    picture, codes = (build.op("Transpose", name, perm=[0, 2, 3, 1]) for name in (writer.codes(large), codes))
    width = build.op("Gather", build.op("Shape", picture), [2])
    row = build.op("Tile", codes, build.op("Concat", [1, 1], width, [1], axis=0))
    grids = writer.plan.grids
    product = build.op("Mul", writer.dequantize(build, picture, grids[large]), writer.dequantize(build, row, grid))
    result = writer.quantize(build, product, grids[node.output])
    writer.define(node.output, build.op("Transpose", result, perm=[0, 3, 1, 2]))


def _other(node: Node, operand: str) -> str:
    return node.inputs[node.inputs[0] == operand]
