"""The interface of a task, and the arithmetic that all tasks share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from oxq.graph import Array
from oxq.measure.sqnr import dot
from oxq.measure.tasks.output_filter import OutputFilter
from oxq.measure.tasks.overlay import Overlay

Outputs = Mapping[str, Array]
#: What was lost, and out of how much: changed decisions and all decisions, or noise and signal.
Loss = tuple[float, float]
#: Keeps a divisor or the argument of a logarithm above zero.
TINY = 1e-30
# A larger whole number is a quantity or an id, and no class.
_MAX_LABEL = 1 << 18


@dataclass(frozen=True)
class Criterion:
    """A bound on the share of something that a faithful model may lose."""

    subject: str
    #: The estimated loss may be about this large.
    max_loss: float
    #: The upper end of its 95% interval may be this large.
    max_upper_bound: float
    #: "decisions" are counted. "cosine" and "power" are shares of the variation between samples.
    unit: str = "decisions"
    #: The samples need not show that a guardrail holds. It spoils a verdict only if they show that it is broken.
    is_guardrail: bool = False

    @property
    def counts_decisions(self) -> bool:
        """Whether its loss is a count of changed decisions."""
        return self.unit == "decisions"


def agreement(subject: str) -> Criterion:
    """Return the usual criterion for decisions: about 95% are kept, and surely 90%."""
    return Criterion(subject, max_loss=0.05, max_upper_bound=0.10)


def guardrail(subject: str, max_loss: float, unit: str = "power") -> Criterion:
    """Return a secondary criterion, which catches what the first cannot see, or a wrong reading of the output."""
    return Criterion(subject, max_loss, max_upper_bound=math.inf, unit=unit, is_guardrail=True)


@dataclass(frozen=True)
class Task(ABC):
    """What some outputs are for, and how to measure what int8 loses of that.

    The methods take one sample's outputs, all finite: `want` from float and `got` from int8.
    """

    kind: ClassVar[str]
    outputs: tuple[str, ...]
    #: The rank of each output. One that a Squeeze has left with fewer axes gets them back in front.
    ranks: tuple[int, ...] = field(default=(), kw_only=True)
    #: Other readings that fit the same outputs. A verdict must hold under them too.
    alternatives: tuple[Task, ...] = field(default=(), kw_only=True)
    #: What is taken out of the output before it is judged.
    output_filter: OutputFilter = field(default=OutputFilter(), kw_only=True)

    @property
    @abstractmethod
    def reading(self) -> str:
        """How the outputs were read, in a few words."""

    @property
    @abstractmethod
    def criteria(self) -> tuple[Criterion, ...]:
        """What a faithful model must meet. The first gives the headline figure."""

    @abstractmethod
    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        """Return what int8 lost on this sample, for each criterion."""

    @abstractmethod
    def proxy_loss(self, want: Outputs, got: Outputs) -> Loss:
        """Return the proxy loss: the noise and the signal of the values that the decisions rest on.

        Unlike a count of decisions it is smooth, so searches compare models by it.
        """

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        """Draw random weights for the outputs, to be backpropagated through the model.

        The mean square of their product with a small error is about the noise of the proxy loss.
        """
        return {name: noise_like(y, rng) for name, y in want.items()}

    def part_losses(self, want: Outputs, got: Outputs) -> Array | None:
        """Return the loss of each part, such as a class, label, channel or tail, or None if there are no parts.

        The result is `(2, parts)`: what was lost, and out of how much.
        """
        return None

    def part_name(self, index: int) -> str:
        """Name a column of `part_losses` for a message."""
        return f"the choices of class {index}"

    def score_margins(self, outputs: Outputs) -> Array | None:
        """Return how far each score lies above the task's threshold, in log-odds, or None if it has none."""
        return None

    def decision_margins(self, outputs: Outputs) -> Array | None:
        """Return those `score_margins` whose change of sign would change a decision."""
        return self.score_margins(outputs)

    def describe_change(self, want: Outputs, got: Outputs) -> str:
        """Say in a few words what int8 changed on this sample."""
        lost, total = self.losses(want, got)[0]
        return f"{lost:g} of {total:g} {self.criteria[0].subject} changed"

    def overlay(self, want: Outputs, got: Outputs) -> Overlay | None:
        """Return the decisions to draw on the sample's picture, or None if they have no place in one."""
        return None

    @property
    def makes_decisions(self) -> bool:
        """Whether its headline figure is a share of decisions that are kept."""
        return self.criteria[0].counts_decisions

    @property
    def needs_equal_shapes(self) -> bool:
        """Whether an int8 output of another shape than float's is wholly lost."""
        return True

    @property
    def mixes_scales(self) -> bool:
        """Whether one quantization scale for the whole output would erase a part of it."""
        return False

    def pair(self, want: Outputs, got: Outputs) -> tuple[Array, Array]:
        """Return the task's first output from each model."""
        name = self.outputs[0]
        return want[name], got[name]


def count_true(flags: Array) -> float:
    """Count the elements that are true, or not zero."""
    return float(np.count_nonzero(flags))


def losses_by_label(labels: Array, is_lost: Array) -> Array | None:
    """Count each label's lost decisions and all of its decisions, as `Task.part_losses` gives them.

    The result is None unless the labels are class indices.
    """
    if labels.dtype.kind not in "biu":
        return None
    if labels.min(initial=0) < 0 or labels.max(initial=0) > _MAX_LABEL:
        return None
    labels = labels.ravel().astype(np.intp)
    lost = np.bincount(labels, weights=is_lost.ravel())
    totals = np.bincount(labels)
    return np.array([lost, totals], float)


def power(values: Array) -> float:
    """Return the sum of squares, computed in float64."""
    flat = values.ravel().astype(np.float64, copy=False)
    return dot(flat, flat)


def noise_like(y: Array, rng: np.random.Generator) -> Array:
    """Draw standard normal noise in the shape of `y`."""
    return rng.standard_normal(y.shape, np.float32)


def centred_loss(want: Array, got: Array, mean: Array | float) -> Loss:
    """Return the power of the error, and that of float's values about their mean, since an offset is no signal."""
    noise = power(want - np.asarray(got, np.float64))
    signal = power(want - mean)
    return noise, signal


def with_rank(y: Array, rank: int) -> Array:
    """Add axes of length 1 in front until the array has this rank."""
    return y.reshape((1,) * (rank - y.ndim) + y.shape)
