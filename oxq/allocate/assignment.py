"""The allocator's answer: a way for each node."""

from __future__ import annotations

from collections.abc import Mapping

from oxq.graph import Constraint, Graph, Node, Way
from oxq.ops import RESHAPES
from oxq.plan import Placement

Assignment = Mapping[Node, Way]


def assigned(placement: Placement, assignment: Assignment, reasons: Mapping[Node, str]) -> Graph:
    """Copy the graph, with each node that moves constrained to its new way. `reasons` say why nodes go to float."""
    graph = placement.graph.copy()
    for node, way in assignment.items():
        follows_its_neighbours = node.op in (*RESHAPES, "Transpose") and not node.spec.need
        if way is not placement.ways[node] and not follows_its_neighbours:
            graph.constrain(node, Constraint.exactly(way, way.description or reasons[node]))
    return graph
