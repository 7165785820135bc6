"""Move a block's written nodes into a local function, which takes pictures with their channels last."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from oxq.graph import Builder, Graph, Kernel, Node, TensorType
from oxq.kernels.functions import KernelCall, add_call, as_function
from oxq.kernels.kind import Written, nodes_of, operands_of
from oxq.plan import Plan

_CHANNELS_LAST = (0, 2, 3, 1)
_CHANNELS_FIRST = (0, 3, 1, 2)


def write_block(written: Written, kernel: Kernel) -> KernelCall:
    graph = written.graph
    plan = written.plan
    nodes = nodes_of(plan, kernel)
    operands = operands_of(plan, kernel)
    output = nodes[-1].output
    layers = {stage: plan.placement.by_name[name] for stage, name in kernel.settings["layers"].items()}
    attrs = _attributes(plan, kernel, operands, layers)
    build = Builder(graph, *reversed(nodes))
    weights = [name for layer in layers.values() for name in _weights(written, build, layer)]

    is_picture = graph.rank(operands[0]) == 4
    transposed = [is_picture] * len(operands)
    transposed[0] = is_picture and "channels_first" not in attrs
    function = _function(graph, operands, transposed, output, weights, sorted(attrs))
    inputs = [build.channels_last(name) if turn else name for name, turn in zip(operands, transposed, strict=True)]
    axes = _CHANNELS_LAST if is_picture else (0, 1)
    result = TensorType(np.dtype(np.float32), tuple(graph.size(output, axis) for axis in axes))
    return add_call(build, function, [*inputs, *weights], attrs, result, output, channels_first=is_picture)


def _attributes(plan: Plan, kernel: Kernel, operands: list[str], layers: dict[str, Node]) -> dict[str, Any]:
    graph = plan.graph
    x = operands[0]
    attrs: dict[str, Any] = {"channels": [graph.size(x, 1)], **kernel.settings["attributes"]}
    for stage, layer in layers.items():
        attrs[stage] = [*attrs[stage], int(plan.placement.ways[layer].multiplies_in_integers)]
    # A stem copies its input in any case, and can change its layout on the way.
    is_stem = x in graph.inputs and operands.count(x) == 1 and "expand" in layers
    if is_stem and max(graph.constants[layers["expand"].inputs[1]].shape[2:], default=1) > 1:
        attrs["channels_first"] = [1]
    return attrs


def _weights(written: Written, build: Builder, layer: Node) -> list[str]:
    """Name the four constants that the kernel takes. The function's body reads the same ones."""
    one = np.ones((), np.float32)
    zero = np.zeros((), np.float32)
    if not (names := written.weight_names.get(layer.output)):
        return [*map(build.constant, (layer.inputs[1], one, one, layer.input(2) or zero))]
    bias = names["bias"] if written.plan.weights[layer.output].bias.any() else zero
    return [*map(build.constant, (names["codes"], names["scales"], names.get("gains", one), bias))]


def _function(
    graph: Graph, operands: list[str], transposed: list[bool], output: str, weights: list[str], attributes: list[str]
) -> onnx.FunctionProto:
    """Make the function, whose body is the nodes as they were written. Once it is inlined, its Transposes cancel."""
    body = graph.blank()
    body.outputs = [output]
    for node in graph.between(operands, body.outputs):
        body.add(node)
    build = Builder(body)
    inputs = []
    for name, turn in zip(operands, transposed, strict=True):
        inputs.append(body.fresh("x") if turn else name)
        if turn:
            build.op("Transpose", inputs[-1], perm=list(_CHANNELS_FIRST), out=name)
    if graph.rank(operands[0]) == 4:
        body.outputs = [body.fresh("y")]
        build.op("Transpose", output, perm=list(_CHANNELS_LAST), out=body.outputs[0])
    return as_function(body, "Block", [*inputs, *weights], attributes)
