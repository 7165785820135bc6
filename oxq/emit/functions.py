"""Local functions, whose calls the library can take over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oxq.fused import DOMAIN
from oxq.graph import Graph, TensorType
from oxq.graph.protos import write_node, write_type

# Functions of one name are told apart by an overload, which came with this version.
_LEAST_IR = 10


@dataclass(frozen=True)
class FusedCall:
    #: The name of the calling node.
    node: str
    function: onnx.FunctionProto
    #: onnxruntime cannot infer it through a kernel of ours, and needs it to choose the layouts around the call.
    result: TensorType


def as_function(body: Graph, op: str, operands: Sequence[str], attributes: Sequence[str] = ()) -> onnx.FunctionProto:
    """Give it short names, and the constants that are not among its `operands`. Empty ones serve only the kernel."""
    nodes = body.nodes
    inputs = {name: f"x{index}" for index, name in reversed(list(enumerate(operands))) if name}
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
    formal, opsets = [f"x{index}" for index in range(len(operands))], [helper.make_opsetid("", body.opset)]
    return helper.make_function(DOMAIN, op, formal, [short[body.outputs[0]]], protos, opsets, attributes)


def attach(model: onnx.ModelProto, calls: Sequence[FusedCall]) -> None:
    """Add each call's function to the written model. Equal ones are stored once."""
    by_node, overloads = {call.node: call for call in calls}, dict[bytes, str]()
    outputs = {value.name for value in model.graph.output}
    for node in model.graph.node:
        if not (call := by_node.get(node.name)):
            continue
        if (key := call.function.SerializeToString()) not in overloads:
            model.functions.append(call.function)
            model.functions[-1].overload = overloads[key] = str(len(overloads))
        node.overload, model.ir_version = overloads[key], max(model.ir_version, _LEAST_IR)
        if node.output[0] not in outputs:
            model.graph.value_info.append(helper.make_value_info(node.output[0], write_type(call.result)))
