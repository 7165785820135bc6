"""Write the graph that gives the outputs' gradient in each tensor, along one probe."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce

from oxq.graph import Feed, Graph, Node
from oxq.ops import data_inputs, op_of
from oxq.sensitivity.gradients import joined, rule_for
from oxq.sensitivity.tape import Tape

# After these, shapes differ from call to call, until a Scatter puts what was chosen back.
_CHOOSING = ("NonMaxSuppression", "NonZero", "Compress", "Unique", "TopK")


@dataclass(frozen=True)
class Backward:
    #: It takes a probe for each end, and tensors of the forward call.
    graph: Graph
    #: By end. An end is an output, or what a node reads that no probe can be carried through.
    probes: dict[str, str]
    #: By tensor, the last first. One that reaches no end has none.
    gradients: dict[str, str]


def passable_nodes(graph: Graph) -> list[Node]:
    unsteady: set[str] = set()
    nodes = []
    for node in graph.nodes:
        if node.op in _CHOOSING or not unsteady.isdisjoint(node.reads):
            is_put_back = node.op.startswith("Scatter") and node.inputs[0] not in unsteady
            unsteady.update(() if is_put_back else node.outputs)
        elif graph.is_float(node.output) and rule_for(graph, node):
            nodes.append(node)
    return nodes


def write_backward(graph: Graph, example: Feed, wanted: Collection[str]) -> Backward:
    tape = Tape(graph, example)
    passable = set(passable_nodes(graph))
    after = set(wanted)
    for node in graph.nodes:
        if node in passable and not after.isdisjoint(data_inputs(node)):
            after.update(node.outputs)
    probes = {}
    gradients = {}
    terms: dict[str, list[str]] = {}

    def settle(tensor: str) -> str | None:
        readers = [node for node in graph.value_readers(tensor) if node.op not in ("IsNaN", "IsInf")]
        is_end = tensor in graph.outputs or not passable.issuperset(readers)
        if tensor in after and is_end:
            probes[tensor] = tape.value(tape.graph.fresh(f"{tensor}/probe"))
            terms.setdefault(tensor, []).append(probes[tensor])
        if tensor in terms:
            gradients[tensor] = reduce(lambda a, b: tape.op("Add", a, b), terms[tensor])
        return gradients.get(tensor)

    for node in reversed(graph.nodes):
        found = [settle(name) for name in node.outputs]
        gradient = joined(tape, node, found) if node.op == "Split" and node in passable and any(found) else found[0]
        if gradient and node in passable and (rule := rule_for(graph, node)):
            for index in range(len(node.inputs))[op_of(node).data]:
                if node.inputs[index] in after:
                    terms.setdefault(node.inputs[index], []).append(rule(tape, node, index, gradient))
    for name in graph.inputs:
        settle(name)
    return Backward(tape.graph, probes, {name: gradient for name, gradient in gradients.items() if name in wanted})
