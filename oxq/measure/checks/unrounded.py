"""A quantized model without the rounding of its activations."""

from __future__ import annotations

import onnx

from oxq.graph import Builder, Graph
from oxq.graph.protos import write_model
from oxq.graph.shapes import typed_graph
from oxq.models.runnable import Runnable
from oxq.ops.qdq import DQ, Q, grid_of


def without_rounding(source: Graph) -> Graph:
    """Each pair of a Q and a DQ only clips."""
    graph = source.copy()
    for node in graph.nodes:
        before, grid = graph.producer(node.input(0), Q), grid_of(graph, node)
        if node.op == DQ and before and grid and grid == grid_of(graph, before):
            build, (low, high) = Builder(graph, node), grid.range
            if before.inputs[0] not in graph.constants:
                build.op("Min", build.op("Max", before.inputs[0], low), high, out=node.output)
    return graph


def unrounded(model: onnx.ModelProto) -> Runnable:
    """What to measure a fusion against, where the original is quantized too.

    Run node by node, that rounds exactly as its repaired form does, and any fused run would seem far worse.
    """
    plain = write_model(without_rounding(typed_graph(model)))
    plain.functions.extend(model.functions)
    plain.metadata_props.extend(model.metadata_props)
    plain.ir_version = max(plain.ir_version, model.ir_version)
    return Runnable(plain, "the model without its rounding", arithmetic="literal")
