"""Keep in float the values that are no signal, so that no sample can bound them or their error."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import onnx

from oxq.graph import Graph, Node
from oxq.ops import WEIGHT_OPS
from oxq.plan.marking.marks import keep_in_float

_ANGLE, _COORDINATE, _WHOLE = "an angle", "a sampling coordinate", "a number that is rounded or used as an index"
#: By op: the place of such an input, and what it is.
_EXACT_INPUTS = {
    **dict.fromkeys(("Sin", "Cos", "Tan"), (0, _ANGLE)),
    **dict.fromkeys(("GridSample", "com.microsoft:GridSample", "RoiAlign", "MaxRoiPool"), (1, _COORDINATE)),
    "DeformConv": (2, _COORDINATE),
    "AffineGrid": (0, _COORDINATE),
    **dict.fromkeys(("Ceil", "Floor", "Round", "Mod", "OneHot", "Cast"), (0, _WHOLE)),
}
_INDEX_TYPES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.UINT32, onnx.TensorProto.UINT64)


def keep_exact_values(graph: Graph) -> None:
    """Hold every op that computes such a value, back to the layers. A layer that gives nothing else is held too."""
    meanings: dict[str, str] = {}
    held: dict[Node, str] = {}
    for node in reversed(graph.nodes):
        meaning = next((meanings[name] for name in node.outputs if name in meanings), "")
        if meaning and node.op not in WEIGHT_OPS:
            held[node] = meaning
            meanings |= dict.fromkeys(filter(graph.is_float, node.inputs), meaning)
        elif meaning and not node.spec.weights and _serves_nothing_else(graph, node.output, held):
            held[node] = meaning
        for name, meaning in _exact_inputs(graph, node):
            meanings[name] = meaning
            if name in graph.constants:
                held[node] = meaning
    for meaning in dict.fromkeys(held.values()):
        nodes = [node for node in held if held[node] == meaning and not node.held]
        keep_in_float(graph, nodes, f"it computes {meaning}, where a small error changes much")


def keep_optional_paths(graph: Graph, optional: Collection[str]) -> None:
    """Hold what computes with an optional input, until that joins the rest. No default shows its range."""
    unbounded, held = set(optional), []
    for node in graph.nodes:
        operands = {name for name in node.reads if name not in graph.constants}
        reads_one, has_own_weights = not operands.isdisjoint(optional), node.op in WEIGHT_OPS and len(operands) == 1
        if reads_one or (operands & unbounded and not has_own_weights):
            held.append(node)
            unbounded.update(node.outputs if reads_one or operands <= unbounded else ())
    keep_in_float(graph, [node for node in held if not node.held], "it computes with an optional input")


def _exact_inputs(graph: Graph, node: Node) -> Iterator[tuple[str, str]]:
    if node.op in _EXACT_INPUTS and (node.op != "Cast" or node.attrs["to"] in _INDEX_TYPES):
        place, meaning = _EXACT_INPUTS[node.op]
        if graph.is_float(node.input(place)):
            yield node.input(place), meaning


def _serves_nothing_else(graph: Graph, tensor: str, held: dict[Node, str]) -> bool:
    """In an activation such as `x + sin(x)²`, the angle is a signal too, and its layer may be integer."""
    pending, seen = [tensor], {tensor}
    while pending:
        name = pending.pop()
        readers = [node for node in graph.value_readers(name) if name not in dict(_exact_inputs(graph, node))]
        if graph.is_exposed(name) or any(node not in held or node.op in WEIGHT_OPS for node in readers):
            return False
        ahead = {output for node in readers for output in node.outputs} - seen
        pending, seen = [*pending, *ahead], seen | ahead
    return True
