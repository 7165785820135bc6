"""Correct a layer's bias, so that its mean output matches float's as its readers see it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from oxq.graph import Array, Graph
from oxq.graph.layers import Layer
from oxq.ops import final_readers
from oxq.plan.windows import Window, hull

#: Takes outputs to what the readers make of them, and to its derivative there.
Response = Callable[[Array], tuple[Array, Array]]
# An output that its readers rarely see is corrected as if this share of its values showed no error.
_LEAST_DERIVATIVE = 0.01


def response_of(graph: Graph, layer: Layer, window: Window) -> Response | None:
    """An error where a Relu is shut or a Sigmoid is flat is no error, and must not pull the bias. None if all count."""
    low, high = (float(bound) for bound in hull(window))

    def clipped(y: Array) -> tuple[Array, Array]:
        return y.clip(low, high), (y > low) & (y < high)

    def squashed(y: Array) -> tuple[Array, Array]:
        curve = np.tanh(y / 2)
        return 2 * curve, 1 - curve**2

    readers = final_readers(graph, layer.node.output)
    if readers and all(reader.op == "Sigmoid" for reader in readers):
        return squashed
    return clipped if np.isfinite([low, high]).any() else None


def bias_shift(exact: Array, rough: Array, response: Response | None) -> Array:
    """Per output, from `(groups, positions, outputs)`: the plain mean error, then Newton steps on the response."""
    shift = (exact - rough).mean(axis=1, keepdims=True)
    if not response:
        return np.asarray(shift.ravel())
    wanted = response(exact)[0].mean(axis=1, keepdims=True)
    for _ in range(2):
        seen, derivative = (values.mean(axis=1, keepdims=True) for values in response(rough + shift))
        shift += (wanted - seen) / np.minimum(derivative + _LEAST_DERIVATIVE, 1)
    return np.asarray(shift.ravel())
