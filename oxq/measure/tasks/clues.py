"""What tells an output's task: the ops before it, its name, and the values that float gives it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from oxq.graph import Array, Graph
from oxq.measure.tasks.views import View
from oxq.ops import REARRANGEMENTS, source_of
from oxq.ops.qdq import DQ, Q

_PASSED = (*REARRANGEMENTS, Q, DQ, "Cast", "Resize", "Dropout", "Slice", "Gather", "Clip", "Min")


@dataclass(frozen=True, eq=False)
class Clues:
    name: str
    #: One array for each of a few samples.
    samples: list[Array]
    graph: Graph
    is_stream: bool = False
    #: As a probability, if the user gave one.
    threshold: float | None = None
    #: The samples have no padding any more, but still hold its baseline, which `added` is without.
    view: View = field(default_factory=View)
    added: list[Array] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        return max((y.shape for y in self.samples), key=math.prod)

    @cached_property
    def values(self) -> Array:
        """A sample of them, if there are many."""
        stride = sum(y.size for y in self.samples) // 500_000 | 1
        return np.concatenate([y.ravel()[::stride] for y in self.samples])

    @property
    def is_real(self) -> bool:
        """Floats, or codes that stand for them."""
        dtype = self.samples[0].dtype
        return dtype.kind == "f" or (dtype.kind in "iu" and self.graph.producer(self.name, Q) is not None)

    @property
    def is_probability(self) -> bool:
        return self.is_real and self.values.size > 0 and is_probability(self.values)

    @property
    def makes_up_its_mind(self) -> bool:
        """Probabilities fall on both sides of one half, or are sure. A score that a Sigmoid bounds need not."""
        values = self.values
        return bool(values.min() < 0.5 < values.max() or np.median(np.minimum(values, 1 - values)) < 0.05)

    @cached_property
    def last_op(self) -> str:
        """The last that shapes its values. A bias or a scale counts with the op before it."""
        tensor = self.name
        while node := self.graph.producer(source_of(self.graph, tensor, _PASSED)):
            computed = [name for name in node.inputs if name and not self._is_constant(name)]
            if node.op not in ("Add", "Sub", "Mul", "Div") or len(computed) != 1:
                return node.op.rpartition(":")[2].removeprefix("QLinear").replace("QGemm", "Gemm")
            tensor = computed[0]
        return ""

    def _is_constant(self, tensor: str) -> bool:
        return source_of(self.graph, tensor, _PASSED) in self.graph.constants

    @property
    def is_residual(self) -> bool:
        """Whether the graph itself adds the baseline to a correction."""
        node = self.graph.producer(source_of(self.graph, self.name, _PASSED), "Add", "Sub")
        return bool(node and self.view.baseline in (source_of(self.graph, name, _PASSED) for name in node.inputs))

    def follows(self, *ops: str) -> bool:
        return any(node.op in ops for node in self.graph.between((), [self.name]))

    def is_called(self, *words: str) -> bool:
        return any(word in self.name.lower() for word in words)

    @property
    def channel_axis(self) -> int:
        """Of a picture or a volume: 1 or -1. Otherwise -1."""
        shape = self.shape
        if len(shape) < 4 or shape[1] == shape[2] != shape[-1]:
            return -1
        return 1 if shape[-1] == shape[-2] or shape[1] < shape[-1] else -1

    def rows(self, axis: int) -> Array:
        """All samples as `(places, length of that axis)`."""
        length = self.shape[axis]
        fitting = [y for y in self.samples if y.size and y.shape[axis] == length]
        return np.concatenate([np.zeros((0, length)), *(as_rows(y, axis) for y in fitting)])


def as_rows(y: Array, axis: int) -> Array:
    return np.moveaxis(y, axis, -1).reshape(-1, y.shape[axis])


def is_probability(values: Array) -> bool:
    """A quantized one can overshoot by a step."""
    return bool(values.min(initial=0) >= -0.01 and values.max(initial=0) <= 1.01)
