"""TensorRT's explicit quantization."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from oxq.graph import Graph, Node
from oxq.ops import WEIGHT_OPS, activations, source_of
from oxq.ops.qdq import DQ, Q, parameters
from oxq.targets.protocol import Form, Target
from oxq.targets.simulated import Simulated, per_channel_faults


class TensorRT(Simulated):
    name = "TensorRT"

    def broken_rules(self, graph: Graph) -> Iterator[str]:
        for node in graph.nodes:
            yield from _faults(graph, node)


TENSORRT = Target(
    TensorRT(),
    Form(symmetric=True, float_bias=True, rounded_ops=(*WEIGHT_OPS, "Add"), skip_only=True, activation_bits=(8,)),
)


def _faults(graph: Graph, node: Node) -> Iterator[str]:
    at = f"{node.op} {node.name!r}"
    if node.op.startswith("QLinear") or "Integer" in node.op or ":" in node.op:
        yield f"{at} is neither a standard float op nor a Q or DQ"
    if node.op not in (Q, DQ):
        yield from _placement_faults(graph, node, at)
    elif not (found := parameters(graph, node)):
        yield f"{at} has a scale that is not a constant"
    elif found[1].dtype != np.int8 or found[1].any():
        yield f"{at} is not int8 with zero point 0"
    elif found[0].size > 1:
        yield from per_channel_faults(graph, node, at)


def _placement_faults(graph: Graph, node: Node, at: str) -> Iterator[str]:
    if any(graph.producer(name, Q) for name in node.inputs):
        yield f"{at} works on codes, with no DQ before it"
    if any(name in graph.constants and graph.constants[name].dtype == np.int8 for name in node.inputs):
        yield f"{at} reads an int8 constant, which only a DQ may"
    rounded = [bool(graph.producer(name, DQ)) for name in node.inputs]
    has_weights = node.op in WEIGHT_OPS and source_of(graph, node.inputs[1], (Q, DQ)) in graph.constants
    if has_weights and rounded[0] != rounded[1]:
        yield f"{at} has only one of its input and its weights quantized"
    if node.op == "Add" and len(activations(graph, node)) == 2 and not any(rounded):
        layers = [graph.producer(name, "Conv") for name in node.inputs]
        if any(layer and graph.producer(layer.inputs[0], DQ) and graph.sole_reader(layer.output) for layer in layers):
            yield f"{at} is a residual sum whose skip is not quantized, so it cannot fuse with its Conv"
