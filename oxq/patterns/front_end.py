"""A signal's front end: a DFT or a filter bank, its power, perhaps mel bands, and a Log."""

from __future__ import annotations

from oxq.graph import Graph, Need, Node
from oxq.graph.claims import Claim, pattern
from oxq.ops import GATES

_SPECTRA = ("STFT", "DFT", "Pow", "Abs", "ReduceL2", "ReduceSumSquare")
_LEARNT = (*GATES, "Relu", "LeakyRelu", "PRelu", "Tanh", "Erf", "Gelu", "Elu", "Softmax", "Log", "Exp")


@pattern("front-end", "Log")
def front_end(graph: Graph, node: Node) -> Claim | None:
    """All that lies before the Log, if a magnitude is taken there and no activation shows a network to have begun."""
    nodes = [step for step in graph.between((), node.outputs) if graph.is_float(step.output)]
    has_power = any(step.op in _SPECTRA or (step.op == "Mul" and len(set(step.inputs)) == 1) for step in nodes)
    if not has_power or any(step.op in _LEARNT for step in nodes[:-1]):
        return None
    reason = "it is part of a front end, whose Log brings out what 8 bits would lose"
    return Claim(nodes, Need.NEVER, reason, can_store_weights=False)
