"""Keep the last ops before an output from rounding. The codes must become floats anyway, so it would save no time."""

from __future__ import annotations

from oxq.graph import Constraint, Graph, Node
from oxq.graph.operands import with_scalar
from oxq.graph.ways import FLOAT, WEIGHT_ONLY
from oxq.ops import BINARY, ON_CODES, REARRANGEMENTS, SELECTIONS, UNARY, activations
from oxq.plan import Placement

_WITHOUT_POOLING = (*UNARY, *BINARY, *REARRANGEMENTS, *SELECTIONS, "Softmax", "Concat")
_IN_FLOAT = Constraint((FLOAT, WEIGHT_ONLY), "no integer op comes after it, so rounding its result would save no time")


def tail_constraints(placement: Placement) -> dict[Node, Constraint]:
    """Give a constraint for each Concat, and each function of one tensor, whose codes no later op needs.

    An op that adds up or pools tensors leaves fewer values to be converted, so it stays static, with all before it.
    """
    graph = placement.graph
    if graph.pins:
        return {}  # Its outputs are codes too.
    roots = _roots(graph)
    found = {}
    needed: set[str] = set()
    for node in reversed(graph.nodes):
        is_needed = not needed.isdisjoint(node.outputs)
        if node in placement.static and _rounds(graph, node) and not is_needed:
            if (node.output in roots or node.op == "Concat") and node.is_unconstrained:
                found[node] = _IN_FLOAT
            else:
                is_needed = True
        if is_needed:
            needed.update(node.reads)
    return found


def _rounds(graph: Graph, node: Node) -> bool:
    """Whether a static node gives other codes than it reads. A positive factor changes only their scale."""
    scaled = with_scalar(graph, node, "Mul")
    return node.op not in ON_CODES and not (scaled and scaled[1] > 0)


def _roots(graph: Graph) -> dict[str, str]:
    """For each tensor that only curves, arithmetic and moves have made from a single other: name that one."""
    roots: dict[str, str] = {}
    for node in graph.nodes:
        sources = {roots.get(name, name) for name in activations(graph, node)}
        if node.op in _WITHOUT_POOLING and len(sources) == 1:
            roots |= dict.fromkeys(node.outputs, sources.pop())
    return roots
