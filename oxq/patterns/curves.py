"""An activation that is written out in several steps, as a GELU or a Mish often is."""

from __future__ import annotations

from oxq.graph import Graph, Need, Node
from oxq.graph.claims import Claim, pattern
from oxq.graph.operands import with_scalar
from oxq.ops import BINARY, UNARY, activations, data_inputs

_BENDS = ("Erf", "Tanh", "Softplus", "Exp")
_MOST_STEPS = 12


@pattern("written-out activation", *BINARY)
def written_out(graph: Graph, node: Node) -> Claim | None:
    """Steps that take one tensor and single numbers, part ways, and meet again in `node`."""
    if len(set(open_ends := activations(graph, node))) != 2:
        return None
    nodes = [node]
    order = {step: place for place, step in enumerate(_steps_before(graph, node))}
    while len(set(open_ends)) > 1:
        steps = [step for name in open_ends if (step := graph.producer(name)) in order and step]
        if not steps or len(nodes) == _MOST_STEPS:
            return None
        nodes.insert(0, last := min(steps, key=order.__getitem__))
        open_ends = [name for name in open_ends if name != last.output] + activations(graph, last)
    if not any(step.op in _BENDS for step in nodes):
        return None
    # A last factor, such as GELU's half, belongs to it too.
    if (after := graph.sole_reader(node.output, "Mul")) and with_scalar(graph, after, "Mul"):
        nodes.append(after)
    return Claim(nodes, Need.NEVER, "it is one activation, which rounding each of its steps would ruin")


def _steps_before(graph: Graph, node: Node) -> list[Node]:
    """The elementwise ones near it, each before those that it reads."""
    depths: dict[Node, int] = {}
    pending = [(node, 0)]
    while pending:
        step, depth = pending.pop()
        if depth <= _MOST_STEPS and depths.get(step, -1) < depth and _is_elementwise(graph, step):
            depths[step] = depth
            pending += [(before, depth + 1) for name in activations(graph, step) if (before := graph.producer(name))]
    return sorted(depths, key=depths.__getitem__)


def _is_elementwise(graph: Graph, node: Node) -> bool:
    constants = [graph.constants[name] for name in data_inputs(node) if name in graph.constants]
    return node.op in (*UNARY, *BINARY, "Neg", "Log") and not node.pin and all(value.size == 1 for value in constants)
