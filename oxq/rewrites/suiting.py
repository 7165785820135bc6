"""Give a float graph the form that its target runs best."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from oxq.graph import Feed, Graph
from oxq.rewrites.detours import DETOURS, detour
from oxq.rewrites.lower import LOWERINGS, lower
from oxq.targets import Target

SUITINGS = (*LOWERINGS, *DETOURS)


def suited(graph: Graph, target: Target, example: Feed, without: Collection[str] = ()) -> tuple[Graph, Counter[str]]:
    """With how often each rewrite applied."""
    return lower(graph, example, without) if target.on_cpu_kernels else detour(graph, target, without)
