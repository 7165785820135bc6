"""Fit a layer's integer weights to the inputs that it will really get. Closed form: no training.

Arrays are `(groups, positions, row length)` for inputs and `(groups, outputs, row length)` for weights.
"""

from __future__ import annotations

import math

import numpy as np

from oxq.graph import Array
from oxq.graph.layers import TOP_PAIR
from oxq.plan.codes import Limits, row_scales
from oxq.plan.groupwise import GroupGrids, group_grids

# Longer rows are fitted in pieces, since memory goes with the square of the length and time with its cube.
_LONGEST_PIECE = 2304
_PANEL = 64
_MOST_DRIFT = 0.02
# A language model's last layer has a row for each token, and takes too much memory at once.
_MOST_ROWS = 4096
# Much of what a refit finds is chance, and it shrinks what noise covers. This share of it does best on new samples.
_REFIT = np.float32(0.45)
# Making up for errors moves weights a little, and clipping a row's largest one costs far more than coarser steps.
_ROOM = 1.03
# Added to each input's power: shares of its own and of the mean, for each weight per position, and a floor.
_OWN_DAMPING = 1.5
_SHARED_DAMPING = 0.1
_LEAST_DAMPING = 0.003


def gptq(weights: Array, inputs: Array, drift: Array, evidence: float, limits: Limits) -> tuple[Array, Array]:
    """Codes and scales whose product with `inputs` is close to that of `weights` with `inputs + drift`.

    `evidence` is about how many independent positions there are: with few, the weights stay near their own values.
    """
    pieces = _pieces(inputs, evidence)
    refitted = _refitted(weights, inputs, drift, pieces)
    scales = np.float32(_ROOM) * row_scales(refitted.reshape(-1, weights.shape[2]), limits)
    steps = refitted / scales.reshape(len(weights), -1, 1)
    parts = [
        _round_in_turn(steps[:, :, piece], factor, 1, -limits.top, limits.top, paired=limits.paired)
        for piece, factor in pieces
    ]
    return np.concatenate(parts, axis=2).reshape(-1, weights.shape[2]), scales


def gptq_in_groups(
    weights: Array, inputs: Array, drift: Array, evidence: float, bits: int, group_size: int
) -> tuple[Array, GroupGrids]:
    """Fit group-wise weights in the same way. Their grids are fixed first, so any order of rounding suits them."""
    pieces = _pieces(inputs, evidence)
    (refitted,) = _refitted(weights, inputs, drift, pieces)
    grids = group_grids(refitted, bits, group_size, np.square(inputs[0]).mean(axis=0))
    arrays = [np.broadcast_to(each, refitted.shape)[None] for each in (refitted, *grids.by_weight())]
    parts = [
        _round_in_turn(arrays[0][..., piece], factor, *(each[..., piece] for each in arrays[1:]))
        for piece, factor in pieces
    ]
    return np.concatenate(parts, axis=2)[0], grids


def _pieces(inputs: Array, evidence: float) -> list[tuple[slice, _Factor]]:
    groups, _, length = inputs.shape
    count = math.ceil(length * math.sqrt(groups) / _LONGEST_PIECE)  # Each group has a Gram matrix of its own.
    edges = np.linspace(0, length // 2, count + 1).astype(int) * 2
    pieces = [slice(start, end) for start, end in zip(edges[:-1], [*edges[1:-1], length], strict=True)]
    return [(piece, _Factor(inputs[:, :, piece], evidence / len(pieces))) for piece in pieces]


def _refitted(weights: Array, inputs: Array, drift: Array, pieces: list[tuple[slice, _Factor]]) -> Array:
    """Change the weights by least squares, so that they make up for the drift.

    Least squares shrinks whatever it cannot predict. Once a voice's waves have drifted out of phase with float's, each
    layer would so make it quieter. There, each output is given float's power again.
    """
    has_drifted_apart = np.square(drift).sum() > _MOST_DRIFT * np.square(inputs).sum()
    refitted = weights.copy()
    for start in range(0, weights.shape[1], _MOST_ROWS):
        rows = slice(start, start + _MOST_ROWS)
        missing = drift @ (_REFIT * weights[:, rows]).transpose(0, 2, 1)
        for piece, factor in pieces:
            x = inputs[:, :, piece]
            change = factor.solve(x.transpose(0, 2, 1) @ missing)
            refitted[:, rows, piece] += change.transpose(0, 2, 1)
            if len(pieces) > 1:
                missing -= x @ change
        if has_drifted_apart:
            exact, found = (
                (x @ w[:, rows].transpose(0, 2, 1)) for x, w in ((inputs + drift, weights), (inputs, refitted))
            )
            powers = [np.square(y).sum(axis=1)[..., None] + np.float32(1e-30) for y in (exact, found)]
            refitted[:, rows] *= np.sqrt(powers[0] / powers[1]).clip(0.5, 2)
    return refitted


class _Factor:
    """The Cholesky factor of the inputs' damped Gram matrix, with the weakest inputs first."""

    def __init__(self, x: Array, evidence: float) -> None:
        from scipy import linalg  # It takes a fifth of a second to import, which `--fast` cannot spare.

        length = x.shape[2]
        gram = x.transpose(0, 2, 1) @ x
        power = np.einsum("gii->gi", gram)
        self.order = np.argsort(power.sum(axis=0), kind="stable")
        typical = power.mean(axis=1, keepdims=True)
        # Correlations measured on few positions are partly chance, and errors must not be hidden in those.
        doubt = length / evidence
        power += doubt * _OWN_DAMPING * power + (_LEAST_DAMPING + doubt * _SHARED_DAMPING) * typical + (typical == 0)
        gram = gram[:, self.order[:, None], self.order]
        if len(gram) == 1:
            self.lower = linalg.cholesky(gram[0], lower=True, overwrite_a=True, check_finite=False)[None]
        else:
            self.lower = np.linalg.cholesky(gram)

    def solve(self, right: Array) -> Array:
        from scipy import linalg

        right = right[:, self.order]
        if len(self.lower) == 1:
            solution = linalg.cho_solve((self.lower[0], True), right[0], check_finite=False)[None]
        else:
            solution = np.linalg.solve(self.lower @ self.lower.transpose(0, 2, 1), right)
        return np.asarray(solution[:, np.argsort(self.order)])


def _round_in_turn(
    weights: Array, factor: _Factor, step: Array | int, low: Array | int, high: Array | int, *, paired: bool = False
) -> Array:
    """Round the strongest input's weights first, and let each later weight make up for the errors so far.

    The step and the two bounds of the codes are given once, or for each weight.
    """
    order = factor.order
    length = weights.shape[2]
    turn = np.argsort(order)
    feedback = factor.lower / np.einsum("gii->gi", factor.lower)[:, None, :]

    def in_turn(values: Array | int) -> Array:
        return (
            np.full((1, length, 1), values, np.float32)
            if isinstance(values, int)
            else np.ascontiguousarray(values.transpose(0, 2, 1)[:, order])
        )

    wanted, steps, lows, highs = map(in_turn, (weights, step, low, high))
    codes = np.zeros(wanted.shape, np.int16)
    errors = np.zeros_like(wanted)
    for end in range(length, 0, -_PANEL):
        start = max(end - _PANEL, 0)
        aimed = wanted[:, start:end] + feedback[:, end:, start:end].transpose(0, 2, 1) @ errors[:, end:]
        for k in range(end - 1, start - 1, -1):
            code = np.rint(
                (aimed[:, k - start] + (feedback[:, None, k + 1 : end, k] @ errors[:, k + 1 : end])[:, 0]) / steps[:, k]
            )
            if paired and (partner := order[k] ^ 1) < length and turn[partner] > k:
                other = codes[:, turn[partner]]
                code = np.minimum(np.maximum(code, -TOP_PAIR - other), TOP_PAIR - other)
            codes[:, k] = code = np.minimum(np.maximum(code, lows[:, k]), highs[:, k])
            errors[:, k] = wanted[:, k] - code * steps[:, k]
    return codes[:, turn].transpose(0, 2, 1).astype(np.int8)
