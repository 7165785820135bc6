"""Keep in float the values that are no signal, so that no sample can bound them or their error."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator

import onnx

from oxq.graph import Constraint, Graph, Node
from oxq.ops import WEIGHT_OPS
from oxq.plan.constraints.edits import narrow

_ANGLE = "an angle"
_COORDINATE = "a sampling coordinate"
_WHOLE = "a number that is rounded or used as an index"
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
    """Keep every op that computes such a value in float, back to the layers, and a layer that gives nothing else."""
    of_tensors: dict[str, str] = {}
    of_nodes: dict[Node, str] = {}
    for node in reversed(graph.nodes):
        meaning = next((of_tensors[name] for name in node.outputs if name in of_tensors), "")
        if meaning and node.op not in WEIGHT_OPS:
            of_nodes[node] = meaning
            of_tensors |= dict.fromkeys(filter(graph.is_float, node.inputs), meaning)
        elif meaning and not node.spec.weights and _serves_nothing_else(graph, node.output, of_nodes):
            of_nodes[node] = meaning
        for name, meaning in _exact_inputs(graph, node):
            of_tensors[name] = meaning
            if name in graph.constants:
                of_nodes[node] = meaning
    for meaning in dict.fromkeys(of_nodes.values()):
        nodes = [node for node in of_nodes if of_nodes[node] == meaning and node.may_be_static]
        narrow(graph, nodes, Constraint.in_float(f"it computes {meaning}, where a small error changes much"))


def keep_optional_paths(graph: Graph, optional: Collection[str]) -> None:
    """Keep in float what computes with an optional input, until that joins the rest. No default shows its range."""
    unbounded = set(optional)
    nodes = []
    for node in graph.nodes:
        operands = {name for name in node.reads if name not in graph.constants}
        reads_one = not operands.isdisjoint(optional)
        has_own_weights = node.op in WEIGHT_OPS and len(operands) == 1
        if reads_one or (operands & unbounded and not has_own_weights):
            nodes.append(node)
            unbounded.update(node.outputs if reads_one or operands <= unbounded else ())
    constraint = Constraint.in_float("it computes with an optional input")
    narrow(graph, [node for node in nodes if node.may_be_static], constraint)


def _exact_inputs(graph: Graph, node: Node) -> Iterator[tuple[str, str]]:
    if node.op in _EXACT_INPUTS and (node.op != "Cast" or node.attrs["to"] in _INDEX_TYPES):
        place, meaning = _EXACT_INPUTS[node.op]
        if graph.is_float(node.input(place)):
            yield node.input(place), meaning


def _serves_nothing_else(graph: Graph, tensor: str, exact: Container[Node]) -> bool:
    """Whether only exact nodes read it. In `x + sin(x)²` the angle is a signal too, and its layer may be integer."""
    pending = [tensor]
    seen = {tensor}
    while pending:
        name = pending.pop()
        readers = [node for node in graph.value_readers(name) if name not in dict(_exact_inputs(graph, node))]
        if graph.is_exposed(name) or any(node not in exact or node.op in WEIGHT_OPS for node in readers):
            return False
        ahead = {output for node in readers for output in node.outputs} - seen
        pending = [*pending, *ahead]
        seen = seen | ahead
    return True
