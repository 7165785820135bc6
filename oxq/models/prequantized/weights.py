"""Give a quantized model's constants their float values."""

from __future__ import annotations

from oxq.graph import Graph
from oxq.graph.protos import write_model
from oxq.models.folding import fold_new_constants
from oxq.ops import REARRANGEMENTS, source_of
from oxq.ops.qdq import DQ, Q, is_groupwise
from oxq.runtime import Session

# What may stand between a constant and its DQ. Brevitas clips the codes, for a narrow range or for fewer bits.
_BEFORE_DQ = (Q, "Clip", *REARRANGEMENTS)


def is_weight(graph: Graph, tensor: str) -> bool:
    """Whether a tensor is a constant, or the codes of one."""
    return source_of(graph, tensor, _BEFORE_DQ) in graph.constants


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
        is_foldable = node.op in (DQ, *_BEFORE_DQ) and node.op not in ("Expand", "Tile")
        if is_foldable and not is_groupwise(graph, node) and known.issuperset(node.reads):
            known.update(node.outputs)
    return [node.output for node in graph.nodes if node.op == DQ and node.output in known]
