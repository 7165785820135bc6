"""The graph that every step reads and edits, and what its ops mean."""

from oxq.graph.builder import Builder, Rule, rewrite
from oxq.graph.grid import Grid
from oxq.graph.ir import Array, Feed, Graph, Node, TensorType

__all__ = ["Array", "Builder", "Feed", "Graph", "Grid", "Node", "Rule", "TensorType", "rewrite"]
