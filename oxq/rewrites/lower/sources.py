"""Lowering only moves, copies and blends values, so each tensor that it adds has the range of one that was there."""

from __future__ import annotations

from collections.abc import Mapping

from oxq.graph import Graph
from oxq.ops import RESHAPES, WEIGHT_OPS, activations


def traced_back(graph: Graph, sources: Mapping[str, str]) -> dict[str, str]:
    """Extend `sources`, which has for each tensor the one that it takes its values from, to the graph's new tensors."""
    found = dict(sources)
    moves = [(node.inputs[0], node.output) for node in graph.nodes if node.op in (*RESHAPES, "Transpose")]
    blends = [(x, node.output) for node in graph.nodes if node.op not in WEIGHT_OPS for x in activations(graph, node)]
    for old, new in (*moves, *(move[::-1] for move in reversed(moves)), *blends):
        if old in found:
            found.setdefault(new, found[old])
    return found
