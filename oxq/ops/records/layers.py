"""The ops that hold weights, and those that multiply or join tensors."""

from __future__ import annotations

import numpy as np

from oxq.graph import Graph, Need, Node
from oxq.graph.claims import Claim, pattern
from oxq.graph.layers import as_layer
from oxq.graph.nested import bodies, inner_weights, outer_weights
from oxq.ops.record import ALL, IntegerForm, Op, Trait, always


def _layer(graph: Graph, node: Node) -> Claim | str:
    if not (layer := as_layer(graph, node)):
        return "its weights or bias are computed at run time"
    if not (np.isfinite(layer.weights).all() and np.isfinite(layer.bias).all()):
        return "its weights are not all finite"
    return Claim((node,), Need.ALWAYS)


@pattern("conv")
def conv(graph: Graph, node: Node) -> Claim | str:
    return _layer(graph, node)


@pattern("gemm")
def gemm(graph: Graph, node: Node) -> Claim | str:
    return _layer(graph, node)


@pattern("conv-transpose")
def conv_transpose(graph: Graph, node: Node) -> str:
    """One that is still here could not be lowered."""
    return "it cannot be written as an integer Conv: its groups, dilations, sizes or weights rule that out"


@pattern("recurrent")
def recurrent(graph: Graph, node: Node) -> Claim | None:
    reason = "standard ONNX has no integer form of it, so only its weights are 8-bit"
    return _with_stored_weights(graph, node, reason)


@pattern("subgraph")
def subgraph(graph: Graph, node: Node) -> Claim | None:
    return _with_stored_weights(graph, node, "the layers inside it compute in float, on 8-bit weights")


def _with_stored_weights(graph: Graph, node: Node, reason: str) -> Claim | None:
    has_weights = bool(outer_weights(graph, node)) or any(inner_weights(body) for body in bodies(node))
    return Claim((node,), Need.STORED, reason, can_be_forced=False) if has_weights else None


def _has_no_constant(graph: Graph, node: Node, axis: int) -> bool:
    return not any(name in graph.constants for name in node.inputs)


_LAYER = Trait.WEIGHTS | Trait.FUSES | Trait.FUSES_UNASKED
_ARITHMETIC = Trait.BINARY | Trait.PER_CHANNEL

RECORDS = (
    Op("Conv", _LAYER, pattern=conv),
    Op("ConvTranspose", Trait.WEIGHTS | Trait.FUSES_UNASKED, pattern=conv_transpose),
    Op("Gemm", _LAYER | Trait.FLOAT_RESULT, pattern=gemm),
    Op("MatMul", _LAYER | Trait.FLOAT_RESULT, ALL),
    *(Op(name, Trait.NESTS, pattern=recurrent) for name in ("LSTM", "GRU", "RNN")),
    *(Op(name, Trait.NESTS, pattern=subgraph) for name in ("If", "Loop", "Scan")),
    Op("Mul", _ARITHMETIC | Trait.FUSES, ALL, form=IntegerForm.AFFINE, passes_gains=always),
    Op("Add", _ARITHMETIC | Trait.FUSES, ALL, form=IntegerForm.AFFINE, passes_gains=_has_no_constant),
    Op("Sub", _ARITHMETIC, ALL, form=IntegerForm.SUBTRACTION, passes_gains=_has_no_constant),
    Op("Concat", Trait.FUSES, ALL, passes_gains=_has_no_constant),
    Op("Where", Trait.FUSES, slice(1, None)),
    *(Op(name, Trait.BINARY, ALL) for name in ("Div", "Max", "Min", "Pow", "PRelu")),
)
