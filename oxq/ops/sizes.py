"""How large each tensor is in one call."""

from __future__ import annotations

import math
from dataclasses import replace

from oxq.graph import Feed, Graph, Node
from oxq.graph.protos import write_model
from oxq.graph.shapes import with_sizes_of
from oxq.runtime import Session


def as_called(graph: Graph, feed: Feed) -> Graph:
    """Copy the graph, with the shapes that this call gives its tensors. Those that depend on values take a run."""
    sized = with_sizes_of(graph, feed)
    floats = [name for node in sized.nodes for name in node.outputs if sized.is_float(name)]
    unknown = [name for name in floats if not all(isinstance(size, int) for size in sized.shape(name) or [None])]
    if not (unknown := [name for name in unknown if sized.shape(name) != ()]):
        return sized
    probe = graph.copy()
    shapes = {probe.fresh(f"{name}/shape"): name for name in unknown}
    for shape, name in shapes.items():
        probe.add(Node(shape, "Shape", (name,), (shape,)))
    found = Session(write_model(probe, probe.between((), shapes), outputs=shapes), pooled=False).run(feed)
    sized.types |= {name: replace(sized.type(name), shape=tuple(found[key].tolist())) for key, name in shapes.items()}
    return sized


def measured_counts(graph: Graph, feed: Feed) -> dict[str, int]:
    shapes = {name: kind.shape or () for name, kind in as_called(graph, feed).types.items()}
    return {name: math.prod(size for size in shape if isinstance(size, int)) for name, shape in shapes.items()}
