"""Activation functions."""

from __future__ import annotations

from oxq.graph import Graph, Need, Node
from oxq.graph.ops import CLAMPS, clamp_bounds, self_gate
from oxq.patterns.claims import Claim, pattern

# Over more classes than this, a typical probability is only a few 8-bit steps.
_LONGEST_SOFTMAX = 16


@pattern("swish", "Mul")
def self_gated(graph: Graph, node: Node) -> Claim | None:
    if not (gated := self_gate(graph, node)):
        return None
    return Claim(gated.nodes, Need.EAGER, name="swish" if gated.gate.op == "Sigmoid" else "hard-swish")


@pattern("relu", *CLAMPS)
def clamp(graph: Graph, node: Node) -> Claim | str:
    if node.pin:
        return Claim((node,), Need.ALWAYS, name="pin")
    return Claim((node,), Need.FOLLOWS) if clamp_bounds(graph, node) else "its bounds are not constants"


@pattern("hard-sigmoid", "HardSigmoid")
def hard_sigmoid(graph: Graph, node: Node) -> Claim | str:
    return Claim((node,), Need.EAGER) if node.attrs.get("alpha", 0.2) > 0 else "its slope is not positive"


@pattern("activation", "Sigmoid", "Tanh", "LeakyRelu")
def table(graph: Graph, node: Node) -> Claim:
    """Functions that onnxruntime looks up in a table of 256 entries."""
    return Claim((node,), Need.BETWEEN)


@pattern("softmax", "Softmax")
def softmax(graph: Graph, node: Node) -> Claim:
    length = graph.size(node.output, node.attrs.get("axis", -1))
    if length is None or length > _LONGEST_SOFTMAX:
        return Claim((node,), Need.NEVER, "8 bits cannot hold small probabilities")
    return Claim((node,), Need.BETWEEN)
