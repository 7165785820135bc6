"""What a model's first few nodes show of the values that an input expects."""

from __future__ import annotations

import numpy as np
import onnx

from oxq.graph import Graph, TensorType
from oxq.ops import RESHAPES, final_readers
from oxq.ops.qdq import DQ, Q, grid_of

_LAYOUT = (*RESHAPES, "Transpose")
_WHOLE = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


def takes_indices(graph: Graph, name: str, kind: TensorType) -> bool:
    readers = final_readers(graph, name, _LAYOUT)
    if kind.dtype in (np.uint8, np.int8):
        return len(kind.shape or ()) < 3 and not any(reader.op == DQ for reader in readers)
    # Keras takes token ids as floats, and casts them.
    return np.dtype(kind.dtype).kind != "f" or any(r.op == "Cast" and r.attrs["to"] in _WHOLE for r in readers)


def shown_range(graph: Graph, name: str, kind: TensorType) -> tuple[float, float] | None:
    if kind.dtype is not None and kind.dtype.kind in "iu":
        return float(np.iinfo(kind.dtype).min), float(np.iinfo(kind.dtype).max)
    factor = 1.0
    offset = 0.0
    tensor = name
    while len(readers := final_readers(graph, tensor, (*_LAYOUT, "Cast", "Resize", "Pad"))) == 1:
        node = readers[0]
        values = [graph.constants[x].astype(float) for x in node.inputs if x in graph.constants]
        if node.op == Q and (grid := grid_of(graph, node)):
            low, high = sorted((bound - offset) / factor for bound in grid.range)
            return low, high
        if node.op == "BatchNormalization" and len(values) == 4:
            # Its statistics are those of the training data. Pixels lie within about two deviations of their mean.
            mean = values[2].mean()
            reach = 2 * np.sqrt(np.abs(values[3]).mean())
            low, high = sorted(float(bound - offset) / factor for bound in (mean - reach, mean + reach))
            return (low, high) if low < high else None
        value = float(values[0].mean()) if len(values) == 1 and values[0].size else 0
        if not value or not np.isfinite(value) or (node.op in ("Sub", "Div") and node.inputs[0] in graph.constants):
            break
        if node.op in ("Add", "Sub"):
            offset += value if node.op == "Add" else -value
        elif node.op in ("Mul", "Div"):
            factor, offset = (x * value if node.op == "Mul" else x / value for x in (factor, offset))
        else:
            break
        tensor = node.output
    if len(kind.shape or ()) != 4 or (factor, offset) == (1, 0):
        return None
    return next(((0.0, top) for top in (255.0, 1.0) if _is_usual(offset, offset + factor * top)), None)


def _is_usual(low: float, high: float) -> bool:
    """Whether a normalization would be written to give this range: 0 to 1, or centred at unit or pixel size."""
    span = high - low
    centre = abs(high + low) / 2
    return (low == 0 and 0.99 < high < 1.01) or (centre < span / 8 and (0.9 < span < 6 or 200 < span < 300))
