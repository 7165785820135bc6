"""Ops that need no arithmetic, because the same codes read on another grid give their result."""

from __future__ import annotations

from collections.abc import Mapping

from oxq.graph import Graph, Grid, Node
from oxq.graph.ops import with_scalar

#: `tanh(x) = 2 * sigmoid(2 * x) - 1`, so a sigmoid's codes on the first grid are the tanh's on the second.
TANH_SIGMOID_GRID, TANH_GRID = Grid(1 / 256, 0), Grid(1 / 128, 128)


def relabelled(graph: Graph, node: Node, grids: Mapping[str, Grid]) -> Grid | None:
    """The grid on which the node's input codes are its result. A hard-sigmoid must still clip them to 0 and 1."""
    if node.op == "HardSigmoid":
        grid = grids[node.inputs[0]].after(node.attrs.get("alpha", 0.2), node.attrs.get("beta", 0.5))
        return grid if grid and abs(round(1 / grid.scale) * grid.scale - 1) < 1e-4 else None
    if scaled := with_scalar(graph, node, "Mul"):
        return grids[scaled[0]].after(scaled[1], 0)
    if shifted := with_scalar(graph, node, "Add"):
        return grids[shifted[0]].after(1, shifted[1])
    return None
