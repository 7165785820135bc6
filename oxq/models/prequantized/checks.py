"""Check the scales and zero points of a model that is already quantized."""

from __future__ import annotations

import numpy as np
import onnx

from oxq.errors import OxqError
from oxq.graph import Array, Graph, Node
from oxq.graph.shapes import typed_graph
from oxq.models.prequantized.weights import is_weight
from oxq.ops.qdq import DQ, Q, parameters

_MOST_SHOWN = 8


def check_parameters(model: onnx.ModelProto) -> None:
    """onnxruntime would fail on these with no name, or run them and give wrong numbers."""
    graph = typed_graph(model)
    for node in graph.nodes:
        if node.op not in (Q, DQ) or not (found := parameters(graph, node)):
            continue
        scales = found[0].astype(np.float64)
        points = found[1]
        if (bad := scales[~(np.isfinite(scales) & (scales > 0))]).size:
            raise OxqError(f"{_subject(node)} has the scale {shown(bad)}. A scale must be positive and finite.")
        axis = node.attrs.get("axis", 1)
        rank = graph.rank(node.inputs[0])
        size = 1 if rank is not None and not -rank <= axis < rank else graph.size(node.inputs[0], axis)
        if not node.attrs.get("block_size") and (
            scales.size not in (1, size or scales.size) or points.size != scales.size
        ):
            raise OxqError(
                f"{_subject(node)} has {scales.size} scales {shown(scales)} and {points.size} zero points, but "
                f"axis {axis} of its shape {list(graph.shape(node.inputs[0]) or ())} needs one of each, or {size}."
            )


def check_activation_zero_points(graph: Graph) -> None:
    for node in graph.nodes:
        found = parameters(graph, node) if node.op in (Q, DQ) else None
        if found and not is_weight(graph, node.inputs[0]) and len(set(found[1].tolist())) > 1:
            raise OxqError(
                f"{_subject(node)} has a zero point per channel, {shown(found[1])}, and integer kernels take "
                "one for all of an activation. Quantize activations per tensor, or start from the float model."
            )


def shown(values: Array) -> str:
    texts = [f"{value:g}" for value in values[:_MOST_SHOWN].tolist()]
    return f"[{', '.join(texts)}, ...]" if values.size > _MOST_SHOWN else f"[{', '.join(texts)}]"


def _subject(node: Node) -> str:
    return f"Tensor {node.inputs[0]!r} (in {node.op} {node.name!r})"
