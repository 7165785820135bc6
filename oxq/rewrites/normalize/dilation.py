"""TensorFlow's SpaceToBatch, Conv, BatchToSpace as the dilated Conv that it stands for."""

from __future__ import annotations

import numpy as np

from oxq.graph import Builder, Graph, Node
from oxq.graph.layers import as_layer
from oxq.graph.operands import integers, per_channel, permutation
from oxq.ops import BINARY, UNARY, activations
from oxq.rewrites.normalize.transposes import SWAP_BATCH


def space_to_batch_as_dilation(graph: Graph, node: Node) -> bool:
    """The Pad before and the Slice after stay, so this holds for any image size. Other rules fold them if they can."""
    if (
        node.op != "DepthToSpace"
        or node.attrs.get("mode", "DCR") != "DCR"
        or not (y := _unswapped(graph, node.inputs[0]))
    ):
        return False
    tensor = y
    while (step := graph.producer(tensor, *UNARY, *BINARY)) and (sources := activations(graph, step)):
        tensor = sources[0]
    layer = as_layer(graph, graph.producer(tensor, "Conv"))
    spread = graph.producer(_unswapped(graph, layer.x), "SpaceToDepth") if layer else None
    if not layer or not spread or spread.attrs["blocksize"] != node.attrs["blocksize"]:
        return False
    steps = graph.between({tensor}, [y])
    if (
        layer.is_padded
        or max(layer.strides) > 1
        or not all(_is_per_channel(graph, s, layer.out_channels) for s in steps)
    ):
        return False

    build = Builder(graph, layer.node, spread, node)
    x = build.op("Transpose", spread.inputs[0], perm=SWAP_BATCH)
    dilations = [size * node.attrs["blocksize"] for size in layer.dilations]
    renamed = {tensor: layer.rebuild(build, layer.weights, layer.bias, x, "", dilations=dilations)}
    for step in steps:
        operands = [renamed.get(name, name) for name in step.inputs]
        renamed[step.output] = Builder(graph, step).op(step.op, *operands, **step.attrs)
    build.op("Transpose", renamed[y], perm=SWAP_BATCH, out=node.output)
    return True


def _unswapped(graph: Graph, tensor: str) -> str:
    swap = graph.producer(tensor, "Transpose")
    return swap.inputs[0] if swap and permutation(graph, swap) == SWAP_BATCH else ""


def _is_per_channel(graph: Graph, node: Node, channels: int) -> bool:
    constants = [graph.constants[name] for name in node.inputs if name in graph.constants]
    return node.op in (*UNARY, *BINARY) and all(per_channel(c, 4, 1, channels) is not None for c in constants)


def fold_crop(graph: Graph, node: Node) -> bool:
    """Outputs that a Conv computes from its padding, only for a Slice to drop them."""
    layer = as_layer(graph, graph.producer(node.input(0), "Conv")) if node.op == "Slice" else None
    if not layer or not graph.sole_reader(node.inputs[0]) or layer.pads is None or max(layer.strides) > 1:
        return False
    starts, ends, axes, strides = (integers(graph, node, "", index) for index in range(1, 5))
    if not starts or not ends or not axes or strides is None or set(strides) - {1} or min(axes) < 2:
        return False
    pads = np.array(layer.pads).reshape(2, -1)
    for axis, start, end in zip(axes, starts, ends, strict=True):
        if not (size := graph.size(node.inputs[0], axis)):
            return False
        first, last, _ = slice(start, end).indices(size)
        pads[:, axis - 2] -= first, size - last
    if (pads < 0).any() or 0 in (graph.shape(node.output) or ()):
        return False
    build = Builder(graph, layer.node, node)
    layer.rebuild(build, layer.weights, layer.bias, out=node.output, auto_pad="NOTSET", pads=pads.ravel().tolist())
    return True
