"""Add idle channels, through the weights on both sides, where that lets Convs take their fast kernels."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.layers import Layer, as_layer
from oxq.graph.operands import with_constant
from oxq.ops import CLAMPS, activations, data_inputs
from oxq.ops.cost import TILE, nanoseconds, pixel_cost
from oxq.ops.record import Trait
from oxq.ops.table import having
from oxq.rewrites.lower.pixel_packing import packing_costs

_PER_CHANNEL = having(Trait.PER_CHANNEL)
_LEAST_SAVING = 0.05
_LEAST_NANOSECONDS = 1000


@dataclass
class _Region:
    """Tensors that must all have one number of channels, and the nodes on and between them."""

    channels: int
    tensors: list[str]
    nodes: dict[Node, Layer | None] = field(default_factory=dict)


def pad_channels(graph: Graph, integer: Collection[Node], sizes: Mapping[str, int]) -> int:
    """Return the number of regions widened."""
    outputs = {node.output for node in integer}
    pixels = {name: size / (graph.size(name, 1) or 1) for name, size in sizes.items()}
    seen: set[str] = set()
    widened = 0
    for tensor in [node.output for node in graph.nodes if node in integer and node.op == "Conv"]:
        if tensor in seen or not (region := _region(graph, tensor, outputs)):
            continue
        seen.update(region.tensors)
        choices = {math.ceil(region.channels / step) * step for step in (4, 8, TILE)}
        best = min(sorted(choices), key=lambda channels: _cost(graph, region, channels, pixels))
        now = _cost(graph, region, region.channels, pixels)
        if now - _cost(graph, region, best, pixels) > max(_LEAST_SAVING * now, _LEAST_NANOSECONDS):
            _widen(graph, region, best)
            widened += 1
    return widened


def _region(graph: Graph, seed: str, integer: set[str]) -> _Region | None:
    region = _Region(graph.size(seed, 1) or 0, [seed])
    if region.channels % TILE == 0:
        return None
    for tensor in region.tensors:
        producer = graph.producer(tensor)
        if not producer or graph.is_exposed(tensor) or graph.size(tensor, 1) != region.channels:
            return None
        for node in (producer, *graph.readers(tensor)):
            layer = as_layer(graph, node)
            if node.output not in integer or not (_is_bound(layer) or _passes(graph, node, layer)):
                return None
            region.nodes[node] = layer
            if not _is_bound(layer):
                around = dict.fromkeys([*activations(graph, node), node.output])
                region.tensors += [name for name in around if name not in region.tensors]
    region.tensors.sort()
    return region


def _is_bound(layer: Layer | None) -> bool:
    return layer is not None and layer.groups == 1


def _passes(graph: Graph, node: Node, layer: Layer | None) -> bool:
    if layer:
        return layer.is_depthwise
    if node.op in ("Reshape", "Squeeze", "Flatten"):
        return all(set((graph.shape(x) or (0, 0, 0))[2:]) <= {1} for x in (node.inputs[0], node.output))
    if node.op == "Resize":
        return not node.input(3)
    constants = [graph.constants[name] for name in data_inputs(node) if name in graph.constants]
    same_rank = all(graph.rank(name) == graph.rank(node.output) for name in activations(graph, node))
    are_scalars = all(value.size == 1 for value in constants)
    return node.op in _PER_CHANNEL and same_rank and (are_scalars or _gains(graph, node) is not None)


def _gains(graph: Graph, node: Node) -> tuple[str, Array] | None:
    """The operands of a Mul by one factor for each channel."""
    found = with_constant(graph, node, "Mul")
    if found and 1 < found[1].ndim == graph.rank(node.output) and 1 < found[1].size == found[1].shape[1]:
        return found
    return None


def _cost(graph: Graph, region: _Region, channels: int, pixels: Mapping[str, float]) -> float:
    total = 0.0
    for node, layer in region.nodes.items():
        if layer:
            inputs = channels if layer.x in region.tensors else layer.in_channels
            outputs = channels if node.output in region.tensors else layer.out_channels
            each = pixel_cost(inputs, outputs, math.prod(layer.kernel), depthwise=layer.groups > 1)
            if channels == region.channels:  # Left narrow, it may have its pixels packed instead.
                each = min([each, *packing_costs(graph, layer).values()])
        else:
            each = 0 if node.op in CLAMPS else nanoseconds({"arithmetic": channels})
        total += each * pixels.get(node.output, 1)
    return total


def _widen(graph: Graph, region: _Region, channels: int) -> None:
    def padded(values: Array, axis: int, mode: Literal["constant", "maximum"] = "constant") -> Array:
        widths = [(0, channels - region.channels if a == axis else 0) for a in range(values.ndim)]
        return np.pad(values, widths, mode)

    for tensor in region.tensors:
        shape = graph.shape(tensor) or ()
        graph.types[tensor] = replace(graph.type(tensor), shape=(shape[0], channels, *shape[2:]))
    for node, layer in region.nodes.items():
        if layer:
            weights = layer.weights
            bias = layer.bias
            if node.output in region.tensors:
                weights = padded(weights, 0)
                bias = padded(bias, 0)
            if layer.groups > 1:
                layer.rebuild(Builder(graph, node), weights, bias, group=channels)
            else:
                layer.rebuild(Builder(graph, node), padded(weights, 1) if layer.x in region.tensors else weights, bias)
        elif scaled := _gains(graph, node):
            x, gains = scaled
            graph.update(node, inputs=(x, Builder(graph).constant(padded(gains, 1, "maximum"))))
        elif node.op == "Reshape":
            target = [-1, *[size for size in (graph.shape(node.output) or ())[1:] if isinstance(size, int)]]
            Builder(graph, node).op("Reshape", node.inputs[0], target, out=node.output)
