"""Turn a plan of an earlier format into one of today's. Nothing else in oxq knows of those formats.

| Format | What the next one added |
|---|---|
| 1 | The precision "dynamic". A linear Resize began to round to nearest |
| 2 | `data`, for weights of over 2 GB |
| 3 | The precision "blockwise", `fused`, and notes on the form of each layer's weights in the weights file |
| 4 | Each precision became the name of a way, and `kernels` took the place of `fused` |
"""

from __future__ import annotations

from typing import Any

import msgspec
import onnx

from oxq.graph.protos import metadata
from oxq.graph.ways import (
    BY_CALL,
    BY_PIXEL,
    FLOAT_RESULT,
    GROUPWISE,
    HALF_WEIGHTS,
    SMOOTHED_DYNAMIC,
    SMOOTHED_WEIGHT_ONLY,
)
from oxq.plan_files.formats import FORMAT
from oxq.plan_files.graph_file import NOTES_KEY

EARLIER_FORMATS = range(1, FORMAT)


class _WeightNotes(msgspec.Struct):
    name: str
    smoothed: bool = False
    block_size: int = 0
    weight_bits: int = 8


class _Notes(msgspec.Struct):
    nodes: dict[str, _WeightNotes]


class _Node(msgspec.Struct, forbid_unknown_fields=True):
    op: str
    precision: str
    reason: str = ""
    fused: bool = False


class _Plan(msgspec.Struct):
    format: int
    nodes: dict[str, _Node]


def migrated(content: dict[str, Any], weights: onnx.ModelProto) -> dict[str, Any]:
    """Give the JSON of an earlier plan as today's format has it. Its weights file is read as it is."""
    old = msgspec.convert(content, _Plan)
    by_output = msgspec.json.decode(metadata(weights, NOTES_KEY) or "", type=_Notes).nodes
    notes = {note.name: note for note in by_output.values()}
    blending = {by_output[node.output[0]].name for node in weights.graph.node if _is_linear_resize(node)}
    nodes = {
        name: {
            "op": node.op,
            "precision": _precision(node, notes.get(name, _WeightNotes(name))),
            "reason": node.reason,
            "rounds_down": old.format == 1 and name in blending and node.precision == "integer",
        }
        for name, node in old.nodes.items()
    }
    # Where one block ends and the next begins was not saved. Reading the entry finds that out.
    fused = [name for name, node in old.nodes.items() if node.fused]
    kernels = {fused[-1]: {"op": "Block", "nodes": fused}} if fused else {}
    return content | {"format": FORMAT, "nodes": nodes, "kernels": kernels}


def _is_linear_resize(node: onnx.NodeProto) -> bool:
    return node.op_type == "Resize" and any(each.name == "mode" and each.s == b"linear" for each in node.attribute)


def _precision(node: _Node, note: _WeightNotes) -> str:
    if node.precision == "integer" and node.op == "Gemm":
        # It may stand for a Conv, which a refit must lower again. A true Gemm runs alike in both ways.
        return FLOAT_RESULT.name
    # Any other dynamic layer had one scale for each call too. It now gets one for each row, on the same weights.
    if node.precision == "dynamic" and node.op == "LSTM":
        return BY_CALL.name
    if node.precision == "dynamic" and node.fused:
        return BY_PIXEL.name
    if node.precision == "dynamic" and note.smoothed:
        return SMOOTHED_DYNAMIC.name
    if node.precision == "weights" and note.smoothed:
        return SMOOTHED_WEIGHT_ONLY.name
    if node.precision == "float" and note.weight_bits == 16:
        return HALF_WEIGHTS.name
    if node.precision == "blockwise":
        form = note.weight_bits, note.block_size
        return next((way.name for way in GROUPWISE if (way.weight_bits, way.group_size) == form), node.precision)
    return node.precision
