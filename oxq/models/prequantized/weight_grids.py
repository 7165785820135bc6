"""Keep track of the grids that a quantized model's weights lie on, and find those that an exporter folded away."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array, Constraint, Graph
from oxq.graph.layers import as_layer
from oxq.graph.spec import WeightGrid
from oxq.models.prequantized.lifting import PER_CHANNEL
from oxq.models.prequantized.weights import is_weight
from oxq.ops import final_readers, source_of
from oxq.ops.qdq import DQ, grids_of, is_groupwise

# In steps. Float32's own rounding stays ten times under it.
_TOLERANCE = 1e-3
# The code that a row's largest weight may have, the usual ones first.
_TOP_CODES = (127, 128, *range(1, 127), *range(129, 256))
_GLANCE = 16
_GROUPWISE = Constraint.in_float("its weights came in groups or in 4 bits, and stay as they are")
_OFF_GRID = Constraint.in_float(
    "its weights came quantized in a way that no integer kernel takes, and are not rounded twice"
)


def note_weight_grids(graph: Graph) -> None:
    """Before constants are folded, tell each reader of a dequantized constant where it came from."""
    for node in graph.nodes:
        if node.op != DQ or not is_weight(graph, node.inputs[0]):
            continue
        if is_groupwise(graph, node):
            for reader in (node, *final_readers(graph, node.output)):
                graph.constrain(reader, _GROUPWISE)
            continue
        grids = grids_of(graph, node)
        dtype = graph.type(node.inputs[0]).dtype
        if dtype != np.int32:
            scales = np.array([g.scale for g in grids], np.float32)
            points = np.array([g.zero_point for g in grids])
            for reader in final_readers(graph, node.output):
                graph.specify(reader, weights=WeightGrid(scales, points, dtype != np.uint8))


def settle_weight_grids(graph: Graph, *, final: bool) -> None:
    """Give each layer the grid that its weights lie on now, if there is one."""
    for node in graph.nodes:
        layer = as_layer(graph, node)
        if layer:
            rows = layer.weights.reshape(layer.out_channels, -1)
        elif node.op == "ConvTranspose" and (weights := graph.constants.get(node.inputs[1])) is not None:
            rows = weights.swapaxes(0, 1).reshape(weights.shape[1], -1)
        else:
            continue
        given = node.spec.weights
        grid = given if given and codes_on(rows, given) is not None else _recovered(rows)
        source = graph.producer(source_of(graph, node.inputs[0]))
        node = graph.specify(node, weights=grid if final else grid or given)
        if final and given and not grid:
            graph.constrain(node, _OFF_GRID)
        elif final and source and source.constraint.reason == PER_CHANNEL:
            graph.constrain(node, Constraint.weight_only(PER_CHANNEL))


def codes_on(rows: Array, grid: WeightGrid) -> Array | None:
    """The rows in steps from zero, if the grid holds them. Lowering may have repeated them."""
    if not grid.scales.size or len(rows) % grid.scales.size:
        return None
    steps = rows / np.resize(grid.scales, (len(rows), 1))
    codes = np.rint(steps)
    stored = codes + np.resize(grid.zero_points, (len(rows), 1))
    fits = np.abs(steps - codes).max() < _TOLERANCE and stored.min() >= 0 and stored.max() <= 255
    return codes.astype(np.int16) if fits else None


def _recovered(rows: Array) -> WeightGrid | None:
    if not np.isfinite(rows).all():
        return None
    for table in (rows.reshape(1, -1), rows):
        if (scales := _row_steps(table)) is not None:
            codes = np.rint(table / scales[:, None])
            least = np.maximum(-codes.min(axis=1), 0)
            most = 255 - np.maximum(codes.max(axis=1), 0)
            shared = least.max() <= most.min()
            points = np.clip(128, least.max(), most.min()).repeat(len(table)) if shared else np.clip(128, least, most)
            return WeightGrid(scales, points.astype(int), signed=True)
    return None


def _row_steps(rows: Array) -> Array | None:
    """For each row, a step of which all its values are multiples, at most 255 of them apart."""
    peaks = np.abs(rows).max(axis=1)
    spans = np.maximum(rows.max(axis=1), 0) - np.minimum(rows.min(axis=1), 0)
    scales = np.where(peaks > 0, 0, peaks.max() / 127 or 1).astype(np.float32)
    glance = rows[:, :: -(-rows.shape[1] // _GLANCE)]
    for top in _TOP_CODES:
        open_ = np.flatnonzero((scales == 0) & (spans * top <= 255.5 * peaks))
        for values in (glance, rows):
            steps = values[open_] / (peaks[open_, None] / top)
            open_ = open_[np.abs(steps - np.rint(steps)).max(axis=1) < _TOLERANCE]
        scales[open_] = peaks[open_] / top
        if scales.all():
            return scales
    return None
