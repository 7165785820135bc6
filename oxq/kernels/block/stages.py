"""The stages of the Block kernel. Each function takes a node and the tensor that it reads, and may decline."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, replace

import numpy as np

from oxq.fused.contract import (
    LONGEST_INTEGER_ROW,
    LONGEST_ROW,
    MOST_CHANNELS,
    MOST_PAD,
    MOST_STEP,
    MOST_TAPS,
    ActivationKind,
    PaddingKind,
    ResizeKind,
)
from oxq.graph import Graph, Node
from oxq.graph.layers import Layer, as_layer
from oxq.graph.operands import clamp_bounds, per_channel, scalar
from oxq.ops import GATES, self_gate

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
    #: The integers of its attribute, and the floats of its activation's.
    settings: tuple[int, ...] = (1,)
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


def can_round_pixels(graph: Graph, node: Node) -> bool:
    """Whether the kernel can multiply by this layer's weights in integers."""
    layer = as_layer(graph, node)
    return layer is not None and layer.groups == 1 and layer.weights[0].size <= LONGEST_INTEGER_ROW


def dense(graph: Graph, node: Node, x: str) -> Stage | None:
    stage = _of_layer(graph, node, x)
    return stage if stage and stage.layer and stage.layer.groups == 1 else None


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


def with_activation(graph: Graph, stage: Stage, free: Set[Node]) -> Stage:
    """Extend a layer or a skip by the activation that takes all of its result."""
    x = stage.output
    if graph.is_exposed(x) or not (stage.layer or stage.nodes[-1].op == "Add"):
        return stage
    for reader in graph.readers(x):
        gated = self_gate(graph, reader)
        if gated and gated.x == x and gated.gain.size == 1:
            nodes = gated.nodes
            activation = _gate_curve(gated.gate, float(gated.gain.item()), times_input=True)
        else:
            nodes = (reader,)
            activation = _curve(graph, reader, x)
        is_private = set(graph.readers(x)) <= set(nodes) and all(only_reader(graph, n.output) for n in nodes[:-1])
        if activation and is_private and set(nodes) <= free:
            return replace(stage, nodes=(*stage.nodes, *nodes), activation=activation)
    return stage


def _curve(graph: Graph, node: Node, x: str) -> tuple[float, ...]:
    if bounds := clamp_bounds(graph, node):
        return ActivationKind.CLAMP, *bounds
    if node.op in GATES:
        return _gate_curve(node, 1.0, times_input=False)
    if node.op == "LeakyRelu":
        return ActivationKind.LEAKY, node.attrs.get("alpha", 0.01)
    if node.op == "PRelu" and node.inputs[1] in graph.constants:
        slopes = per_channel(graph.constants[node.inputs[1]], graph.rank(x) or 0, 1, graph.size(x, 1) or 0)
        return () if slopes is None else (ActivationKind.LEAKY, *slopes.tolist())
    return ()


def _gate_curve(node: Node, gain: float, *, times_input: bool) -> tuple[float, ...]:
    if node.op == "Sigmoid":
        return ActivationKind.SWISH if times_input else ActivationKind.SIGMOID, gain, 0.0
    kind = ActivationKind.HARD_SWISH if times_input else ActivationKind.HARD_SIGMOID
    return kind, gain * node.attrs.get("alpha", 0.2), node.attrs.get("beta", 0.5)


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
