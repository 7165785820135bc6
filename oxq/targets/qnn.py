"""Qualcomm's NPUs, through onnxruntime's QNN provider."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from threading import Lock
from typing import Any

import numpy as np
import onnx

from oxq.graph import Feed, Graph, Grid, Node
from oxq.graph.ways import FLOAT, STATIC
from oxq.models.runnable import Executable, Runnable
from oxq.ops import CLAMPS, WEIGHT_OPS, data_inputs
from oxq.ops.qdq import DQ, Q, grid_of, parameters
from oxq.targets.protocol import Form, KernelCensus, Target
from oxq.targets.simulated import Simulated, per_channel_faults

# The simulator crashes if two calls overlap, even in different sessions.
_ONE_AT_A_TIME = Lock()


class Qnn(Simulated):
    name = "QNN"

    @property
    def runs_here(self) -> bool:
        return find_spec("onnxruntime_qnn") is not None

    @property
    def basis(self) -> str:
        if self.runs_here:
            return "run on QNN's HTP backend, which on x86 is Qualcomm's simulator of the NPU"
        return f'{super().basis}. To have it run, in a clone of oxq: pip install ".[qnn]"'

    def load(self, model: onnx.ModelProto, what: str, threads: int = 1) -> Executable:
        return OnNpu(model, what) if self.runs_here else super().load(model, what)

    def census(self, model: onnx.ModelProto, what: str) -> KernelCensus:
        by_rule = super().census(model, what)
        if not self.runs_here:
            return by_rule
        left = OnNpu(model, what).session.nodes_on_cpu()
        ops = [(name, op) for name, op in left if op not in (Q, DQ)]
        total = sum(node.op_type not in (Q, DQ) for node in model.graph.node)
        kernels = replace(by_rule.kernels, on_npu=total - len(ops), off_npu=[name for name, _ in ops])
        return KernelCensus(kernels, [*(f"QNN leaves {op} {name!r} to the CPU." for name, op in ops), *by_rule.faults])

    def broken_rules(self, graph: Graph) -> Iterator[str]:
        for node in graph.nodes:
            yield from _faults(graph, node)
            if not self.runs_here and (fault := _known_fault(graph, node)):
                yield f"{node.op} {node.name!r} {fault} on Qualcomm's simulator"
        for name in graph.inputs:
            shape = graph.shape(name)
            if shape is None or not all(isinstance(dim, int) for dim in shape):
                yield f"input {name!r} has a free size"


class OnNpu(Runnable):
    def __init__(self, model: onnx.ModelProto, what: str) -> None:
        super().__init__(model, f"{what} with QNN", qnn=True)

    def run(self, feed: Feed) -> dict[str, Any]:
        with _ONE_AT_A_TIME:
            return super().run(feed)


# It misreads the int8 weights of a float layer.
QNN = Target(Qnn(), Form(whole_graph=True), ways=(STATIC, FLOAT))


_FIXED_GRIDS = {"Sigmoid": Grid(2**-16, 0, 16), "Tanh": Grid(2**-15, 2**15, 16)}


def _known_fault(graph: Graph, node: Node) -> str:
    """What a run would have shown."""
    source = graph.producer(node.input(0), DQ)
    is_wide = bool(source and (grid := grid_of(graph, source)) and grid.bits == 16)
    if node.op in ("LSTM", "GRU") or (node.op == "LRN" and is_wide):
        return "fails to compile"
    if node.op == "Log" and is_wide:
        return "is wrong in 16 bits"
    if node.op == "Erf" or (node.op == "MaxPool" and max(node.attrs.get("dilations", [1])) > 1):
        return "falls back to the CPU"
    return ""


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
        yield f"{at} has a float operand, so the NPU cannot run it in integers"
        return
    result = node.output
    while clamp := graph.sole_reader(result, *CLAMPS):
        result = clamp.output
    readers = graph.value_readers(result)
    if result in graph.outputs or not all(reader.op == Q for reader in readers):
        yield f"{at} has a float result, so the NPU cannot run it in integers"
    elif (
        (grid := grid_of(graph, graph.sole_reader(node.output)))
        and grid.bits == 16
        and grid != _FIXED_GRIDS.get(node.op, grid)
    ):
        yield f"{at} does not have the 16-bit output grid that is required of it"
