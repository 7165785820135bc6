"""Round weights to int8, per output channel, without letting a pair of them saturate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oxq.graph import Array
from oxq.graph.grid import LEAST_SCALE
from oxq.graph.layers import TOP_PAIR, Layer

_QUIETEST = 0.05


@dataclass(frozen=True)
class Limits:
    """What a layer's codes must keep to."""

    top: int = 127
    paired: bool = False
    per_tensor: bool = False


def row_scales(rows: Array, limits: Limits) -> Array:
    scales = np.maximum(rows.max(axis=1), -rows.min(axis=1)) / limits.top
    if limits.paired and (even := rows.shape[1] // 2 * 2):
        scales = np.maximum(scales, np.abs(rows[:, 0:even:2] + rows[:, 1:even:2]).max(axis=1) / TOP_PAIR)
    # An empty row still carries its bias, in units of its scale.
    finest = scales[scales > 0].min(initial=1 / limits.top)
    scales = np.asarray(np.maximum(np.where(scales > 0, scales, finest), LEAST_SCALE), np.float32)
    return np.full_like(scales, scales.max()) if limits.per_tensor else scales


def round_rows(rows: Array, scales: Array, limits: Limits) -> Array:
    codes = np.clip(np.rint(rows / scales[:, None]), -limits.top, limits.top).astype(np.int16)
    if limits.paired and (even := rows.shape[1] // 2 * 2):
        first = codes[:, 0:even:2]
        codes[:, 1:even:2] = np.clip(codes[:, 1:even:2], -TOP_PAIR - first, TOP_PAIR - first)
    return codes.astype(np.int8)


def rounded_by_column(matrix: Array, *, paired: bool) -> tuple[Array, Array]:
    """Round an `(inputs, outputs)` matrix to nearest, and give its codes and a scale for each output."""
    limits = Limits(paired=paired)
    scales = row_scales(matrix.T, limits)
    return np.ascontiguousarray(round_rows(matrix.T, scales, limits).T), scales


def smoothing_gains(layers: Sequence[Layer], power: Array) -> Array:
    """Give a factor for each channel of the layers' input, by which it is multiplied and their weights divided.

    As in SmoothQuant, they meet halfway. `power` is each channel's mean square.
    """
    columns = np.mean([_column_shares(layer) for layer in layers], axis=0)
    # A channel that was nearly silent in the samples may be louder on others.
    columns, power = (
        each + _QUIETEST * np.median(each) + 1e-6 * each.mean() + LEAST_SCALE**2 for each in (columns, power)
    )
    gains = (columns / power) ** 0.25
    return np.asarray(gains / np.median(gains), np.float32)


def _column_shares(layer: Layer) -> Array:
    """Give the power of each input channel's weights, as a share of their rows'."""
    squares = np.square(layer.weights).reshape(*layer.weights.shape[:2], -1).mean(axis=2)
    shares = squares / (squares.mean(axis=1, keepdims=True) + LEAST_SCALE**2)
    return np.asarray(shares.reshape(layer.groups, -1, shares.shape[1]).mean(axis=1).ravel())
