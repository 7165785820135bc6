"""Elementwise arithmetic, and the ops that join tensors."""

from __future__ import annotations

import numpy as np

from oxq.graph import Graph, Need, Node
from oxq.graph.claims import Claim, pattern
from oxq.ops import REARRANGEMENTS, activations, data_inputs, source_of


def _constant_fault(graph: Graph, node: Node) -> str:
    constants = [graph.constants[name] for name in data_inputs(node) if name in graph.constants]
    if not all((np.abs(value) < 1e15).all() for value in constants):
        return "its constant is infinite or nearly so, as a mask is"
    return "" if activations(graph, node) else "it has no activation to quantize"


def _elementwise(graph: Graph, node: Node) -> Claim | str:
    if fault := _constant_fault(graph, node):
        return fault
    if len(sources := activations(graph, node)) == 2:
        return Claim((node,), Need.EAGER)
    origin = source_of(graph, sources[0], REARRANGEMENTS)
    if origin in graph.inputs and origin not in graph.pins:
        return Claim((node,), Need.NEVER, "it prepares a float input, before the first rounding")
    return Claim((node,), Need.FOLLOWS)


@pattern("mul", "Mul")
def mul(graph: Graph, node: Node) -> Claim | str:
    return _elementwise(graph, node)


@pattern("add", "Add", "Sub")
def add(graph: Graph, node: Node) -> Claim | str:
    return _elementwise(graph, node)


@pattern("concat", "Concat")
def concat(graph: Graph, node: Node) -> Claim | str:
    return _constant_fault(graph, node) or Claim((node,), Need.EAGER)


@pattern("where", "Where")
def where(graph: Graph, node: Node) -> Claim | str:
    return _constant_fault(graph, node) or Claim((node,), Need.BETWEEN)
