"""Fit a layer's integer weights to the inputs that it will really get. Closed form: no training.

Arrays are `(groups, positions, row length)` for inputs and `(groups, outputs, row length)` for weights.
"""

from __future__ import annotations

import numpy as np

from oxq.graph import Array
from oxq.graph.layers import TOP_PAIR
from oxq.plan.codes import Limits, row_scales

# Longer rows are fitted in pieces, since memory goes with the square of the length and time with its cube.
_LONGEST_PIECE = 2304
_BLOCK = 64
# Much of what a refit finds is chance, and it shrinks what noise covers. This share of it does best on new samples.
_REFIT = np.float32(0.45)
# Making up for errors moves weights a little, and clipping a row's largest one costs far more than coarser steps.
_ROOM = 1.03
# Added to each input's power: shares of its own and of the mean, for each weight per position, and a floor.
_OWN_DAMPING, _SHARED_DAMPING, _LEAST_DAMPING = 1.5, 0.1, 0.003


def gptq(weights: Array, inputs: Array, drift: Array, evidence: float, limits: Limits) -> tuple[Array, Array]:
    """Codes and scales whose product with `inputs` is close to that of `weights` with `inputs + drift`.

    `evidence` is about how many independent positions there are: with few, the weights stay near their own values.
    """
    length = weights.shape[2]
    edges = np.linspace(0, length // 2, -(-length // _LONGEST_PIECE) + 1).astype(int) * 2
    pieces = [slice(start, end) for start, end in zip(edges[:-1], [*edges[1:-1], length], strict=True)]
    missing = drift @ (_REFIT * weights).transpose(0, 2, 1)
    refitted = weights.copy()
    factors = []
    for piece in pieces:
        x = inputs[:, :, piece]
        factors.append(factor := _Factor(x, evidence / len(pieces)))
        change = factor.solve(x.transpose(0, 2, 1) @ missing)
        refitted[:, :, piece] += change.transpose(0, 2, 1)
        if len(pieces) > 1:
            missing -= x @ change
    scales = np.float32(_ROOM) * row_scales(refitted.reshape(-1, length), limits)
    steps = refitted / scales.reshape(len(weights), -1, 1)
    parts = [_round_in_turn(steps[:, :, piece], factor, limits) for piece, factor in zip(pieces, factors, strict=True)]
    return np.concatenate(parts, axis=2).reshape(-1, length), scales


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


def _round_in_turn(steps: Array, factor: _Factor, limits: Limits) -> Array:
    """Round the strongest input's weights first, and let each later weight make up for the errors so far."""
    order, length = factor.order, steps.shape[2]
    turn = np.argsort(order)
    feedback = factor.lower / np.einsum("gii->gi", factor.lower)[:, None, :]
    wanted = np.ascontiguousarray(steps.transpose(0, 2, 1)[:, order])
    codes, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for end in range(length, 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        aimed = wanted[:, start:end] + feedback[:, end:, start:end].transpose(0, 2, 1) @ errors[:, end:]
        for k in range(end - 1, start - 1, -1):
            code = np.rint(aimed[:, k - start] + (feedback[:, None, k + 1 : end, k] @ errors[:, k + 1 : end])[:, 0])
            if limits.paired and (partner := order[k] ^ 1) < length and turn[partner] > k:
                other = codes[:, turn[partner]]
                code = np.minimum(np.maximum(code, -TOP_PAIR - other), TOP_PAIR - other)
            codes[:, k] = np.minimum(np.maximum(code, -limits.top), limits.top)
            errors[:, k] = wanted[:, k] - codes[:, k]
    return codes[:, turn].transpose(0, 2, 1).astype(np.int8)
