"""Rule out fixed scales for what nothing bounds: the columns of a table, and the dense layers after them.

A picture's pixels have a range that its samples show. An amount or a count has none, and the row that lies far beyond
all the samples is often the one that matters.
"""

from __future__ import annotations

from oxq.graph import Constraint, Graph, Node
from oxq.graph.layers import as_layer
from oxq.graph.ways import DYNAMIC, FLOAT, HALF_WEIGHTS, WEIGHT_ONLY
from oxq.ops import data_inputs, is_bounded
from oxq.plan import Placement

#: A float input of a higher rank is a picture.
_MOST_RANK = 3
_REASON = "nothing bounds its values, so a fixed scale would clip those beyond the samples"


def unbounded_constraints(placement: Placement) -> dict[Node, Constraint]:
    """Give a constraint for each static node that reads such values. What the user has settled stays as it is."""
    graph = placement.graph
    columns = _columns(graph)
    signals = _on_the_way_to_convs(graph)
    found = {}
    for node in placement.static:
        if node.is_unconstrained and node.op != "Conv" and node not in signals and columns & set(data_inputs(node)):
            found[node] = unclipped(graph, node, _REASON)
    return found


def unclipped(graph: Graph, node: Node, reason: str) -> Constraint:
    """Leave a node the ways that clip nothing. Only a dense layer can find its scales at run time."""
    if not as_layer(graph, node):
        return Constraint((FLOAT, WEIGHT_ONLY), reason)
    in_float = (WEIGHT_ONLY, HALF_WEIGHTS, FLOAT)
    return Constraint((DYNAMIC, *in_float) if node.op == "Gemm" else in_float, reason)


def _columns(graph: Graph) -> set[str]:
    """Give the tensors that grow without limit with a table, or with a sequence of its rows."""
    tensors = {name for name in graph.inputs if graph.is_float(name) and (graph.rank(name) or 0) <= _MOST_RANK}
    tensors -= graph.pins.keys()
    for node in graph.nodes:
        if tensors & set(node.reads) and node.op != "Conv" and not is_bounded(graph, node):
            tensors.update(filter(graph.is_float, node.outputs))
    return tensors


def _on_the_way_to_convs(graph: Graph) -> set[Node]:
    """Give the nodes whose results only Convs read in the end. A Conv has only fixed scales, so they gain nothing."""
    nodes: set[Node] = set()
    for node in reversed(graph.nodes):
        readers = [reader for name in node.outputs for reader in graph.value_readers(name)]
        is_inner = readers and not any(map(graph.is_exposed, node.outputs))
        if is_inner and not as_layer(graph, node) and all(each.op == "Conv" or each in nodes for each in readers):
            nodes.add(node)
    return nodes
