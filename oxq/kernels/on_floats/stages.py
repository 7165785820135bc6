"""The stages of the kernels on floats. Each function takes a node and the tensor that it reads, and may decline."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from oxq.fused.contract import (
    LONGEST_INTEGER_ROW,
    LONGEST_ROW,
    MOST_CHANNELS,
    MOST_PAD,
    MOST_STEP,
    MOST_TAPS,
    PaddingKind,
    ResizeKind,
)
from oxq.graph import Graph, Node, Way
from oxq.graph.layers import Layer, as_layer
from oxq.graph.operands import scalar
from oxq.graph.ways import BY_PIXEL, BY_STRIP, SMOOTHED_WEIGHT_ONLY, WEIGHT_ONLY

CHANNELS_LAST = [0, 2, 3, 1]
CHANNELS_FIRST = [0, 3, 1, 2]
_PADDINGS = {"SAME_UPPER": PaddingKind.SAME_UPPER, "SAME_LOWER": PaddingKind.SAME_LOWER}
#: By how a Resize places its pixels.
_LINEAR_KINDS = {
    "half_pixel": ResizeKind.HALF_PIXEL,
    "pytorch_half_pixel": ResizeKind.HALF_PIXEL,
    "asymmetric": ResizeKind.ASYMMETRIC,
    "align_corners": ResizeKind.ALIGN_CORNERS,
}
# With a whole factor, a nearest Resize repeats each pixel under any of these settings.
_REPEATING = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("half_pixel", "round_prefer_ceil")}


@dataclass(frozen=True)
class Stage:
    nodes: tuple[Node, ...]
    #: The numbers of its attribute, and those of its activation's.
    settings: tuple[float, ...] = (1,)
    activation: tuple[float, ...] = ()
    layer: Layer | None = None
    #: A gate or a skip, which comes from outside the block.
    operand: str = ""

    @property
    def output(self) -> str:
        return self.nodes[-1].output

    def between(self, before: list[Node], after: list[Node]) -> Stage:
        return replace(self, nodes=(*before, *self.nodes, *after))


def only_reader(graph: Graph, tensor: str) -> Node | None:
    """Give a tensor's one reader. Nothing else may see a tensor inside a block, not even its shape."""
    return graph.sole_reader(tensor) if len(graph.readers(tensor)) == 1 else None


def ways_of(layer: Layer) -> tuple[Way, ...]:
    """List the ways that the shared loops have for a layer with 8-bit weights."""
    if layer.is_depthwise or layer.weights[0].size > LONGEST_INTEGER_ROW:
        return (WEIGHT_ONLY,)
    in_strips = [BY_STRIP] if len(layer.kernel) == 2 and (layer.groups > 1 or max(layer.kernel) > 1) else []
    in_pixels = [BY_PIXEL] if layer.groups == 1 else []
    return *in_strips, *in_pixels, SMOOTHED_WEIGHT_ONLY


def dense(graph: Graph, node: Node, x: str) -> Stage | None:
    """Take a layer that mixes channels: all of them, or those of each group."""
    stage = _of_layer(graph, node, x)
    return stage if stage and stage.layer and (stage.layer.groups == 1 or not stage.layer.is_depthwise) else None


def pointwise(graph: Graph, node: Node, x: str) -> Stage | None:
    stage = _of_layer(graph, node, x)
    return stage if stage and stage.layer and stage.layer.is_pointwise else None


def depthwise(graph: Graph, node: Node, x: str) -> Stage | None:
    stage = _of_layer(graph, node, x)
    return stage if stage and stage.layer and stage.layer.is_depthwise else None


def max_pool(graph: Graph, node: Node, x: str) -> Stage | None:
    if node.op != "MaxPool" or len(node.outputs) > 1 or graph.rank(x) != 4:
        return None
    kernel = node.attrs["kernel_shape"]
    window = _window(node, kernel)
    # onnxruntime's SAME leaves the dilation out of a pool's padding.
    if not window or node.attrs.get("ceil_mode") or max(node.attrs.get("dilations", [1])) > 1:
        return None
    return Stage((node,), (*window, *kernel))


def resize(graph: Graph, node: Node, x: str) -> Stage | None:
    """Take a picture that is enlarged by whole factors."""
    if node.op != "Resize" or graph.rank(x) != 4:
        return None
    is_plain = not node.attrs.keys() & {"axes", "keep_aspect_ratio_policy"} and not node.attrs.get("antialias")
    has_constant_sizes = all(name in graph.constants for name in node.inputs[1:] if name)
    if not is_plain or not has_constant_sizes:
        return None
    if node.input(3):
        factors = graph.constants[node.inputs[3]] / [graph.size(x, axis) or np.nan for axis in range(4)]
    else:
        factors = graph.constants[node.inputs[2]]
    are_whole = (factors % 1 == 0).all() and 1 <= factors.min() <= factors.max() <= MOST_STEP
    kind = _resize_kind(node)
    if kind is None or not are_whole or (factors[:2] != 1).any():
        return None
    return Stage((node,), (int(factors[2]), int(factors[3]), kind))


def _resize_kind(node: Node) -> ResizeKind | None:
    mode = node.attrs.get("mode", "nearest")
    places = node.attrs.get("coordinate_transformation_mode", "half_pixel")
    if mode == "linear":
        return _LINEAR_KINDS.get(places)
    repeats = (places, node.attrs.get("nearest_mode", "round_prefer_floor")) in _REPEATING
    return ResizeKind.NEAREST if mode == "nearest" and repeats else None


def mean(graph: Graph, node: Node, x: str) -> Stage | None:
    return Stage((node,)) if node.op == "GlobalAveragePool" and graph.rank(x) == 4 else None


def gate(graph: Graph, node: Node, x: str) -> Stage | None:
    """Take a product by one computed factor for each sample and channel."""
    other = _other_operand(graph, node, "Mul", x)
    if not other or graph.rank(x) != 4 or _sizes(graph, other) != [graph.size(x, 0), graph.size(x, 1), 1, 1]:
        return None
    return Stage((node,), operand=other)


def skip(graph: Graph, node: Node, x: str) -> Stage | None:
    """Take a sum with a tensor of the same shape, which may have been given channels of zeros at its end."""
    other = _other_operand(graph, node, "Add", x)
    if not other or _sizes(graph, other) != _sizes(graph, x):
        return None
    pad = graph.producer(other, "Pad")
    if pad and only_reader(graph, other) and _only_adds_channels(graph, pad):
        return Stage((pad, node), operand=pad.inputs[0])
    return Stage((node,), operand=other)


def _of_layer(graph: Graph, node: Node, x: str) -> Stage | None:
    layer = as_layer(graph, node)
    if not layer or layer.x != x or len(layer.kernel) not in (0, 2) or graph.rank(x) != layer.weights.ndim:
        return None
    is_small = max(layer.in_channels, layer.out_channels) <= MOST_CHANNELS
    is_small &= layer.weights[0].size * layer.groups <= LONGEST_ROW
    window = _window(node, layer.kernel or (1, 1))
    return Stage((node,), window, layer=layer) if window and is_small else None


def _window(node: Node, kernel: tuple[int, ...]) -> tuple[int, ...]:
    """Give the strides, the dilations, the pads and the kind of padding. Empty if they are too large."""
    steps = (*node.attrs.get("strides", (1, 1)), *node.attrs.get("dilations", (1, 1)))
    pads = node.attrs.get("pads", [0] * 4)
    if max(kernel) > MOST_TAPS or max(steps) > MOST_STEP or not 0 <= min(pads) <= max(pads) <= MOST_PAD:
        return ()
    return *steps, *pads, _PADDINGS.get(node.attrs.get("auto_pad", ""), PaddingKind.GIVEN_PADS)


def _other_operand(graph: Graph, node: Node, op: str, x: str) -> str:
    others = [name for name in node.inputs if name != x]
    return others[0] if node.op == op and len(others) == 1 and others[0] not in graph.constants else ""


def _sizes(graph: Graph, tensor: str) -> list[int | None]:
    return [graph.size(tensor, axis) for axis in range(graph.rank(tensor) or 0)]


def _only_adds_channels(graph: Graph, pad: Node) -> bool:
    amounts = graph.constants.get(pad.inputs[1])
    with_zeros = pad.attrs.get("mode", "constant") == "constant" and (
        not pad.input(2) or scalar(graph, pad.inputs[2]) == 0
    )
    if amounts is None or not with_zeros or pad.input(3):
        return False
    return bool(0 <= amounts[len(amounts) // 2 + 1] == np.abs(amounts).sum())
