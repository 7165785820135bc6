"""Rule out fixed scales before an output that is a distance, as an anomaly detector's score is.

Such a model is calibrated on good parts, and used to find the others. A range that clips a defect makes it look good.
"""

from __future__ import annotations

from oxq.allocate.unbounded import unclipped
from oxq.graph import Constraint, Graph, Node
from oxq.graph.layers import as_layer
from oxq.graph.operands import scalar
from oxq.ops import activations, source_of
from oxq.plan import Placement

_REASON = "an output is a distance from what is usual, and a fixed scale would clip what is not"
_NORMS = ("ReduceL1", "ReduceL2", "ReduceSumSquare")
_SUMS = ("ReduceSum", "ReduceMean")
_DIFFERENCES = ("Add", "Sub")


def distance_constraints(placement: Placement) -> dict[Node, Constraint]:
    """Give a constraint for each static node that such an output depends on. What the user has settled stays."""
    graph = placement.graph
    needed = _distances(graph).intersection(graph.outputs)
    found = {}
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.reads)
            if node in placement.static and node.is_unconstrained:
                found[node] = unclipped(graph, node, _REASON)
    return found


def _distances(graph: Graph) -> set[str]:
    """Give the tensors that grow with the norm of a difference. That may be written out, as |x|² - 2xy + |y|²."""
    norms: set[str] = set()
    distances: set[str] = set()
    for node in graph.nodes:
        operands = set(activations(graph, node))
        if measured := _norm_operand(graph, node):
            is_of_difference = graph.producer(source_of(graph, measured), *_DIFFERENCES)
            (distances if is_of_difference else norms).add(node.output)
        elif node.op in _DIFFERENCES and len(operands) == 2 and operands & (norms | distances):
            distances.add(node.output)
        elif operands and operands <= distances and not _mixes_channels(graph, node):
            distances.update(filter(graph.is_float, node.outputs))
    return distances


def _norm_operand(graph: Graph, node: Node) -> str | None:
    """Name the tensor whose squares or magnitudes the node adds up, if it does."""
    if node.op in _NORMS:
        return node.inputs[0]
    terms = graph.producer(source_of(graph, node.inputs[0]), "Abs", "Mul", "Pow") if node.op in _SUMS else None
    if terms is None:
        return None
    is_even = scalar(graph, terms.inputs[1]) == 2 if terms.op == "Pow" else len(set(terms.inputs)) == 1
    return terms.inputs[0] if is_even else None


def _mixes_channels(graph: Graph, node: Node) -> bool:
    """Whether it is a layer that makes features, and no mere blur of a map of distances."""
    layer = as_layer(graph, node)
    return layer is not None and layer.in_channels > 1
