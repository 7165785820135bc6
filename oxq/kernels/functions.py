"""Local functions, whose calls the library can take over. Without it, onnxruntime runs their bodies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oxq.fused import DOMAIN
from oxq.fused.names import function_name
from oxq.graph import Builder, Graph, TensorType
from oxq.graph.builder import Operand
from oxq.graph.protos import write_node, write_type

# Local functions came with this version.
_LEAST_IR = 8


@dataclass(frozen=True)
class KernelCall:
    #: The name of the calling node.
    node: str
    function: onnx.FunctionProto
    #: onnxruntime cannot infer it through a kernel of ours, and needs it to choose the layouts around the call.
    result: TensorType


def add_call(
    build: Builder,
    function: onnx.FunctionProto,
    operands: Sequence[Operand],
    attrs: Mapping[str, Any],
    result: TensorType,
    out: str,
    *,
    channels_first: bool,
) -> KernelCall:
    """Define `out` anew by a call. With `channels_first`, a Transpose after it brings the channels there."""
    graph = build.graph
    called = graph.fresh(f"{build.stem}/{function.name.lower()}") if channels_first else out
    build.op(f"{DOMAIN}:{function.name}", *operands, out=called, **attrs)
    graph.types[called] = result
    graph.opsets[DOMAIN] = 1
    node = graph.producer(called)
    assert node is not None
    if channels_first:
        build.channels_first(called, out=out)
    return KernelCall(node.name, function, result)


def as_function(body: Graph, op: str, operands: Sequence[str], attributes: Sequence[str] = ()) -> onnx.FunctionProto:
    """Make a function of a graph, with short names, and with the constants that are not among its `operands`.

    An empty operand serves only the kernel.
    """
    nodes = body.nodes
    formal = [f"x{index}" for index in range(len(operands))]
    inputs = {name: formal[operands.index(name)] for name in operands if name}
    read = dict.fromkeys(name for node in nodes for name in node.reads)
    constants = [name for name in read if name in body.constants and name not in inputs]
    inner = [*constants, *(node.output for node in nodes)]
    short = {"": "", **inputs, **{name: f"t{index}" for index, name in enumerate(inner)}}
    protos = [
        helper.make_node("Constant", [], [short[name]], value=numpy_helper.from_array(np.asarray(body.constants[name])))
        for name in constants
    ]
    for node in nodes:
        renamed = replace(node, name="", inputs=tuple(short[x] for x in node.inputs), outputs=(short[node.output],))
        protos.append(write_node(renamed))
    opsets = [helper.make_opsetid("", body.opset)]
    return helper.make_function(DOMAIN, op, formal, [short[body.outputs[0]]], protos, opsets, attributes)


def attach(model: onnx.ModelProto, calls: Sequence[KernelCall]) -> None:
    """Add each call's function to the written model, under a name of its own. Equal ones are stored once."""
    by_node = {call.node: call for call in calls}
    names: dict[bytes, str] = {}
    bodies = Counter[str]()
    outputs = {value.name for value in model.graph.output}
    for node in model.graph.node:
        if not (call := by_node.get(node.name)):
            continue
        key = call.function.SerializeToString()
        if key not in names:
            op = call.function.name
            names[key] = function_name(op, bodies[op])
            bodies[op] += 1
            model.functions.append(call.function)
            model.functions[-1].name = names[key]
        node.op_type = names[key]
        model.ir_version = max(model.ir_version, _LEAST_IR)
        if node.output[0] not in outputs:
            model.graph.value_info.append(helper.make_value_info(node.output[0], write_type(call.result)))
