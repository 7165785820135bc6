"""A quantized model without the rounding of its activations."""

from __future__ import annotations

import onnx

from oxq.graph import Builder, Graph
from oxq.graph.protos import write_model
from oxq.graph.shapes import typed_graph
from oxq.models.runnable import Runnable
from oxq.ops.qdq import DQ, Q, grid_of


def without_rounding(source: Graph) -> Graph:
    """Return a copy of the graph in which each Q and DQ pair on an activation only clips to its range."""
    graph = source.copy()
    for node in graph.nodes:
        if node.op != DQ:
            continue
        quantizer = graph.producer(node.input(0), Q)
        grid = grid_of(graph, node)
        if not quantizer or not grid or grid != grid_of(graph, quantizer):
            continue
        values = quantizer.inputs[0]
        if values not in graph.constants:
            build = Builder(graph, node)
            low, high = grid.range
            build.op("Min", build.op("Max", values, low), high, out=node.output)
    return graph


def unrounded(model: onnx.ModelProto) -> Runnable:
    """Load a quantized model without the rounding of its activations.

    It is the reference for the check of a fusion where the original is quantized too. Run node by node, the original
    itself rounds exactly as its repaired form does, so beside it any fused run would seem far worse.
    """
    plain = write_model(without_rounding(typed_graph(model)))
    plain.functions.extend(model.functions)
    plain.metadata_props.extend(model.metadata_props)
    plain.ir_version = max(plain.ir_version, model.ir_version)
    return Runnable(plain, "the model without its rounding", arithmetic="literal")
