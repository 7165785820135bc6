"""Write a node that computes in float, on float weights."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from oxq.emit.pins import write_exit
from oxq.emit.plain import write_comparison
from oxq.emit.writer import Writer
from oxq.graph import Node
from oxq.graph.large_constants import weight_inputs
from oxq.ops.qdq import Q

_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")


def write(writer: Writer, node: Node) -> None:
    if node.op in _COMPARISONS and writer.plan.target.form.whole_graph:
        write_comparison(writer, node)
    elif node.op == Q:
        write_exit(writer, node)
    else:
        writer.copy(node)


def write_on_half_weights(writer: Writer, node: Node) -> None:
    """Write a node on float16 weights, which are widened at load."""
    graph = writer.plan.graph
    widened = {
        name: writer.builder(node).op("Cast", graph.constants[name].astype(np.float16), to=TensorProto.FLOAT)
        for name in weight_inputs(graph, node)
    }
    writer.copy(replace(node, inputs=tuple(widened.get(name, name) for name in node.inputs)))
