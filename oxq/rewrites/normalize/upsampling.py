"""One plain Resize, also for Keras's nearest UpSampling: an Unsqueeze, a Tile and a Reshape for each axis."""

from __future__ import annotations

import numpy as np

from oxq.graph import Builder, Graph, Node
from oxq.graph.operands import integers, permutation

_REPEATING = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}


def repeat_as_resize(graph: Graph, node: Node) -> bool:
    if node.op != "Reshape" or graph.rank(node.output) != 4 or not graph.is_float(node.output):
        return False
    turn = graph.producer(node.inputs[0], "Transpose")
    tile = graph.producer((turn or node).inputs[0], "Tile")
    widen = tile and graph.producer(tile.inputs[0], "Unsqueeze")
    perm = permutation(graph, turn) if turn else list(range(5))
    if not tile or not widen or not perm or graph.rank(x := widen.inputs[0]) != 4:
        return False
    if len(axes := integers(graph, widen, "axes", 1) or []) != 1:
        return False
    added = axes[0] % 5
    repeats = integers(graph, tile, "repeats", 1)
    if not repeats or np.prod(repeats) != repeats[added] or (place := perm.index(added)) < 2:
        return False
    # The Reshape must merge the repeats into the axis before them, and do nothing else.
    order = [axis - (axis > added) for axis in perm if axis != added]
    scales = np.where(np.arange(4) == order[place - 1], repeats[added], 1)
    sizes = [(graph.size(x, axis) or np.nan) * scales[axis] for axis in order[1:]]
    if order[0] or sizes != [graph.size(node.output, axis) for axis in (1, 2, 3)]:
        return False
    build = Builder(graph, node, tile, widen)
    resized = build.op("Resize", x, "", scales.astype(np.float32), **_REPEATING)
    build.op("Transpose", resized, perm=order, out=node.output)
    return True


def merge_repeats(graph: Graph, node: Node) -> bool:
    before = graph.producer(node.input(0), "Resize") if node.op == "Resize" else None
    if not before or not graph.sole_reader(before.output) or not node.attrs == before.attrs == _REPEATING:
        return False
    first, second = (graph.constants.get(step.input(2), np.zeros(0)) for step in (before, node))
    if not first.size or not second.size or ((first != 1) & (second != 1)).any():
        return False
    Builder(graph, node, before).op("Resize", before.inputs[0], "", first * second, out=node.output, **_REPEATING)
    return True


def scales_for_every_axis(graph: Graph, node: Node) -> bool:
    """As for a Pad's `axes`."""
    if (
        node.op != "Resize"
        or "axes" not in node.attrs
        or node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        return False
    x = node.inputs[0]
    index = 3 if node.input(3) else 2
    given = graph.constants.get(node.inputs[index])
    rank = graph.rank(x)
    if given is None or not rank or node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return False
    build = Builder(graph, node)
    axes = [axis % rank for axis in node.attrs["axes"]]
    values = np.ones(rank, given.dtype)
    values[axes] = given
    setting = build.constant(values)
    if index == 3:
        setting = build.op("Where", np.isin(np.arange(rank), axes), setting, build.op("Shape", x))
    attrs = {key: value for key, value in node.attrs.items() if key not in ("axes", "keep_aspect_ratio_policy")}
    build.op("Resize", x, *[""] * (index - 1), setting, out=node.output, **attrs)
    return True
