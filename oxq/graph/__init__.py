"""The graph that every step reads and edits, and what its ops mean."""

from oxq.graph.builder import Builder, Rule, rewrite
from oxq.graph.grid import Grid
from oxq.graph.ir import Array, Feed, Graph, Node, TensorType
from oxq.graph.spec import Need, Pin

__all__ = ["Array", "Builder", "Feed", "Graph", "Grid", "Need", "Node", "Pin", "Rule", "TensorType", "rewrite"]
