"""The grids that follow from an op and its input's grid, and so are nobody's to choose."""

from __future__ import annotations

from collections.abc import Mapping

from oxq.graph import Graph, Grid, Node
from oxq.graph.operands import with_scalar
from oxq.ops import ON_CODES, activations, self_gate
from oxq.plan.placement import Placement
from oxq.targets import Target

#: `tanh(x) = 2 * sigmoid(2 * x) - 1`, so a sigmoid's codes on the first grid are the tanh's on the second.
TANH_SIGMOID_GRID = Grid(1 / 256, 0)
TANH_GRID = Grid(1 / 128, 128)


def has_cpu_kernel(graph: Graph, placement: Placement, node: Node, grids: Mapping[str, Grid], target: Target) -> bool:
    """Whether the node is spelled for one of onnxruntime's CPU kernels, rather than as plain QDQ."""
    known = not target.form.plain_qdq and node in placement.matches.around and bool(activations(graph, node))
    return known and all(grids[name].bits == 8 for name in (*node.inputs, *node.outputs) if name in grids)


def derived_grid(
    graph: Graph, placement: Placement, node: Node, grids: Mapping[str, Grid], target: Target
) -> Grid | None:
    if node.op in ON_CODES and node in placement.matches.around:
        table = graph.constants.get(node.inputs[0])
        if table is None:
            return grids.get(node.inputs[0])
        return Grid.covering(table.min(), table.max(), node.spec.bits, symmetric=target.form.symmetric)
    if node.spec.bits == 8 and has_cpu_kernel(graph, placement, node, grids, target):
        if node.op == "Tanh":
            return TANH_GRID
        if relabel := relabelled(graph, node, grids):
            return relabel
    elif node.op in ("Sigmoid", "Softmax", "Tanh") and not target.form.symmetric:
        # QNN takes no other grids for these at 16 bits.
        half = 1 << (node.spec.bits - 1)
        return Grid(1 / half, half, node.spec.bits) if node.op == "Tanh" else Grid(0.5 / half, 0, node.spec.bits)
    is_swish_gate = any((gated := self_gate(graph, r)) and gated.gate is node for r in graph.readers(node.output))
    if is_swish_gate or node.op in ("HardSigmoid", "Softmax"):
        return Grid.covering(0, 1, node.spec.bits, symmetric=target.form.symmetric)
    return None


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
