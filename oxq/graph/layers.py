"""Conv and Gemm with constant weights, seen as one kind of thing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from oxq.graph.builder import Builder
from oxq.graph.ir import Array, Graph, Node

#: 255 times this fits in the 16 bits in which x86 without VNNI adds two neighbouring products.
TOP_PAIR = 128


@dataclass(frozen=True)
class Layer:
    """Weights are `(outputs, inputs per group, *kernel)`; a normalized Gemm is a Conv with no kernel axes."""

    node: Node
    weights: Array
    bias: Array

    @property
    def x(self) -> str:
        return self.node.inputs[0]

    @property
    def groups(self) -> int:
        return int(self.node.attrs.get("group", 1))

    @property
    def in_channels(self) -> int:
        return int(self.weights.shape[1]) * self.groups

    @property
    def out_channels(self) -> int:
        return len(self.weights)

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(self.weights.shape[2:])

    @property
    def strides(self) -> list[int]:
        return list(self.node.attrs.get("strides", [1] * len(self.kernel)))

    @property
    def dilations(self) -> list[int]:
        return list(self.node.attrs.get("dilations", [1] * len(self.kernel)))

    @property
    def pads(self) -> list[int] | None:
        """Leading pads, then trailing ones; None where they depend on the input's size."""
        if self.node.attrs.get("auto_pad", "").startswith("SAME"):
            return None
        return list(self.node.attrs.get("pads", [0] * 2 * len(self.kernel)))

    @property
    def is_padded(self) -> bool:
        return self.pads is None or any(self.pads)

    @property
    def is_depthwise(self) -> bool:
        return bool(self.kernel) and self.groups == self.in_channels == self.out_channels

    @property
    def is_pointwise(self) -> bool:
        return self.groups == 1 and not self.is_padded and all(size == 1 for size in (*self.kernel, *self.strides))

    def pads_at(self, sizes: tuple[int, ...]) -> list[int]:
        """The pads for an input of these spatial sizes."""
        if self.pads is not None:
            return self.pads
        spans = zip(sizes, self.kernel, self.strides, self.dilations, strict=True)
        totals = [max(0, (-(-size // s) - 1) * s + (k - 1) * d + 1 - size) for size, k, s, d in spans]
        extra_first = self.node.attrs["auto_pad"] == "SAME_LOWER"
        leading = [(total + extra_first) // 2 for total in totals]
        return leading + [total - pad for total, pad in zip(totals, leading, strict=True)]

    def by_input(self, values: Array) -> Array:
        """One number per input channel, shaped to multiply the weights."""
        spread = np.repeat(values.reshape(self.groups, -1), self.out_channels // self.groups, axis=0)
        return spread.reshape(*spread.shape, *[1] * len(self.kernel))

    def by_output(self, values: Array) -> Array:
        return values.reshape(-1, *[1] * (self.weights.ndim - 1))

    def response_to(self, offsets: Array) -> Array:
        """What a constant input per channel adds to each output, away from any padding."""
        products = self.weights.astype(np.float64) * self.by_input(offsets)
        return np.asarray(products.reshape(self.out_channels, -1).sum(axis=1))

    def rebuild(
        self, build: Builder, weights: Array, bias: Array, x: str = "", out: str | None = None, **attrs: Any
    ) -> str:
        """Add a layer like this one with other weights. By default it takes this one's place."""
        attrs = {key: value for key, value in {**self.node.attrs, **attrs}.items() if key != "kernel_shape"}
        operands = [weights.astype(np.float32), *([bias.astype(np.float32)] if bias.any() else [])]
        return build.op(self.node.op, x or self.x, *operands, out=self.node.output if out is None else out, **attrs)


def as_layer(graph: Graph, node: Node | None) -> Layer | None:
    if node is None or node.op not in ("Conv", "Gemm") or (node.op == "Gemm" and node.attrs != {"transB": 1}):
        return None
    weights = graph.constants.get(node.inputs[1])
    if weights is None or weights.dtype != np.float32 or not weights.size:
        return None
    bias = graph.constants.get(node.input(2)) if node.input(2) else np.zeros(len(weights), np.float32)
    return Layer(node, weights, bias) if bias is not None and bias.shape == weights.shape[:1] else None


def to_rows(weights: Array) -> Array:
    """One row per output, in the order in which the integer kernels read it: input channel fastest."""
    return np.moveaxis(weights, 1, -1).reshape(len(weights), -1)


def from_rows(rows: Array, shape: tuple[int, ...]) -> Array:
    return np.ascontiguousarray(np.moveaxis(rows.reshape(shape[0], *shape[2:], shape[1]), -1, 1))


def can_saturate(rows: Array) -> bool:
    """Kernels pair the elements of a row in order: (0, 1), (2, 3) and so on."""
    even = rows.shape[-1] // 2 * 2
    return bool((np.abs(rows[..., 0:even:2].astype(np.int16) + rows[..., 1:even:2]) > TOP_PAIR).any())
