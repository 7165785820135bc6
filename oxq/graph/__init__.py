"""The graph that every step reads and edits, and what its ops mean."""

from oxq.graph.builder import Builder, Rule, rewrite
from oxq.graph.grid import Grid
from oxq.graph.ir import Array, Feed, Graph, Node, TensorType
from oxq.graph.kernel import Kernel
from oxq.graph.spec import Need, Pin
from oxq.graph.ways import Constraint, Way

__all__ = [
    "Array",
    "Builder",
    "Constraint",
    "Feed",
    "Graph",
    "Grid",
    "Kernel",
    "Need",
    "Node",
    "Pin",
    "Rule",
    "TensorType",
    "Way",
    "rewrite",
]
