"""What a model's outputs are for, and what it means to keep that."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.views import View

Outputs = Mapping[str, Array]
#: What was lost, and out of how much.
Loss = tuple[float, float]
# A larger whole number is a quantity or an id, and no class.
_MOST_LABELS = 1 << 18


@dataclass(frozen=True)
class Criterion:
    """A bound on the share that is lost."""

    subject: str
    #: A faithful model loses about this much at most, and the evidence must rule out `tolerable`.
    good: float
    tolerable: float
    #: "decisions" are counted. "cosine" and "power" are shares of the spread between samples.
    unit: str = "decisions"
    #: A guard needs no proof. It spoils a verdict where the samples show that it is broken.
    is_guard: bool = False


def kept(subject: str) -> Criterion:
    return Criterion(subject, good=0.05, tolerable=0.10)


def guard(subject: str, good: float, unit: str = "power") -> Criterion:
    """Against what the task's own count cannot see, and against a wrong reading of the output."""
    return Criterion(subject, good, math.inf, unit, is_guard=True)


@dataclass(frozen=True)
class Marks:
    """What became of one sample's decisions, to draw on its picture. Places run from 0 to 1, or count its pixels."""

    #: For each pixel: 0, KEPT, LOST or NEW.
    region: Array | None = None
    #: Left, top, right, bottom. A point has no extent.
    boxes: list[tuple[Array, int]] = field(default_factory=list)


KEPT, LOST, NEW = 1, 2, 3


@dataclass(frozen=True)
class Task(ABC):
    """The methods take one sample's outputs: float's, then int8's, both finite."""

    kind: ClassVar[str]
    outputs: tuple[str, ...]
    #: Of each output. One that a Squeeze has left with fewer axes gets them back in front.
    ranks: tuple[int, ...] = field(default=(), kw_only=True)
    #: Other readings that fit the same outputs. A verdict must hold under them too.
    rivals: tuple[Task, ...] = field(default=(), kw_only=True)
    #: What is taken out of the output before it is judged.
    view: View = field(default=View(), kw_only=True)

    @property
    @abstractmethod
    def reading(self) -> str:
        """How the outputs were read, in a few words."""

    @property
    @abstractmethod
    def criteria(self) -> tuple[Criterion, ...]:
        """The first gives the headline figure."""

    @abstractmethod
    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        """One for each criterion."""

    @abstractmethod
    def stand_in(self, want: Outputs, got: Outputs) -> Loss:
        """Noise and signal of what the decisions rest on. Unlike a count, it is smooth, so searches compare by it."""

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        """Random weights, whose product with a small error has about the stand-in's noise as its mean square."""
        return {name: noise_like(y, rng) for name, y in want.items()}

    def parts(self, want: Outputs, got: Outputs) -> Array | None:
        """For each class, label, channel or tail: what was lost, and of how much, as two rows. None may vanish."""
        return None

    def odds(self, outputs: Outputs) -> Array | None:
        """For a task with a threshold: how far each score lies above it, in log-odds."""
        return None

    def margins(self, outputs: Outputs) -> Array | None:
        """The `odds` of those scores whose crossing would change a decision."""
        return self.odds(outputs)

    def part_name(self, index: int) -> str:
        return f"the choices of class {index}"

    def change(self, want: Outputs, got: Outputs) -> str:
        lost, total = self.losses(want, got)[0]
        return f"{lost:g} of {total:g} {self.criteria[0].subject} changed"

    def marks(self, want: Outputs, got: Outputs) -> Marks | None:
        return None

    @property
    def needs_equal_shapes(self) -> bool:
        return True

    @property
    def mixes_scales(self) -> bool:
        """Whether one grid for the whole output would erase a part of it."""
        return False

    def pair(self, want: Outputs, got: Outputs) -> tuple[Array, Array]:
        return want[self.outputs[0]], got[self.outputs[0]]


def how_many(flags: Array) -> float:
    return float(np.count_nonzero(flags))


def by_label(labels: Array, is_lost: Array) -> Array | None:
    """Count the decisions of each label, as `Task.parts` gives them."""
    if labels.dtype.kind not in "biu" or labels.min(initial=0) < 0 or labels.max(initial=0) > _MOST_LABELS:
        return None
    labels = labels.ravel().astype(np.intp)
    return np.array([np.bincount(labels, is_lost.ravel()), np.bincount(labels)], float)


def power(values: Array) -> float:
    flat = values.ravel().astype(np.float64)
    return float(np.einsum("i,i", flat, flat))  # Not `@`: BLAS would wake threads that compete with the sessions.


def noise_like(y: Array, rng: np.random.Generator) -> Array:
    return rng.standard_normal(y.shape, np.float32)


def off_centre(want: Array, got: Array, centre: Array | float) -> Loss:
    """The error's power, and that of what differs between samples."""
    return power(want - np.asarray(got, np.float64)), power(want - centre)


def with_rank(y: Array, rank: int) -> Array:
    return y.reshape((1,) * (rank - y.ndim) + y.shape)


def log_odds(probabilities: Array | float) -> Array:
    p = np.clip(np.asarray(probabilities, np.float64), 1e-7, 1 - 1e-7)
    return np.asarray(np.log(p / (1 - p)))


# In log-odds from a threshold. Further off than this, a score is as good as certain.
_REACH = 6.0


def near_threshold(want: Array, got: Array) -> Loss:
    """From log-odds less the threshold's. The many scores that are surely off add to neither noise nor signal."""
    a, b = want.clip(-_REACH, _REACH), got.clip(-_REACH, _REACH)
    return power(a - b), power(a + _REACH)


def nearness(odds: Array) -> Array:
    """How much a small error counts in log-odds this far from the threshold: from 1, down to 0 out of reach."""
    return np.asarray(np.clip(1.5 - np.abs(odds) / _REACH, 0, 1))


def per_probability(p: Array) -> Array:
    """The derivative of the log-odds."""
    return np.asarray(1 / np.maximum(p * (1 - p), 1e-5))
