"""Keep a decoder's products off fixed scales on a target that has no group-wise weights."""

from __future__ import annotations

from oxq.graph import Constraint, Graph
from oxq.graph.layers import as_layer
from oxq.graph.ways import FLOAT, HALF_WEIGHTS, SMOOTHED_DYNAMIC, WEIGHT_ONLY
from oxq.plan import place

_BY_ROW = Constraint((SMOOTHED_DYNAMIC, WEIGHT_ONLY, HALF_WEIGHTS, FLOAT), SMOOTHED_DYNAMIC.description)
_WEIGHTS_ALONE = Constraint.weight_only("a token's loud channels need gains, which only fitting on real samples gives")


def with_a_scale_for_each_token(source: Graph, *, has_gains: bool) -> Graph:
    """Copy the graph, with each dense layer on a scale for each row, or without gains in float on 8-bit weights."""
    graph = source.copy()
    for node, way in place(source).ways.items():
        layer = as_layer(source, node)
        if layer and not layer.kernel and node.is_unconstrained and way is not FLOAT:
            graph.constrain(node, _BY_ROW if has_gains else _WEIGHTS_ALONE)
    return graph
