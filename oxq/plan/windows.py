"""The values of each tensor that its readers can tell apart. Codes spent beyond them are wasted."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array, Graph, Node
from oxq.graph.operands import clamp_bounds, with_constant, with_scalar
from oxq.ops import (
    GATES,
    REARRANGEMENTS,
    SELECTIONS,
    activations,
    data_inputs,
    final_readers,
    gate_span,
    self_gate,
    source_of,
)
from oxq.ops.record import IntegerForm
from oxq.ops.table import op_of

#: Lowest and highest, each a number or an array that broadcasts against the tensor.
Window = tuple[Array, Array]
EVERYTHING: Window = (np.array(-np.inf), np.array(np.inf))

# Users rank and threshold the probabilities that a model ends with, or divide by them.
_REACH_OF_TAILS = 12.0


def windows(graph: Graph) -> dict[str, Window]:
    found: dict[str, Window] = {}
    for tensor in [name for node in reversed(graph.nodes) for name in node.outputs] + graph.inputs:
        seen = [_seen_by(graph, reader, tensor, found) for reader in graph.value_readers(tensor)]
        low, high = seen[0] if seen and not graph.is_exposed(tensor) else EVERYTHING
        for other in seen[1:]:
            low = np.minimum(low, other[0])
            high = np.maximum(high, other[1])
        found[tensor] = np.asarray(low), np.asarray(high)
    return found


def hull(window: Window) -> Window:
    return np.asarray(window[0].min()), np.asarray(window[1].max())


def _seen_by(graph: Graph, reader: Node, tensor: str, found: dict[str, Window]) -> Window:
    if tensor not in data_inputs(reader) or not reader.output:
        return EVERYTHING
    low, high = hull(found[reader.output])
    if bounds := clamp_bounds(graph, reader):
        return np.clip(low, *bounds), np.clip(high, *bounds)
    if reader.op in (*REARRANGEMENTS, *SELECTIONS, "Concat") and len(reader.outputs) == 1:
        return low, high
    if reader.op in GATES or np.isfinite(gate_span(reader)).all():
        span = _span(graph, reader)
        return np.array(span[0]), np.array(span[1])
    if (gated := self_gate(graph, reader)) and gated.x == tensor:
        return gate_span(gated.gate)[0] / gated.gain, EVERYTHING[1]
    if (scaled := with_constant(graph, reader, "Mul")) and (scaled[1] > 0).all():
        return low / scaled[1].astype(np.float64), high / scaled[1].astype(np.float64)
    if shifted := with_scalar(graph, reader, "Add"):
        return low - shifted[1], high - shifted[1]
    return EVERYTHING


def _span(graph: Graph, node: Node) -> tuple[float, float]:
    """Give the inputs that a squashing op can tell apart. Its tails matter, unless it gates or feeds a layer."""
    if op_of(node).form is IntegerForm.HARD_SIGMOID:
        return gate_span(node)
    after = final_readers(graph, node.output, (*REARRANGEMENTS, *SELECTIONS, "Concat"))
    is_output = any(source_of(graph, name) == node.output for name in graph.outputs)
    if after and not is_output and all(_ignores_tails(graph, reader) for reader in after):
        return gate_span(node)
    return -_REACH_OF_TAILS, _REACH_OF_TAILS


def _ignores_tails(graph: Graph, reader: Node) -> bool:
    """Whether it mixes the values with others. A constant only rescales them, perhaps for a Log or a Reciprocal."""
    return reader.op in ("Conv", "Gemm") or (reader.op in ("Mul", "Add") and len(activations(graph, reader)) == 2)
