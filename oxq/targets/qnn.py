"""Qualcomm's NPUs, through onnxruntime's QNN provider."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from oxq.graph import Graph, Grid, Node
from oxq.ops import CLAMPS, WEIGHT_OPS, data_inputs
from oxq.ops.qdq import DQ, Q, grid_of, parameters
from oxq.targets.protocol import Target
from oxq.targets.simulated import Simulated, per_channel_faults


class Qnn(Simulated):
    name = "QNN"

    def broken_rules(self, graph: Graph) -> Iterator[str]:
        for node in graph.nodes:
            yield from _faults(graph, node)
        for name in graph.inputs:
            shape = graph.shape(name)
            if shape is None or not all(isinstance(dim, int) for dim in shape):
                yield f"input {name!r} has a free size"


QNN = Target(Qnn(), whole_graph=True)


_FIXED_GRIDS = {"Sigmoid": Grid(2**-16, 0, 16), "Tanh": Grid(2**-15, 2**15, 16)}


def _faults(graph: Graph, node: Node) -> Iterator[str]:
    at = f"{node.op} {node.name!r}"
    if node.op in ("If", "Loop", "Scan"):
        yield f"{at} is control flow"
    elif node.op in (Q, DQ):
        found = parameters(graph, node)
        if not found or found[1].dtype.name not in ("uint8", "uint16", "int8", "int32"):
            yield f"{at} does not have constant parameters of uint8, uint16, int8 or int32"
        elif found[1].dtype == np.int8 and found[1].any() and node.inputs[0] in graph.constants:
            yield f"{at} gives int8 weights a zero point"
        elif found[0].size > 1:
            yield from per_channel_faults(graph, node, at)
    elif graph.is_float(node.output):
        yield from _unit_faults(graph, node, at)


def _unit_faults(graph: Graph, node: Node, at: str) -> Iterator[str]:
    """Each op lies between DQs and a Q. A Relu or Clip counts as part of the op before it."""
    operands = [name for name in (node.inputs if node.op in WEIGHT_OPS else data_inputs(node)) if graph.is_float(name)]
    if node.op not in CLAMPS and not all(graph.producer(name, DQ) for name in operands):
        yield f"{at} has a float operand, so it would fall back to the CPU"
        return
    result = node.output
    while clamp := graph.sole_reader(result, *CLAMPS):
        result = clamp.output
    readers = graph.value_readers(result)
    if result in graph.outputs or not all(reader.op == Q for reader in readers):
        yield f"{at} has a float result, so it would fall back to the CPU"
    elif (
        (grid := grid_of(graph, graph.sole_reader(node.output)))
        and grid.bits == 16
        and grid != _FIXED_GRIDS.get(node.op, grid)
    ):
        yield f"{at} does not have the 16-bit output grid that is required of it"
