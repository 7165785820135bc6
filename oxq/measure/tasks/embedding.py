"""Vectors that are compared with each other. What all of them share says nothing, so their mean is taken out first."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array
from oxq.measure.tasks.observed import ObservedOutput
from oxq.measure.tasks.task import TINY, Criterion, Loss, Outputs, Task, centred_loss, guardrail, noise_like
from oxq.ops import UNARY

_DIRECTION = Criterion("the vectors", max_loss=0.02, max_upper_bound=0.05, unit="cosine")
# A cosine does not see a change of length.
_LENGTH = guardrail("the vectors", 0.1)

_MIN_WIDTH = 16
_MIN_VECTORS_FOR_A_MEAN = 4
_MIN_VECTORS_FOR_NEIGHBOURS = 8
# Pooled activations stay above this, and pooled logits do not.
_LOWEST_ACTIVATION = -1
_NORMS = ("LpNormalization", "LayerNormalization", "RMSNormalization", "BatchNormalization", "Div")
_POOLS = ("GlobalAveragePool", "AveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax", "ReduceSum")


@dataclass(frozen=True, eq=False)
class Embedding(Task):
    """Feature vectors. Each must keep its direction from the mean of all."""

    kind = "embedding"
    mean: Array

    @property
    def width(self) -> int:
        """The length of a vector."""
        return len(self.mean)

    @property
    def reading(self) -> str:
        return "an embedding"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return _DIRECTION, _LENGTH

    def vectors(self, y: Array) -> Array:
        """Reshape an output to `(vectors, width)`. A sample of another width than the others is one vector."""
        has_other_width = y.size % self.width != 0
        shape = (1, -1) if has_other_width else (-1, self.width)
        return y.reshape(shape).astype(np.float64)

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        want_vectors, got_vectors = map(self.vectors, self.pair(want, got))
        mean = self.mean if want_vectors.shape[1] == self.width else self.mean.mean()
        want_centred = want_vectors - mean
        got_centred = got_vectors - mean
        has_direction = want_centred.any(axis=1)
        distances = 1 - cosines(want_centred, got_centred)
        direction_loss = float(distances[has_direction].sum()), float(has_direction.sum())
        return [direction_loss, centred_loss(want_centred, got_centred, mean=0)]

    def proxy_loss(self, want: Outputs, got: Outputs) -> Loss:
        """Double the cosine distance. For a small angle, that is the noise-to-signal ratio."""
        distance, count = self.losses(want, got)[0]
        return 2 * distance, count

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        name = self.outputs[0]
        vectors = self.vectors(want[name])
        mean = self.mean if vectors.shape[1] == self.width else 0
        lengths = np.linalg.norm(vectors - mean, axis=1)
        lengths[lengths == 0] = np.inf  # A vector with no direction gets no weight.
        return {name: noise_like(vectors, rng) / lengths[:, None]}

    def describe_change(self, want: Outputs, got: Outputs) -> str:
        want_vectors, got_vectors = map(self.vectors, self.pair(want, got))
        return f"cosine {cosines(want_vectors, got_vectors).min(initial=1):.4f}"


def _normalized(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, TINY))


def cosines(want: Array, got: Array) -> Array:
    """Return the cosine of each pair of rows. It is exactly 1 for equal rows, even for rows of zeros."""
    products = (_normalized(want) * _normalized(got)).sum(axis=1)
    is_equal = (want == got).all(axis=1)
    return np.asarray(np.where(is_equal, 1, products.clip(-1, 1)))


def neighbours_kept(want: Array, got: Array) -> float | None:
    """Return the percent of vectors whose nearest neighbour is the same in both models, or None for too few."""
    if len(want) < _MIN_VECTORS_FOR_NEIGHBOURS:
        return None
    return 100 * float(np.mean(_nearest_neighbours(want) == _nearest_neighbours(got)))


def _nearest_neighbours(vectors: Array) -> Array:
    similarities = _normalized(vectors) @ _normalized(vectors).T
    np.fill_diagonal(similarities, -np.inf)
    return np.asarray(similarities.argmax(axis=1))


def _width(output: ObservedOutput) -> int:
    return output.shape[output.long_axes[-1]] if output.long_axes else 1


def _has_fixed_width(output: ObservedOutput) -> bool:
    width = _width(output)
    return all(y.size % width == 0 for y in output.samples)


def _is_typical_feature_width(width: int) -> bool:
    """Return whether a width is as round as those of features are. Numbers of classes seldom are."""
    return width >= 64 and width % 32 == 0


def has_embedding_name(output: ObservedOutput) -> bool:
    """Return whether the output's name says that it is an embedding."""
    return output.name_contains("embed", "feat", "hidden", "pool")


def as_embedding(output: ObservedOutput) -> Embedding:
    """Read an output as an embedding, whatever it looks like. Raise an error if it has no fixed width."""
    if not _has_fixed_width(output):
        raise OxqError(f"Output {output.name!r} has no axis of a fixed length, so it cannot be an embedding.")
    width = _width(output)
    if width == 1:
        raise OxqError(f"Output {output.name!r} is one number, so it cannot be an embedding.")
    vectors = np.concatenate([y.reshape(-1, width) for y in output.samples])
    if len(vectors) < _MIN_VECTORS_FOR_A_MEAN:
        return Embedding((output.name,), np.zeros(width))
    return Embedding((output.name,), vectors.mean(axis=0, dtype=np.float64))


def recognise(output: ObservedOutput) -> Embedding | None:
    """Return the task of an output that looks like an embedding, by its name, its last op or its width."""
    width = _width(output)
    if not output.is_real or len(output.long_axes) > 2:
        return None
    if width < _MIN_WIDTH or not _has_fixed_width(output):
        return None
    if has_embedding_name(output) or output.last_op in _NORMS:
        return as_embedding(output)
    if len(output.long_axes) > 1 or output.name_contains("logit", "class", "score", "prob"):
        return None
    # A classifier may end in a Conv and a pool, so neither a layer nor a pool settles it.
    is_pooled_activation = output.last_op in _POOLS and output.values.min() > _LOWEST_ACTIVATION
    if output.last_op in UNARY or is_pooled_activation or _is_typical_feature_width(width):
        return as_embedding(output)
    return None
