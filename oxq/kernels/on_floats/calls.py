"""Move a kernel's written nodes into a local function, which takes pictures with their channels last."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxq.fused.contract import RoundingKind
from oxq.graph import Builder, Graph, Kernel, Node, TensorType
from oxq.graph.builder import Operand
from oxq.graph.ways import BY_PIXEL, BY_STRIP
from oxq.kernels.functions import KernelCall, add_call, as_function
from oxq.kernels.kind import Written, kernel_of, nodes_of, operands_of
from oxq.kernels.on_floats.stages import CHANNELS_FIRST, CHANNELS_LAST, Stage

_ROUNDINGS = {BY_PIXEL: RoundingKind.BY_PIXEL, BY_STRIP: RoundingKind.BY_STRIP}


@dataclass(frozen=True)
class Layout:
    """Which of a kernel's tensors the graph has with their channels first, and the library with them last."""

    input: bool
    #: The result, and any gate or skip.
    others: bool


def kernel_of_stages(op: str, x: str, channels: int | None, stages: Mapping[str, Stage], **more: Any) -> Kernel:
    """Make the record of a kernel whose attributes are named after its stages."""
    attributes: dict[str, Sequence[Any]] = {"channels": [channels]}
    for name, stage in stages.items():
        attributes[name] = [each if isinstance(each, float) else int(each) for each in stage.settings]
        if stage.activation:
            attributes[f"{name}_activation"] = [float(value) for value in stage.activation]
    layers = {name: stage.layer.node.name for name, stage in stages.items() if stage.layer}
    nodes = [node for stage in stages.values() for node in stage.nodes]
    operands = [x, *(stage.operand for stage in stages.values() if stage.operand)]
    return kernel_of(op, nodes, operands, {"attributes": attributes, "layers": layers, **more})


def write_call(
    written: Written, kernel: Kernel, layout: Layout, constants: Sequence[Operand] = (), **more: Any
) -> KernelCall:
    """Replace the nodes by a call. It takes its operands, then `constants`, and then four for each layer."""
    graph = written.graph
    plan = written.plan
    nodes = nodes_of(plan, kernel)
    operands = operands_of(plan, kernel)
    output = nodes[-1].output
    layers = {stage: plan.placement.by_name[name] for stage, name in kernel.settings["layers"].items()}
    attrs = {**kernel.settings["attributes"], **more}
    for stage, layer in layers.items():
        attrs[stage] = [*attrs[stage], int(_ROUNDINGS.get(plan.placement.ways[layer], RoundingKind.UNROUNDED))]
    build = Builder(graph, *reversed(nodes))
    given = [*constants, *(each for layer in layers.values() for each in _constants_of(written, layer))]
    names = [*map(build.constant, given)]

    turned = [layout.input, *[layout.others] * (len(operands) - 1)]
    body, formal = _body(graph, operands, turned, output, turns_output=layout.others)
    function = as_function(body, kernel.op, [*formal, *names], sorted(attrs))
    inputs = [build.channels_last(name) if turn else name for name, turn in zip(operands, turned, strict=True)]
    axes = CHANNELS_LAST if layout.others else range(graph.rank(output) or 0)
    result = TensorType(np.dtype(np.float32), tuple(graph.size(output, axis) for axis in axes))
    return add_call(build, function, [*inputs, *names], attrs, result, output, channels_first=layout.others)


def _constants_of(written: Written, layer: Node) -> list[Operand]:
    """Give a layer's weights, scales, gains and bias. The function's body reads the same ones."""
    one = np.ones((), np.float32)
    zero = np.zeros((), np.float32)
    if not (names := written.weight_names.get(layer.output)):
        return [layer.inputs[1], one, one, layer.input(2) or zero]
    bias = names["bias"] if written.plan.weights[layer.output].bias.any() else zero
    return [names["codes"], names["scales"], names.get("gains", one), bias]


def _body(
    graph: Graph, operands: list[str], turned: list[bool], output: str, *, turns_output: bool
) -> tuple[Graph, list[str]]:
    """Give the nodes as they were written, and their inputs. Once the body is inlined, its Transposes cancel."""
    body = graph.blank()
    body.outputs = [output]
    for node in graph.between(operands, body.outputs):
        body.add(node)
    build = Builder(body)
    inputs = []
    for name, turn in zip(operands, turned, strict=True):
        inputs.append(body.fresh("x") if turn else name)
        if turn and not body.producer(name):
            build.op("Transpose", inputs[-1], perm=CHANNELS_FIRST, out=name)
    if turns_output:
        body.outputs = [body.fresh("y")]
        build.op("Transpose", output, perm=CHANNELS_LAST, out=body.outputs[0])
    return body, inputs
