"""A grid for each quantized tensor: observed, fixed by its op, or derived from its input's."""

from __future__ import annotations

import math

from oxq.calibrate import Statistics
from oxq.fit.ranges import full_range, least_error_range
from oxq.graph import Graph, Grid, Node
from oxq.graph.grid import TOP_CODE, UNIT_GRID
from oxq.graph.ops import AVERAGES, CLAMPS, ON_CODES, REARRANGEMENTS, gate_span, self_gate, source_of
from oxq.plan import Placement
from oxq.plan.relabelling import TANH_GRID, relabelled
from oxq.plan.windows import EVERYTHING, hull, windows

# How much coarser a grid may become so that a hard-sigmoid can run on its codes.
_MOST_STRETCH = 1.15
# onnxruntime's integer pools throw if their output steps are far finer than their input's.
_FINEST_POOL = 128


def fit_grids(graph: Graph, placement: Placement, statistics: Statistics, *, search: bool) -> dict[str, Grid]:
    limits = windows(graph)
    # Clipping an input or an output changes the question or the answer itself.
    ends = {source_of(graph, name, ON_CODES) for name in graph.outputs} | set(graph.inputs)
    grids = dict(graph.pins)

    def observed(tensor: str) -> Grid:
        tensor = _joined(graph, placement, tensor)
        if tensor in graph.inputs and (graph.rank(tensor) or 0) > 3:
            return _picture_grid(*statistics[tensor].range)
        low, high = hull(limits.get(tensor, EVERYTHING))
        choose = least_error_range if search and tensor not in ends else full_range
        return _aligned(graph, placement, tensor, *choose(statistics[tensor], (float(low), float(high))))

    for tensor in (*placement.quantized, *(name for name in graph.outputs if name in statistics)):
        if tensor in grids:
            continue
        node = graph.producer(tensor)
        if node is None or node not in placement.integer:
            grids[tensor] = observed(tensor)
            continue
        grids[tensor] = grid = _derived(graph, node, grids) or observed(tensor)
        if node.op in AVERAGES:
            source = grids[node.inputs[0]].scale
            grids[tensor] = Grid(min(max(grid.scale, source / _FINEST_POOL), source * _FINEST_POOL), grid.zero_point)
    return grids


def _picture_grid(low: float, high: float) -> Grid:
    """A picture's range is known from the first few, and its pixels often lie on this very grid.

    In a symmetric range they lie exactly halfway between codes, the worst place. A little more range scatters them.
    """
    room = 1.016 if math.isclose(low, -high, rel_tol=1e-4) else 1
    return Grid.covering(low * room, high * room)


def _derived(graph: Graph, node: Node, grids: dict[str, Grid]) -> Grid | None:
    if node.op in ON_CODES:
        return grids[node.inputs[0]]
    if node.op == "Tanh":
        return TANH_GRID
    if relabel := relabelled(graph, node, grids):
        return relabel
    is_swish_gate = any((gated := self_gate(graph, r)) and gated.gate is node for r in graph.readers(node.output))
    return UNIT_GRID if is_swish_gate or node.op in ("HardSigmoid", "Softmax") else None


def _joined(graph: Graph, placement: Placement, tensor: str) -> str:
    """A tensor that only goes into a Concat takes the Concat's grid, so that it is rounded once and copied."""
    end = tensor
    while (reader := graph.sole_reader(end, *REARRANGEMENTS, *CLAMPS, "Concat")) and reader in placement.integer:
        end = reader.output
        tensor = end if reader.op == "Concat" else tensor
    return tensor


def _aligned(graph: Graph, placement: Placement, tensor: str, low: float, high: float) -> Grid:
    """A grid for the range. If it can, it has codes on both corners of the hard-sigmoid that reads it."""
    plain = Grid.covering(low, high)
    gate = next((r for r in graph.readers(tensor) if r.op == "HardSigmoid" and r in placement.integer), None)
    if gate is None or (span := gate_span(gate))[0] >= 0:
        return plain
    shut, low = -span[0], min(low, span[0])
    steps = math.floor(shut / Grid.covering(low, span[1] if graph.sole_reader(tensor) else high).scale + 1e-3)
    for count in range(min(steps, TOP_CODE), 0, -1):
        grid = Grid(shut / count, round(-low * count / shut))
        # For a gate alone nothing is lost: its output has steps of that size anyway.
        if grid.scale > _MOST_STRETCH * (Grid.covering(*span) if graph.sole_reader(tensor) else plain).scale:
            break
        if relabelled(graph, gate, {tensor: grid}):
            return grid
    return plain
