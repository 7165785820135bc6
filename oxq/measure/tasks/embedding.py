"""Vectors that are compared with each other. What all of them share says nothing, so it is taken out first."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array
from oxq.measure.tasks.clues import Clues
from oxq.measure.tasks.task import Criterion, Loss, Outputs, Task, guard, noise_like, off_centre
from oxq.ops import UNARY

_LEAST_WIDTH = 16
_NORMS = ("LpNormalization", "LayerNormalization", "RMSNormalization", "BatchNormalization", "Div")
_POOLS = ("GlobalAveragePool", "AveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax", "ReduceSum")


@dataclass(frozen=True, eq=False)
class Embedding(Task):
    kind = "embedding"
    centre: Array

    @property
    def reading(self) -> str:
        return "an embedding"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return (Criterion("the vectors", good=0.02, tolerable=0.05, unit="cosine"), guard("the vectors", 0.1))

    def vectors(self, y: Array) -> Array:
        """A sample of another width than the others is one vector."""
        return y.reshape((1, -1) if y.size % len(self.centre) else (-1, len(self.centre))).astype(np.float64)

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        first, second = map(self.vectors, self.pair(want, got))
        centre = self.centre if first.shape[1] == len(self.centre) else self.centre.mean()
        a, b = first - centre, second - centre
        is_apart = a.any(axis=1)
        return [(float((1 - cosines(a, b))[is_apart].sum()), float(is_apart.sum())), off_centre(a, b, 0)]

    def stand_in(self, want: Outputs, got: Outputs) -> Loss:
        lost, total = self.losses(want, got)[0]
        return 2 * lost, total  # For a small angle, that is the error's share of the power.

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        vectors = self.vectors(want[self.outputs[0]])
        lengths = np.linalg.norm(vectors - (self.centre if vectors.shape[1] == len(self.centre) else 0), axis=1)
        return {self.outputs[0]: noise_like(vectors, rng) / np.where(lengths > 0, lengths, np.inf)[:, None]}

    def change(self, want: Outputs, got: Outputs) -> str:
        return f"cosine {cosines(*map(self.vectors, self.pair(want, got))).min(initial=1):.4f}"


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30))


def cosines(a: Array, b: Array) -> Array:
    return np.asarray(np.where((a == b).all(axis=1), 1, (unit(a) * unit(b)).sum(axis=1).clip(-1, 1)))


def neighbours_kept(want: Array, got: Array) -> float | None:
    """The percent of vectors whose nearest other one is the same in both models."""
    if len(want) < 8:
        return None
    nearest = [(unit(side) @ unit(side).T - 3 * np.eye(len(side))).argmax(axis=1) for side in (want, got)]
    return 100 * float(np.mean(nearest[0] == nearest[1]))


def _width(clues: Clues) -> int:
    return next((size for size in clues.shape[:0:-1] if size > 1), 1)


def has_a_feature_width(width: int) -> bool:
    """Numbers of classes are seldom this round."""
    return width >= 64 and width % 32 == 0


def as_embedding(clues: Clues) -> Embedding:
    width = _width(clues)
    if any(y.size % width for y in clues.samples):
        raise OxqError(f"Output {clues.name!r} has no axis of a fixed length, so it cannot be an embedding.")
    vectors = np.concatenate([y.reshape(-1, width) for y in clues.samples])
    return Embedding((clues.name,), vectors.mean(axis=0, dtype=np.float64) if len(vectors) > 3 else np.zeros(width))


def is_named_so(clues: Clues) -> bool:
    return clues.is_called("embed", "feat", "hidden", "pool")


def recognise(clues: Clues) -> Embedding | None:
    width, long_axes = _width(clues), sum(size > 1 for size in clues.shape[1:])
    if not clues.is_real or width < _LEAST_WIDTH or long_axes > 2 or any(y.size % width for y in clues.samples):
        return None
    if is_named_so(clues) or clues.last_op in _NORMS:
        return as_embedding(clues)
    if long_axes > 1 or clues.is_called("logit", "class", "score", "prob"):
        return None
    # A classifier may end in a Conv and a pool, so neither a layer nor a pool settles it.
    is_activated = clues.last_op in UNARY or (clues.last_op in _POOLS and clues.values.min() > -1)
    return as_embedding(clues) if is_activated or has_a_feature_width(width) else None
