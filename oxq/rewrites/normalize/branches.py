"""Take a product out of an If. Outside, it is a layer like any other, whose input oxq can see and fit it to."""

from __future__ import annotations

from dataclasses import replace

import onnx
from onnx import helper

from oxq.graph import Builder, Graph, Node, TensorType
from oxq.graph.protos import all_graphs, captures_of, write_node, write_type


def hoist_last_product(graph: Graph, node: Node) -> bool:
    """Compute after an If the product that both its branches end in, such as the head of a merged decoder."""
    if node.op != "If":
        return False
    attrs = dict(node.attrs)
    branches = [attrs[key].g for key in ("then_branch", "else_branch")]
    for index, result in enumerate(node.outputs):
        first, second = (_last_product(branch, index) for branch in branches)
        if not (first and second) or (weights := first.input[1]) != second.input[1]:
            continue
        if weights not in graph.constants or graph.rank(weights) != 2 or not (shape := graph.shape(result)):
            continue
        x = graph.fresh(f"{result}/input")
        graph.types[x] = TensorType(graph.type(result).dtype, (*shape[:-1], len(graph.constants[weights])))
        for branch, product in zip(branches, (first, second), strict=True):
            product.CopyFrom(helper.make_node("Identity", product.input[:1], [graph.fresh(f"{x}/{branch.name}")]))
            branch.output[index].CopyFrom(helper.make_value_info(product.output[0], write_type(graph.types[x])))
        shorter = replace(node, attrs=attrs, outputs=(*node.outputs[:index], x, *node.outputs[index + 1 :]))
        graph.add(replace(shorter, captures=captures_of(write_node(shorter))))
        Builder(graph, node).op("MatMul", x, weights, out=result)
        return True
    return False


def _last_product(branch: onnx.GraphProto, index: int) -> onnx.NodeProto | None:
    """Find the MatMul that gives a branch's output, if nothing else needs its result."""
    name = branch.output[index].name
    uses = [tensor for body in all_graphs(branch) for inner in body.node for tensor in inner.input]
    uses += [value.name for body in all_graphs(branch) for value in body.output]
    if uses.count(name) > 1:
        return None
    return next((inner for inner in branch.node if inner.op_type == "MatMul" and name in inner.output), None)
