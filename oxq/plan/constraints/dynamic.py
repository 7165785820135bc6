"""Which nodes can find their input's scale at run time, and the option that has LSTMs do so."""

from __future__ import annotations

from oxq.errors import OxqError
from oxq.graph import Constraint, Graph, Node
from oxq.graph.layers import as_layer
from oxq.graph.nested import holds_products, outer_weights
from oxq.graph.ways import DYNAMIC, FLOAT, WEIGHT_ONLY


def has_dynamic_form(graph: Graph, node: Node) -> bool:
    if node.op == "LSTM":
        return len(outer_weights(graph, node)) == 2 and not node.attrs.get("layout")
    return (node.op == "Gemm" and as_layer(graph, node) is not None) or holds_products(graph, node)


def make_lstms_dynamic(graph: Graph) -> None:
    lstms = [node for node in graph.nodes if node.op == "LSTM" and node.may_be_static and has_dynamic_form(graph, node)]
    if not lstms:
        raise OxqError("integer_lstm finds no LSTM that is large, outside any subgraph, and not kept in float.")
    for node in lstms:
        graph.constrain(node, Constraint((DYNAMIC, WEIGHT_ONLY, FLOAT), DYNAMIC.description))
