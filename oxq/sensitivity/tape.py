"""A graph that carries a probe back through one call of another, while it is being written."""

from __future__ import annotations

from typing import Any

import numpy as np

from oxq.graph import Array, Builder, Feed, Graph, Node
from oxq.graph.builder import Operand

# The first in which a scatter can add.
_LEAST_OPSET = 16
# A larger value is a mask's.
_LARGEST_VALUE = np.float32(1e17)


def outline_of(values: Any) -> Any:
    """Give an array of that shape and type that takes no memory. If it is of floats, each is their finite peak."""
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
        return values
    peak = max(values.max(initial=0), -values.min(initial=0))
    if not peak < _LARGEST_VALUE:
        peak = np.abs(values).max(where=np.abs(values) < _LARGEST_VALUE, initial=0)
    return np.broadcast_to(values.dtype.type(peak), values.shape)


class Tape:
    """`example` holds the outline of every tensor of one call. The graph serves each call with those shapes."""

    def __init__(self, forward: Graph, example: Feed) -> None:
        self.forward = forward
        self.example = example
        self.graph = Graph((), (), {**forward.opsets, "": max(forward.opset, _LEAST_OPSET)})
        self.graph.names |= forward.names

    def array(self, tensor: str) -> Array:
        return self.forward.constants[tensor] if tensor in self.forward.constants else self.example[tensor]

    def shape(self, tensor: str) -> Array:
        return np.array(self.array(tensor).shape, np.int64)

    def value(self, tensor: str) -> str:
        """A tensor of the forward graph, for a node to read."""
        if tensor in self.forward.constants:
            self.graph.constants[tensor] = self.forward.constants[tensor]
        elif tensor and tensor not in self.graph.inputs:
            self.graph.inputs.append(tensor)
        return tensor

    def op(self, op: str, *operands: Operand, **attrs: Any) -> str:
        return self.results(op, 1, *operands, **attrs)[0]

    def results(self, op: str, count: int, *operands: Operand, **attrs: Any) -> tuple[str, ...]:
        outputs = tuple(self.graph.fresh(f"back{len(self.graph.names)}") for _ in range(count))
        self.graph.add(Node(outputs[0], op, tuple(map(Builder(self.graph).constant, operands)), outputs, attrs))
        return outputs

    def mean(self, x: str, axes: list[int], shape: Array) -> str:
        return self.op("Mul", self.op("ReduceSum", x, axes), 1 / float(np.prod(shape[axes])))

    def summed_to(self, gradient: str, shape: Array, tensor: str) -> str:
        """Undo the broadcasting of `tensor` to that shape."""
        own = self.shape(tensor)
        padded = np.pad(own, (len(shape) - len(own), 0), constant_values=1)
        if (axes := np.flatnonzero(padded != shape)).size:
            gradient = self.op("ReduceSum", gradient, axes)
        return gradient if len(own) == len(shape) else self.op("Reshape", gradient, own)
