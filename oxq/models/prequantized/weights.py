"""Give a quantized model's constants their float values."""

from __future__ import annotations

from oxq.graph import Graph
from oxq.graph.protos import write_model
from oxq.models.folding import fold_new_constants
from oxq.ops import REARRANGEMENTS
from oxq.ops.qdq import DQ, Q, is_groupwise
from oxq.runtime import Session


def dequantize_constants(graph: Graph) -> None:
    """graphsurgeon folds no Q or DQ, so onnxruntime runs those. What follows them can then be folded."""
    fold_new_constants(graph)
    while wanted := _from_constants(graph):
        model = write_model(graph, graph.between((), wanted), {}, wanted)
        for name, value in Session(model, "the model's quantized constants", level="none").run({}).items():
            graph.freeze(name, value)
        fold_new_constants(graph)


def _from_constants(graph: Graph) -> list[str]:
    """The outputs of the DQs that read a constant, or a Q of one."""
    known = set(graph.constants)
    for node in graph.nodes:
        is_foldable = node.op in (Q, DQ, *REARRANGEMENTS) and node.op not in ("Expand", "Tile")
        if is_foldable and not is_groupwise(graph, node) and known.issuperset(node.reads):
            known.update(node.outputs)
    return [node.output for node in graph.nodes if node.op == DQ and node.output in known]
