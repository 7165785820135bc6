"""Ops that pool, move or pick values. All but the averages run on codes, with their input's scale."""

from __future__ import annotations

import math
from functools import partial

from oxq.graph import Graph, Need, Node
from oxq.graph.claims import Claim, pattern
from oxq.graph.operands import blends, integers, needs_channels_first, scalar
from oxq.ops.record import IntegerForm, Op, Trait, always

_MOST_PIXELS = 1 << 23


@pattern("global-pool")
def global_pool(graph: Graph, node: Node) -> Claim | str:
    sizes = (graph.shape(node.inputs[0]) or ())[2:]
    if math.prod(size for size in sizes if isinstance(size, int)) >= _MOST_PIXELS:
        return "its sum could overflow 32 bits"
    return Claim((node,), Need.EAGER)


@pattern("average-pool")
def average_pool(graph: Graph, node: Node) -> Claim | str:
    if "dilations" in node.attrs:
        return "onnxruntime's integer AveragePool takes no dilations"
    if node.attrs.get("ceil_mode") and node.attrs.get("count_include_pad"):
        return "onnxruntime's integer AveragePool is wrong with both ceil_mode and count_include_pad"
    return Claim((node,), Need.BETWEEN)


@pattern("layout")
def layout(graph: Graph, node: Node) -> Claim | str | None:
    if node.inputs[0] in graph.constants:
        return None
    if node.op == "MaxPool" and len(node.outputs) > 1:
        return "it also gives indices, which rounding would change"
    if node.op == "GlobalMaxPool" and graph.rank(node.output) is None:
        return "the rank of its input is unknown"
    return Claim((node,), Need.FOLLOWS)


@pattern("pad")
def pad(graph: Graph, node: Node) -> Claim | str:
    if node.input(2) and scalar(graph, node.input(2)) != 0:
        return "it pads with something other than zero"
    return Claim((node,), Need.FOLLOWS)


@pattern("resize")
def resize(graph: Graph, node: Node) -> Claim | str:
    if needs_channels_first(node):
        return "onnxruntime has no 8-bit Resize that is cubic, is antialiased or names its axes"
    if node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return "it can fill with a value that is not on the grid"
    return Claim((node,), Need.BETWEEN if blends(node) else Need.FOLLOWS)


def _is_channel_axis(graph: Graph, node: Node, axis: int) -> bool:
    return axis == 1


def _cuts_other_axes(graph: Graph, node: Node, axis: int) -> bool:
    cut = integers(graph, node, "axes", 3) if node.op == "Slice" else [node.attrs.get("axis", 0)]
    rank = graph.rank(node.inputs[0]) or 1
    return bool(cut) and all(other % rank != axis for other in cut or ())


_moving = partial(Op, pattern=layout, form=IntegerForm.CODES)
_AVERAGE = Trait.POOLS | Trait.AVERAGES | Trait.PER_CHANNEL | Trait.FUSES | Trait.FUSES_UNASKED
_MAXIMUM = Trait.SELECTS | Trait.PICKS

RECORDS = (
    Op("GlobalAveragePool", _AVERAGE, pattern=global_pool, passes_gains=_is_channel_axis),
    Op("AveragePool", _AVERAGE, pattern=average_pool, passes_gains=_is_channel_axis),
    *(
        _moving(name, Trait.RESHAPES | Trait.REARRANGES)
        for name in ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
    ),
    *(_moving(name, Trait.REARRANGES) for name in ("Transpose", "DepthToSpace", "SpaceToDepth", "Expand", "Tile")),
    _moving("Slice", Trait.SELECTS, passes_gains=_cuts_other_axes),
    _moving("Split", Trait.SELECTS, passes_gains=always),
    _moving("Gather", Trait.SELECTS, passes_gains=_cuts_other_axes),
    _moving("MaxPool", _MAXIMUM | Trait.POOLS | Trait.PER_CHANNEL, passes_gains=_is_channel_axis),
    _moving("GlobalMaxPool", _MAXIMUM | Trait.POOLS, passes_gains=_is_channel_axis),
    _moving("ReduceMax", _MAXIMUM),
    _moving("ReduceMin", Trait.SELECTS),
    _moving("Pad", pattern=pad, passes_gains=always),
    Op("Resize", pattern=resize, form=IntegerForm.RESIZE, passes_gains=always),
)
