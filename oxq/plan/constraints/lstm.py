"""The option that has LSTMs multiply in integers."""

from __future__ import annotations

from oxq.errors import OxqError
from oxq.graph import Constraint, Graph, Node
from oxq.graph.nested import outer_weights
from oxq.graph.ways import BY_CALL, FLOAT, WEIGHT_ONLY


def can_be_integer_lstm(graph: Graph, node: Node) -> bool:
    return node.op == "LSTM" and len(outer_weights(graph, node)) == 2 and not node.attrs.get("layout")


def make_lstms_integer(graph: Graph) -> None:
    lstms = [node for node in graph.nodes if node.may_be_static and can_be_integer_lstm(graph, node)]
    if not lstms:
        raise OxqError("integer_lstm finds no LSTM that is large, outside any subgraph, and not kept in float.")
    for node in lstms:
        graph.constrain(node, Constraint((BY_CALL, WEIGHT_ONLY, FLOAT), BY_CALL.description))
