"""Move the blocks of a written graph into local functions, which take pictures with their channels last."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from oxq.emit.functions import FusedCall, as_function
from oxq.emit.writer import Writer
from oxq.fused import DOMAIN
from oxq.graph import Builder, Graph, Node, TensorType, rewrite
from oxq.graph.layers import Layer
from oxq.patterns.fused_blocks import FusedBlock, find_fused_blocks
from oxq.plan import Plan
from oxq.rewrites.normalize.transposes import merge_transposes, sink_transpose


def fuse_blocks(writer: Writer, *, fused_ops: bool) -> list[FusedCall]:
    """Replace each block by a call. A model that computes in float has no other fused ops, so it gets blocks too."""
    plan = writer.plan
    nodes = {node for node in plan.graph.nodes if node.spec.fused}
    if fused_ops and not nodes and not plan.placement.integer_layers:
        nodes = {node for node in plan.graph.nodes if _is_plain_float(plan, node)}
    calls = [_call(writer, block) for block in find_fused_blocks(plan.graph, nodes)]
    if calls:
        rewrite(writer.graph, [_cancel_transposes])
    return calls


def _is_plain_float(plan: Plan, node: Node) -> bool:
    """Whether the node computes in float, on constants that are float32 or signed 8-bit weights."""
    if weights := plan.weights.get(node.output):
        return weights.zero_points is None
    return node in plan.placement.reasons and node not in plan.placement.stored and node.spec.weight_bits != 16


def _call(writer: Writer, block: FusedBlock) -> FusedCall:
    graph, attrs = writer.graph, _attributes(writer.plan.graph, block)
    build, is_picture = Builder(graph, *reversed(block.nodes)), graph.rank(block.x) == 4
    weights = [name for layer in block.layers for name in _weights(writer, build, layer)]
    turns = [is_picture and "channels_first" not in attrs, *[is_picture] * len(block.operands[1:])]
    function = _function(graph, block, turns, weights, sorted(attrs))
    operands = [build.channels_last(name) if turn else name for name, turn in zip(block.operands, turns, strict=True)]
    called = graph.fresh(f"{build.stem}/block") if is_picture else block.output
    sizes = [graph.size(block.output, axis) for axis in ((0, 2, 3, 1) if is_picture else (0, 1))]
    build.op(f"{DOMAIN}:Block", *operands, *weights, out=called, **attrs)
    graph.types[called], graph.opsets[DOMAIN] = TensorType(np.dtype(np.float32), tuple(sizes)), 1
    node = graph.producer(called)
    assert node is not None
    if is_picture:
        build.channels_first(called, out=block.output)
    return FusedCall(node.name, function, graph.types[called])


def _attributes(graph: Graph, block: FusedBlock) -> dict[str, Any]:
    attrs: dict[str, Any] = {"channels": [graph.size(block.x, 1)]}
    # A stem copies its input in any case, and can change its layout on the way.
    is_stem = block.x in graph.inputs and block.operands.count(block.x) == 1 and "expand" in block.stages
    if is_stem and max(block.layers[0].kernel, default=1) > 1:
        attrs["channels_first"] = [1]
    for name, stage in block.stages.items():
        attrs[name] = [*stage.settings, *([int(stage.layer.node.spec.by_pixel)] if stage.layer else [])]
        if stage.activation:
            attrs[f"{name}_activation"] = [float(value) for value in stage.activation]
    return attrs


def _weights(writer: Writer, build: Builder, layer: Layer) -> list[str]:
    """Name the four constants that the kernel takes. The function's body reads the same ones."""
    node, one, zero = layer.node, np.ones((), np.float32), np.zeros((), np.float32)
    if not (names := writer.slots.get(node.output)):
        return [*map(build.constant, (node.inputs[1], one, one, node.input(2) or zero))]
    bias = names["bias"] if writer.plan.weights[node.output].bias.any() else zero
    return [*map(build.constant, (names["codes"], names["scales"], names.get("gains", one), bias))]


def _function(
    graph: Graph, block: FusedBlock, turns: list[bool], weights: list[str], attributes: list[str]
) -> onnx.FunctionProto:
    """The body is the nodes as they were written. Once it is inlined, its Transposes cancel."""
    body, operands = graph.blank(), block.operands
    body.outputs = [block.output]
    for node in graph.between(operands, body.outputs):
        body.add(node)
    build, sources = Builder(body), []
    for name, turn in zip(operands, turns, strict=True):
        sources.append(body.fresh("x") if turn else name)
        if turn:
            build.op("Transpose", sources[-1], perm=[0, 3, 1, 2], out=name)
    if graph.rank(block.x) == 4:
        body.outputs = [body.fresh("y")]
        build.op("Transpose", block.output, perm=[0, 2, 3, 1], out=body.outputs[0])
    return as_function(body, "Block", [*sources, *weights], attributes)


def _cancel_transposes(graph: Graph, node: Node) -> bool:
    """onnxruntime's float Resize is slow with its channels last, so that one keeps its layout."""
    if not graph.is_float(node.output) or node.op == "Resize":
        return False
    return merge_transposes(graph, node) or sink_transpose(graph, node)
