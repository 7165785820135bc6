"""tf2onnx hands a Loop its weights as carried values. Have the body read them as the constants that they are."""

from __future__ import annotations

import onnx
import onnx_graphsurgeon as gs

from oxq.graph.protos import all_nodes
from oxq.models.surgery import edited

# Before its carried values, a Loop and its body take a count and a condition, and the body gives a condition.
_FIRST_INPUT = 2
_FIRST_RESULT = 1


def without_carried_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    return edited(model, _in_all_loops) if any(node.op_type == "Loop" for node in all_nodes(model)) else model


def _in_all_loops(graph: gs.Graph) -> None:
    for node in graph.nodes:
        for index in reversed(range(len(node.inputs) - _FIRST_INPUT)) if node.op == "Loop" else ():
            if _is_carried_constant(graph, node, index):
                _stop_carrying(node, index)
    for body in graph.subgraphs():
        _in_all_loops(body)


def _is_carried_constant(graph: gs.Graph, loop: gs.Node, index: int) -> bool:
    body = loop.attrs["body"]
    final = loop.outputs[index]
    result = body.outputs[_FIRST_RESULT + index]
    while result.inputs and result.inputs[0].op == "Identity":
        result = result.inputs[0].inputs[0]
    read = [
        *graph.outputs,
        *(x for each in (graph, *graph.subgraphs(recursive=True)) for n in each.nodes for x in n.inputs),
    ]
    return (
        isinstance(loop.inputs[_FIRST_INPUT + index], gs.Constant)
        and result is body.inputs[_FIRST_INPUT + index]
        and sum(y is result for y in body.outputs) <= 1
        and not any(x.name == final.name for x in read)
        and len(loop.outputs) > 1
    )


def _stop_carrying(loop: gs.Node, index: int) -> None:
    body = loop.attrs["body"]
    constant = loop.inputs.pop(_FIRST_INPUT + index)
    carried = body.inputs.pop(_FIRST_INPUT + index)
    del loop.outputs[index], body.outputs[_FIRST_RESULT + index]
    for node in (node for graph in (body, *body.subgraphs(recursive=True)) for node in graph.nodes):
        for place, tensor in enumerate(node.inputs):
            if tensor.name == carried.name:
                node.inputs[place] = constant
