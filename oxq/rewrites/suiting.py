"""Give a float graph the form that its target runs best, in two steps: before precisions are assigned, and after."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from oxq.graph import Feed, Graph
from oxq.rewrites.detours import DETOURS, detour
from oxq.rewrites.lower import LOWERINGS, Lowered, as_layers, lower, unlowered
from oxq.targets import Target

SUITINGS = (*LOWERINGS, *DETOURS)


def prepared(graph: Graph, target: Target, without: Collection[str] = ()) -> tuple[Graph, Counter[str]]:
    """Rewrite what the target could not otherwise run in integers, and count the rewrites."""
    return detour(graph, target, without) if target.form.plain_qdq else as_layers(graph, without)


def lowered(graph: Graph, target: Target, example: Feed, without: Collection[str] = ()) -> Lowered:
    """Rewrite the integer nodes of a prepared graph for speed."""
    return unlowered(graph) if target.form.plain_qdq else lower(graph, example, {*without, *target.idle_rewrites})


def suited(graph: Graph, target: Target, example: Feed, without: Collection[str] = ()) -> Graph:
    """Take both steps, with every node in integers that can be."""
    return lowered(prepared(graph, target, without)[0], target, example, without).graph
