"""Activation functions."""

from __future__ import annotations

import numpy as np

from oxq.graph import Graph, Need, Node
from oxq.graph.claims import Claim, pattern
from oxq.graph.operands import clamp_bounds
from oxq.ops.record import IntegerForm, Op, Trait, always

# Past these, a sigmoid and a tanh are within half an 8-bit step of their limits.
_SIGMOID_SPAN = (-6.3, 6.3)
_TANH_SPAN = (-3.2, 3.2)
# Over more classes than this, a typical probability is only a few 8-bit steps.
_LONGEST_SOFTMAX = 16


@pattern("relu")
def clamp(graph: Graph, node: Node) -> Claim | str:
    if node.pin:
        return Claim((node,), Need.ALWAYS, name="pin")
    return Claim((node,), Need.FOLLOWS) if clamp_bounds(graph, node) else "its bounds are not constants"


@pattern("hard-sigmoid")
def hard_sigmoid(graph: Graph, node: Node) -> Claim | str:
    return Claim((node,), Need.EAGER) if node.attrs.get("alpha", 0.2) > 0 else "its slope is not positive"


@pattern("activation")
def table(graph: Graph, node: Node) -> Claim:
    """Functions that onnxruntime looks up in a table of 256 entries."""
    return Claim((node,), Need.BETWEEN)


@pattern("softmax")
def softmax(graph: Graph, node: Node) -> Claim:
    length = graph.size(node.output, node.attrs.get("axis", -1))
    if length is None or length > _LONGEST_SOFTMAX:
        return Claim((node,), Need.NEVER, "8 bits cannot hold small probabilities")
    return Claim((node,), Need.BETWEEN)


def _starts_at_zero(graph: Graph, node: Node, axis: int) -> bool:
    bounds = clamp_bounds(graph, node)
    return bounds is not None and bounds[0] == 0


def _corners(node: Node) -> tuple[float, float]:
    alpha = node.attrs.get("alpha", 0.2)
    beta = node.attrs.get("beta", 0.5)
    return (-beta / alpha, (1 - beta) / alpha) if alpha > 0 else (-np.inf, np.inf)


_CURVE = Trait.UNARY | Trait.PER_CHANNEL

RECORDS = (
    Op("Relu", _CURVE, pattern=clamp, form=IntegerForm.CLAMP, passes_gains=_starts_at_zero),
    Op("Clip", _CURVE, pattern=clamp, form=IntegerForm.CLAMP, passes_gains=_starts_at_zero),
    Op("HardSigmoid", _CURVE | Trait.GATES, pattern=hard_sigmoid, form=IntegerForm.HARD_SIGMOID, span=_corners),
    Op("Sigmoid", _CURVE | Trait.GATES | Trait.SQUASHES | Trait.FUSES, pattern=table, span=lambda _: _SIGMOID_SPAN),
    Op("Tanh", _CURVE, pattern=table, form=IntegerForm.TANH, span=lambda _: _TANH_SPAN),
    Op("LeakyRelu", _CURVE | Trait.FUSES, pattern=table, passes_gains=always),
    Op("Softmax", Trait.SQUASHES | Trait.PICKS | Trait.FUSES | Trait.FUSES_UNASKED, pattern=softmax),
    Op("Exp", Trait.UNARY | Trait.PICKS),
    *(Op(name, Trait.PICKS) for name in ("LogSoftmax", "ArgMax", "TopK")),
    *(Op(name, Trait.UNARY) for name in ("Erf", "Elu", "Selu", "Softplus", "Gelu", "Mish", "Abs", "Sqrt")),
)
