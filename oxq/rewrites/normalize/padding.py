"""Padding as an attribute of the op that needs it."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.layers import as_layer
from oxq.graph.operands import clamp_bounds, integers, scalar
from oxq.ops import GATES, REARRANGEMENTS, SELECTIONS, data_inputs

# Models write this, or less, for minus infinity.
_LOWEST = -1e9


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
    """Make a Pad before a Conv or a pool that op's own padding, where the two mean the same."""
    pad = graph.producer(node.input(0), "Pad") if node.op in _MEANS_THE_SAME else None
    if not pad or pad.input(3) or pad.inputs[1] not in graph.constants:
        return False
    amounts = graph.constants[pad.inputs[1]].reshape(2, -1)
    if amounts[:, :2].any() or (amounts < 0).any() or node.attrs.get("auto_pad", "").startswith("SAME"):
        return False
    pads = amounts[:, 2:].ravel() + np.array(node.attrs.get("pads", 0))
    if not _MEANS_THE_SAME[node.op](graph, pad, node, pads.reshape(2, -1)):
        return False
    attrs = {**node.attrs, "auto_pad": "NOTSET", "pads": pads.tolist()}
    if node.op == "AveragePool":
        attrs["count_include_pad"] = 1
    Builder(graph, node, pad).op(node.op, pad.inputs[0], *node.inputs[1:], out=node.output, **attrs)
    return True


def _fill(graph: Graph, pad: Node) -> float | None:
    """Give the number that a Pad fills with, if it is a constant."""
    if pad.attrs.get("mode", "constant") != "constant":
        return None
    return scalar(graph, pad.input(2)) if pad.input(2) else 0.0


def _adds_zeros(graph: Graph, pad: Node, conv: Node, pads: Array) -> bool:
    return _fill(graph, pad) == 0


def _adds_counted_zeros(graph: Graph, pad: Node, pool: Node, pads: Array) -> bool:
    skips_own_padding = any(pool.attrs.get("pads", ())) and not pool.attrs.get("count_include_pad")
    # With both ceil_mode and counted padding, the average would lose its integer kernel.
    is_plain = not skips_own_padding and not pool.attrs.get("ceil_mode")
    return _fill(graph, pad) == 0 and is_plain and _every_window_has_a_pixel(pool, pads)


def _never_wins(graph: Graph, pad: Node, pool: Node, pads: Array) -> bool:
    """Whether no window's maximum can come from the padding alone."""
    if len(pool.outputs) > 1 or not _every_window_has_a_pixel(pool, pads):
        return False
    mode = pad.attrs.get("mode")
    if mode == "reflect":  # A window must also hold the pixels that its padding mirrors.
        return not pool.attrs.get("ceil_mode") and bool((2 * pads < pool.attrs["kernel_shape"]).all())
    fill = _fill(graph, pad)
    return mode == "edge" or (fill is not None and fill <= _least_value(graph, pad.inputs[0]))


def _every_window_has_a_pixel(pool: Node, pads: Array) -> bool:
    overhang = np.array(pool.attrs.get("strides", 1)) - 1 if pool.attrs.get("ceil_mode") else 0
    reach = np.maximum(pads[0], pads[1] + overhang)
    return max(pool.attrs.get("dilations", [1])) == 1 and bool((reach < pool.attrs["kernel_shape"]).all())


def _least_value(graph: Graph, tensor: str) -> float:
    """Give a number that no element of the tensor is below, or one that stands for minus infinity."""
    least = np.inf
    pending = [tensor]
    seen = {tensor}
    while pending:
        source = graph.producer(pending.pop())
        if source and source.op in (*REARRANGEMENTS, *SELECTIONS, "Concat"):
            sources = set(data_inputs(source)) - seen
            seen |= sources
            pending += sources
        elif source and (bounds := clamp_bounds(graph, source)):
            least = min(least, bounds[0])
        else:
            least = min(least, 0 if source and source.op in GATES else -np.inf)
    return max(least, _LOWEST)


#: By op: whether a Pad before it is the same as its own padding, which would then have these amounts.
_MEANS_THE_SAME = {"Conv": _adds_zeros, "AveragePool": _adds_counted_zeros, "MaxPool": _never_wins}


def minus_infinity_as_edges(graph: Graph, node: Node) -> bool:
    """Repeat the edges before a MaxPool whose padding is computed. No grid holds minus infinity."""
    pool = graph.sole_reader(node.output, "MaxPool") if node.op == "Pad" else None
    if not pool or node.inputs[1] in graph.constants or len(pool.outputs) > 1:
        return False
    fill = _fill(graph, node)
    if fill is None or not fill <= _LOWEST or max(pool.attrs.get("dilations", [1])) > 1:
        return False
    Builder(graph, node).op("Pad", *node.inputs[:2], "", *node.inputs[3:], mode="edge", out=node.output)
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
