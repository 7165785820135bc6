"""Compute, once, whatever does not depend on the inputs."""

from __future__ import annotations

import numpy as np

from oxq.graph import Graph, Node
from oxq.graph.protos import write_model
from oxq.runtime import Session

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_SWELLING = ("ConstantOfShape", "Expand", "Tile")
# A larger tensor that a few bytes describe stays described.
_MOST_SWELLING = 1 << 16


def fold_constants(graph: Graph) -> bool:
    """Return whether anything changed, in which case more shapes may now be known."""
    changed = False
    foldable: dict[Node, None] = {}
    for node in graph.nodes:
        if node.op == "Shape" and (dims := _static_dims(graph, node)) is not None:
            graph.freeze(node.output, np.array(dims, np.int64))
            changed = True
        elif _is_foldable(graph, node) and all(
            x in graph.constants or graph.producer(x) in foldable for x in node.reads
        ):
            foldable[node] = None
    wanted = [
        name
        for node in foldable
        for name in node.outputs
        if name in graph.outputs or any(reader not in foldable for reader in graph.readers(name))
    ]
    if wanted:
        model = write_model(graph, graph.between((), wanted), {}, wanted)
        for name, value in Session(model, "the model's constant nodes", level="none").run({}).items():
            graph.freeze(name, value)
    return changed or bool(wanted)


def _static_dims(graph: Graph, node: Node) -> list[int] | None:
    if node not in graph or (shape := graph.shape(node.inputs[0])) is None:
        return None
    dims = shape[node.attrs.get("start") : node.attrs.get("end")]
    return [dim for dim in dims if isinstance(dim, int)] if all(isinstance(dim, int) for dim in dims) else None


def _is_foldable(graph: Graph, node: Node) -> bool:
    # Loops and branches may hold random ops; sequences and exotic types cannot come back as arrays.
    dtypes = [graph.type(name).dtype for name in node.outputs if name]
    if node.op.startswith(_RANDOM) or node.op in ("If", "Loop", "Scan") or ":" in node.op:
        return False
    if any(dtype is None or dtype.kind not in "biuf" for dtype in dtypes):
        return False
    size = np.prod([dim for dim in graph.shape(node.output) or () if isinstance(dim, int)], dtype=float)
    return node.op not in _SWELLING or size <= _MOST_SWELLING or not graph.is_float(node.output)
