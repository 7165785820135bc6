"""A grid for each quantized tensor: observed, fixed by its op, or derived from its input's."""

from __future__ import annotations

import math
from dataclasses import replace

from oxq.calibrate import Statistics
from oxq.fit.ranges import full_range, least_error_range, percentile_range
from oxq.graph import Graph, Grid
from oxq.graph.grid import TOP_CODE
from oxq.graph.spec import Spec
from oxq.ops import AVERAGES, CLAMPS, ON_CODES, REARRANGEMENTS, final_readers, gate_span, source_of
from oxq.ops.record import IntegerForm
from oxq.ops.table import op_of
from oxq.plan import Placement
from oxq.plan.derived import derived_grid, relabelled
from oxq.plan.pins import bits_of, pin_ahead
from oxq.plan.windows import EVERYTHING, hull, windows
from oxq.targets import Target

# How much coarser a grid may become so that a hard-sigmoid can run on its codes.
_MOST_STRETCH = 1.15
# onnxruntime's integer pools throw if their output steps are far finer than their input's.
_FINEST_POOL = 128


def fit_grids(
    placement: Placement, statistics: Statistics, target: Target, *, search: bool
) -> tuple[dict[str, Grid], bool]:
    """Choose the grids, and say whether any that the model needs comes from the statistics."""
    graph = placement.graph
    limits = windows(graph)
    # Clipping an input or an output changes the question or the answer itself.
    ends = {source_of(graph, name, ON_CODES) for name in graph.outputs} | set(graph.inputs)
    grids = dict(graph.pins)
    looked_at = set()

    def span(tensor: str, bits: int) -> tuple[float, float]:
        looked_at.add(tensor)
        low, high = (float(bound) for bound in hull(limits.get(tensor, EVERYTHING)))
        spec = _spec_of(graph, tensor)
        if spec.range_method == "percentile":
            return percentile_range(statistics[tensor], spec.percentile)
        clips = spec.range_method == "search" if spec.range_method else search and tensor not in ends and bits == 8
        if clips:
            return least_error_range(statistics[tensor], (low, high))
        return full_range(statistics[tensor], (low, high))

    def observed(tensor: str) -> Grid:
        bits = bits_of(graph, placement, tensor)
        tensor = _joined(graph, placement, tensor)
        if bits != 8 or target.form.plain_qdq:
            return Grid.covering(*span(tensor, bits), bits, symmetric=target.form.symmetric)
        if tensor in graph.inputs and (graph.rank(tensor) or 0) > 3 and not _spec_of(graph, tensor).range_method:
            looked_at.add(tensor)
            return _picture_grid(*statistics[tensor].range)
        return _aligned(graph, placement, tensor, *span(tensor, bits))

    def pinned(tensor: str) -> Grid | None:
        node = pin_ahead(graph, placement, tensor)
        if not node or not node.pin or node.spec.bits != bits_of(graph, placement, tensor):
            return None
        if node.pin.grid:
            return node.pin.grid
        lows, highs = zip(*(span(n.output, n.spec.bits) for n in placement.static if n.pin == node.pin), strict=True)
        return Grid.covering(min(lows), max(highs), node.spec.bits, symmetric=target.form.symmetric)

    for tensor in placement.quantized:
        node = graph.producer(tensor)
        if tensor in grids:
            continue
        if node is None or node not in placement.static:
            grids[tensor] = pinned(tensor) or observed(tensor)
            continue
        # A pin's grid is the one to round to, except after an op that only reads its input's codes another way.
        follows = not node.pin and op_of(node).form not in (IntegerForm.QDQ, IntegerForm.SUBTRACTION)
        derived = None if node.pin else derived_grid(graph, placement, node, grids, target)
        grids[tensor] = grid = (derived if follows else None) or pinned(tensor) or derived or observed(tensor)
        if node.op in AVERAGES and (source := grids[node.inputs[0]]).bits == grid.bits:
            scale = min(max(grid.scale, source.scale / _FINEST_POOL), source.scale * _FINEST_POOL)
            grids[tensor] = replace(grid, scale=scale)
    calibrated = bool(looked_at)
    # Integer outputs need these too.
    grids |= {name: observed(name) for name in graph.outputs if name in statistics and name not in grids}
    return grids, calibrated


def _spec_of(graph: Graph, tensor: str) -> Spec:
    """A range method counts for the tensors that its nodes write, and for an input that they read."""
    around = [graph.producer(tensor), graph.sole_reader(tensor, *CLAMPS)]
    around += final_readers(graph, tensor) if tensor in graph.inputs else []
    return next((node.spec for node in around if node and node.spec.range_method), Spec())


def _picture_grid(low: float, high: float) -> Grid:
    """A picture's range is known from the first few, and its pixels often lie on this very grid.

    In a symmetric range they lie exactly halfway between codes, the worst place. A little more range scatters them.
    """
    room = 1.016 if math.isclose(low, -high, rel_tol=1e-4) else 1
    return Grid.covering(low * room, high * room)


def _joined(graph: Graph, placement: Placement, tensor: str) -> str:
    """A tensor that only goes into a Concat takes the Concat's grid, so that it is rounded once and copied."""
    end = tensor
    while (reader := graph.sole_reader(end, *REARRANGEMENTS, *CLAMPS, "Concat")) and reader in placement.static:
        if reader.pin:
            break
        end = reader.output
        tensor = end if reader.op == "Concat" else tensor
    return tensor


def _aligned(graph: Graph, placement: Placement, tensor: str, low: float, high: float) -> Grid:
    """A grid for the range. If it can, it has codes on both corners of the hard-sigmoid that reads it."""
    plain = Grid.covering(low, high)
    gate = next((r for r in graph.readers(tensor) if r.op == "HardSigmoid" and r in placement.static), None)
    if gate is None or (span := gate_span(gate))[0] >= 0:
        return plain
    shut = -span[0]
    low = min(low, span[0])
    steps = math.floor(shut / Grid.covering(low, span[1] if graph.sole_reader(tensor) else high).scale + 1e-3)
    for count in range(min(steps, TOP_CODE), 0, -1):
        grid = Grid(shut / count, round(-low * count / shut))
        # For a gate alone nothing is lost: its output has steps of that size anyway.
        if grid.scale > _MOST_STRETCH * (Grid.covering(*span) if graph.sole_reader(tensor) else plain).scale:
            break
        if relabelled(graph, gate, {tensor: grid}):
            return grid
    return plain
