"""Swish and hard-swish."""

from __future__ import annotations

from oxq.graph import Graph, Need, Node
from oxq.graph.claims import Claim, pattern
from oxq.ops import self_gate


@pattern("swish", "Mul")
def self_gated(graph: Graph, node: Node) -> Claim | None:
    if not (gated := self_gate(graph, node)):
        return None
    return Claim(gated.nodes, Need.EAGER, name="swish" if gated.gate.op == "Sigmoid" else "hard-swish")
