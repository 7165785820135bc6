"""Padding as an attribute of the op that needs it."""

from __future__ import annotations

import numpy as np

from oxq.graph import Builder, Graph, Node
from oxq.graph.layers import as_layer
from oxq.graph.operands import clamp_bounds, integers, scalar


def explicit_pads(graph: Graph, node: Node) -> bool:
    """A Conv's `auto_pad` as numbers, where they are the same for every input."""
    layer = as_layer(graph, node)
    if not layer or node.attrs.get("auto_pad", "NOTSET") == "NOTSET":
        return False
    sizes = [graph.size(layer.x, axis + 2) or (stride == 1) for axis, stride in enumerate(layer.strides)]
    if layer.pads is None and not all(sizes):
        return False
    graph.update(node, attrs={**node.attrs, "auto_pad": "NOTSET", "pads": layer.pads_at(tuple(map(int, sizes)))})
    return True


def fold_pad(graph: Graph, node: Node) -> bool:
    """Zeros around the input of a Conv, or of a MaxPool whose input is never negative."""
    pad = graph.producer(node.input(0), "Pad") if node.op in ("Conv", "MaxPool") else None
    if (
        not pad
        or pad.attrs.get("mode", "constant") != "constant"
        or pad.input(3)
        or pad.inputs[1] not in graph.constants
    ):
        return False
    amounts = graph.constants[pad.inputs[1]].reshape(2, -1)
    if (pad.input(2) and scalar(graph, pad.input(2)) != 0) or amounts[:, :2].any() or (amounts < 0).any():
        return False
    if node.attrs.get("auto_pad", "").startswith("SAME"):
        return False
    pads = amounts[:, 2:].ravel() + np.array(node.attrs.get("pads", 0))
    if node.op == "MaxPool":
        source = graph.producer(pad.inputs[0])
        bounds = source and clamp_bounds(graph, source)
        plain = (
            not node.attrs.get("ceil_mode") and len(node.outputs) == 1 and max(node.attrs.get("dilations", [1])) == 1
        )
        if not (bounds and bounds[0] >= 0 and plain and (pads.reshape(2, -1) < node.attrs["kernel_shape"]).all()):
            return False
    attrs = {**node.attrs, "auto_pad": "NOTSET", "pads": pads.tolist()}
    Builder(graph, node, pad).op(node.op, pad.inputs[0], *node.inputs[1:], out=node.output, **attrs)
    return True


def pads_for_every_axis(graph: Graph, node: Node) -> bool:
    """onnxruntime overlooks a Pad's `axes` when it moves integer Convs to channels-last."""
    if node.op != "Pad" or not node.input(3) or not (rank := graph.rank(node.inputs[0])):
        return False
    if not (axes := integers(graph, node, "axes", 3)):
        return False
    # Each axis takes its two amounts from the given ones, or from a zero after them.
    places = np.full((2, rank), 2 * len(axes))
    places[:, axes] = np.arange(2 * len(axes)).reshape(2, -1)
    build = Builder(graph, node)
    if (given := graph.constants.get(node.inputs[1])) is None:
        pads = build.op("Gather", build.op("Concat", node.inputs[1], [0], axis=0), places.ravel())
    else:
        pads = build.constant(np.append(given, 0)[places.ravel()])
    build.op("Pad", node.inputs[0], pads, *filter(None, [node.inputs[2]]), out=node.output, **node.attrs)
    return True
