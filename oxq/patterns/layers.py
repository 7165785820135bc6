"""Products of two activations, and tables of embeddings."""

from __future__ import annotations

import numpy as np

from oxq.graph import Graph, Need, Node
from oxq.graph.claims import Claim, pattern
from oxq.ops import REARRANGEMENTS, activations, final_readers, source_of

# A smaller table saves too few bytes to be worth any error.
_LEAST_TABLE = 1024


@pattern("matmul", "MatMul")
def product(graph: Graph, node: Node) -> Claim | str:
    """Normalization has made a Gemm of every MatMul by a constant matrix."""
    if len(activations(graph, node)) != 2:
        return "its constant operand is not a matrix"
    weighs = any(graph.producer(source_of(graph, x), "Softmax") for x in node.inputs)
    after = final_readers(graph, node.output, (*REARRANGEMENTS, "Mul", "Div", "Add", "Where"))
    if weighs or (after and all(reader.op == "Softmax" for reader in after)):
        return Claim((node,), Need.NEVER, "attention needs more than 8 bits around its Softmax", name="attention")
    return Claim((node,), Need.EAGER)


@pattern("embedding", "Gather")
def embedding(graph: Graph, node: Node) -> Claim | str | None:
    if (table := graph.constants.get(node.inputs[0])) is None:
        return None
    if table.ndim != 2 or node.attrs.get("axis", 0) or table.size < _LEAST_TABLE or not np.isfinite(table).all():
        return "it reads a small constant, or one that is not a table of finite rows"
    peaks = np.abs(table).max(axis=0)
    if np.median(peaks) * 32 < peaks.max():
        return "the columns of its table differ too much to share a scale"
    reason = "its table is stored in 8 bits, and only the rows read are widened"
    return Claim((node,), Need.STORED, reason, can_be_forced=False)
