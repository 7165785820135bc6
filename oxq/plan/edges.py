"""Which tensors a target wants rounded. Its runtime runs what lies between them as it sees fit."""

from __future__ import annotations

from collections.abc import Mapping

from oxq.graph import Graph, Grid, Node
from oxq.graph.operands import clamp_bounds
from oxq.ops import CLAMPS, REARRANGEMENTS, WEIGHT_OPS, activations
from oxq.plan.placement import Placement
from oxq.targets import Target


def rounded_tensors(graph: Graph, placement: Placement, target: Target, grids: Mapping[str, Grid]) -> set[str]:
    if not target.form.plain_qdq:
        return set(placement.quantized)
    if not target.form.rounded_ops:
        return {name for name in placement.quantized if not _is_absorbed(graph, placement, name, grids)}
    rounded = {node.output for node in placement.static if node.pin} | set(graph.pins)
    for node in placement.static:
        for tensor in _rounded_inputs(graph, node, target):
            rounded.add(tensor)
            # Rounded early, the layer before can give its result in 8 bits.
            while (step := graph.producer(tensor, *REARRANGEMENTS, "MaxPool")) and step in placement.static:
                rounded.add(tensor := step.inputs[0])
    return rounded


def _is_absorbed(graph: Graph, placement: Placement, tensor: str, grids: Mapping[str, Grid]) -> bool:
    """Whether a Relu or a Clip belongs to the op before it, so that nothing is rounded between the two.

    After a static op it does if the grid after it does its work, which a missing grid is taken to do.
    """
    clamp = graph.sole_reader(tensor, *CLAMPS)
    producer = graph.producer(tensor)
    if not clamp or clamp not in placement.static or not producer:
        return False
    if producer not in placement.static:
        return True  # Between float ops, QNN's simulator misreads a clamp that has a rounding on both sides.
    grid = grids.get(clamp.output)
    bounds = clamp_bounds(graph, clamp)
    if not grid or not bounds:
        return not grid
    # Just short of half a step, where a tie could fall either way.
    slack = 0.49 * grid.scale
    return bounds[0] - slack <= grid.range[0] and grid.range[1] <= bounds[1] + slack


def _rounded_inputs(graph: Graph, node: Node, target: Target) -> list[str]:
    sources = activations(graph, node)
    if node.op not in target.form.rounded_ops or (node.op in ("Add", "Mul") and len(sources) < 2):
        return []
    if node.op != "Add" or not target.form.skip_only:
        return sources
    fresh = [name for name in sources if graph.producer(name, *WEIGHT_OPS) and graph.sole_reader(name)]
    body = max(fresh, key=lambda name: len(graph.between((), [name])), default=None)
    return [name for name in sources if body and name != body]
