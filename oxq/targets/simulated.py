"""A runtime that cannot be run here: its documented rules are checked, and onnxruntime simulates its arithmetic."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import onnx

from oxq.facts.parts import FloatNode, Kernels
from oxq.graph import Graph, Node
from oxq.graph.shapes import typed_graph
from oxq.models.runnable import Executable, Runnable
from oxq.ops import WEIGHT_OPS, source_of
from oxq.ops.qdq import DQ, Q
from oxq.targets.protocol import KernelCensus


class Simulated:
    name = ""
    can_be_timed = False
    is_host = False

    @property
    def runs_here(self) -> bool:
        return False

    @property
    def basis(self) -> str:
        return f"checked against {self.name}'s documented rules and simulated on onnxruntime; not run on {self.name}"

    def broken_rules(self, graph: Graph) -> Iterable[str]:
        return ()

    def load(self, model: onnx.ModelProto, what: str, threads: int = 1) -> Executable:
        return Runnable(model, what, arithmetic="literal")

    def census(self, model: onnx.ModelProto, what: str) -> KernelCensus:
        graph = typed_graph(model)
        return KernelCensus(_marked_kernels(graph), [f"For {self.name}: {rule}." for rule in self.broken_rules(graph)])

    def float_nodes(self, model: onnx.ModelProto, what: str) -> list[FloatNode]:
        return _unmarked_layers(typed_graph(model))


def _marked_kernels(graph: Graph) -> Kernels:
    ops = Counter(node.op for node in graph.nodes)
    layers = sum(ops[op] for op in WEIGHT_OPS)
    recurrent = ops["LSTM"] + ops["GRU"] + ops["RNN"]
    unmarked = {node.name for node in _unmarked_layers(graph)}
    products = [
        node.name
        for node in graph.nodes
        if node.op == "MatMul" and all(source_of(graph, x, (Q, DQ)) not in graph.constants for x in node.inputs)
    ]
    integer_products = len(set(products) - unmarked)
    return Kernels(
        layers - len(unmarked), layers + recurrent, ops[Q], 0, dict(ops), recurrent, len(products), integer_products
    )


def _unmarked_layers(graph: Graph) -> list[FloatNode]:
    return [
        FloatNode(node.name, node.op, "its input or its weights do not come from a DequantizeLinear")
        for node in graph.nodes
        if node.op in WEIGHT_OPS and not all(graph.producer(name, DQ) for name in node.inputs[:2])
    ]


def per_channel_faults(graph: Graph, node: Node, at: str) -> Iterator[str]:
    if source_of(graph, node.inputs[0], (Q,)) not in graph.constants:
        yield f"{at} gives an activation a scale per channel"
    for reader in graph.readers(node.output) if node.op == DQ else ():
        by_column = reader.op == "MatMul" or (reader.op == "Gemm" and not reader.attrs.get("transB"))
        is_weight = reader.op in WEIGHT_OPS and reader.input(1) == node.output
        if is_weight and node.attrs.get("axis", 1) != int(by_column or reader.op == "ConvTranspose"):
            yield f"{at} has its scales on an axis other than the output channels"
