"""What is known of one output when its task is chosen: its name, the ops before it, and float's values for it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

import numpy as np

from oxq.graph import Array, Feed, Graph
from oxq.measure.tasks.output_filter import OutputFilter
from oxq.ops import REARRANGEMENTS, source_of
from oxq.ops.qdq import DQ, Q

# These leave the meaning of the values as it is.
_TRANSPARENT_OPS = (*REARRANGEMENTS, Q, DQ, "Cast", "Resize", "Dropout", "Slice", "Gather", "Clip", "Min")
_ARITHMETIC_OPS = ("Add", "Sub", "Mul", "Div")
_ENOUGH_VALUES = 500_000
# A probability this near to 0 or 1 is a confident one.
_CONFIDENT_DISTANCE = 0.05
# A quantized probability can overshoot by a step.
_PROBABILITY_RANGE = (-0.01, 1.01)


class Purpose(Enum):
    """What the user has said that an output is for, in any way but `--task`."""

    CLASSES = auto()
    #: Each score is a decision of its own.
    YES_OR_NO = auto()
    VALUES = auto()
    ORDER = auto()
    SPAN_START = auto()
    SPAN_END = auto()


@dataclass(frozen=True, eq=False)
class ObservedOutput:
    """One output of the float model, as seen on a few samples."""

    name: str
    #: One array for each sample, without its padding.
    samples: list[Array]
    #: For what the user's post-processing gives, this is an empty one.
    graph: Graph
    #: The inputs of each sample.
    feeds: Sequence[Feed]
    is_stream: bool = False
    purpose: Purpose | None = None
    #: As a probability, if the user gave one.
    threshold: float | None = None
    output_filter: OutputFilter = field(default_factory=OutputFilter)
    #: If the filter has a baseline: each sample less that.
    corrections: list[Array] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the largest sample."""
        return max((y.shape for y in self.samples), key=math.prod)

    @property
    def is_postprocessed(self) -> bool:
        """Whether the user's own function gives it, rather than the model."""
        return self.name not in self.graph.outputs

    @property
    def is_one_number(self) -> bool:
        """Whether each sample has a single value."""
        if len(self.shape) > 1:
            return math.prod(self.shape[1:]) == 1
        return self.shape in ((), (1,))

    @property
    def token_input(self) -> str:
        """The name of the input that holds tokens. It is empty if there is none."""
        return token_input_of(self.feeds[0])

    @property
    def is_per_token(self) -> bool:
        """Whether it has a result for each token of the input."""
        if not self.token_input:
            return False
        pairs = zip(self.feeds, self.samples, strict=True)
        has_their_length = all(feed[self.token_input].shape == y.shape[:2] for feed, y in pairs)
        return has_their_length or bool(self.output_filter.mask)

    @property
    def varying_axes(self) -> list[int]:
        """The axes whose length differs between samples."""
        return [axis for axis in range(len(self.shape)) if len({y.shape[axis] for y in self.samples}) > 1]

    @property
    def long_axes(self) -> list[int]:
        """The axes after the first that are longer than 1."""
        return [axis for axis, size in enumerate(self.shape) if axis > 0 and size > 1]

    @property
    def channel_axis(self) -> int:
        """The likely channel axis of a picture or a volume, 1 or -1. For anything else it is -1."""
        shape = self.shape
        if len(shape) < 4:
            return -1
        # Two equal sizes side by side are a height and a width. Failing that, channels are the fewer.
        if shape[1] == shape[2] != shape[-1]:
            return -1
        if shape[-1] == shape[-2]:
            return 1
        return 1 if shape[1] < shape[-1] else -1

    @property
    def is_colour_picture(self) -> bool:
        """Whether it has four axes and three channels."""
        return len(self.shape) == 4 and self.shape[self.channel_axis] == 3

    @cached_property
    def values(self) -> Array:
        """The values of all samples in one vector, thinned out if there are many."""
        total = sum(y.size for y in self.samples)
        stride = (total // _ENOUGH_VALUES) | 1  # An odd stride seldom keeps to one channel.
        return np.concatenate([y.ravel()[::stride] for y in self.samples])

    def rows(self, axis: int) -> Array:
        """Return all samples as one table, `(positions, length of that axis)`. Any of another length are left out."""
        length = self.shape[axis]
        tables = [as_rows(y, axis) for y in self.samples if y.size and y.shape[axis] == length]
        return np.concatenate([np.zeros((0, length)), *tables])

    @property
    def is_real(self) -> bool:
        """Whether it holds real numbers: floats, or the quantized codes that stand for them."""
        kind = self.samples[0].dtype.kind
        if kind in "iu":
            return self.graph.producer(self.name, Q) is not None
        return kind == "f"

    @property
    def is_probability(self) -> bool:
        """Whether it holds real numbers from 0 to 1."""
        return self.is_real and self.values.size > 0 and is_probability(self.values)

    @property
    def straddles_one_half(self) -> bool:
        """Whether it has values on both sides of 0.5."""
        return bool(self.values.min() < 0.5 < self.values.max())

    @property
    def is_decisive(self) -> bool:
        """Whether its probabilities fall on both sides of 0.5, or are mostly confident.

        A score that a Sigmoid merely bounds need do neither.
        """
        distances = np.minimum(self.values, 1 - self.values)
        return self.straddles_one_half or bool(np.median(distances) < _CONFIDENT_DISTANCE)

    @cached_property
    def last_op(self) -> str:
        """The last op that gives its values their meaning. A constant bias or scale counts with the op before it."""
        tensor = self.name
        while node := self.graph.producer(self._source_of(tensor)):
            computed = [name for name in node.inputs if name and not self._is_constant(name)]
            is_bias_or_scale = node.op in _ARITHMETIC_OPS and len(computed) == 1
            if not is_bias_or_scale:
                return _float_op_name(node.op)
            tensor = computed[0]
        return ""

    def follows(self, *ops: str) -> bool:
        """Return whether any of these ops takes part in computing it."""
        return any(node.op in ops for node in self.graph.between((), [self.name]))

    def name_contains(self, *words: str) -> bool:
        """Return whether its name contains any of these lower-case words."""
        return any(word in self.name.lower() for word in words)

    def _source_of(self, tensor: str) -> str:
        return source_of(self.graph, tensor, _TRANSPARENT_OPS)

    def _is_constant(self, tensor: str) -> bool:
        return self._source_of(tensor) in self.graph.constants


def token_input_of(feed: Feed) -> str:
    """Name the input that has a row of token ids for each sample, or return an empty name."""
    for name, x in feed.items():
        is_about_tokens = any(word in name.lower() for word in ("mask", "type", "segment", "position"))
        if x.dtype.kind in "iu" and x.itemsize >= 4 and x.ndim == 2 and x.size and not is_about_tokens:
            return name
    return ""


def _float_op_name(op: str) -> str:
    """Drop an op's domain, and name a quantized operator after its float form."""
    name = op.rpartition(":")[2]
    return name.removeprefix("QLinear").replace("QGemm", "Gemm")


def as_rows(y: Array, axis: int) -> Array:
    """Reshape an array to `(positions, length of that axis)`."""
    return np.moveaxis(y, axis, -1).reshape(-1, y.shape[axis])


def is_probability(values: Array) -> bool:
    """Return whether all values lie from 0 to 1, give or take a rounding."""
    low, high = _PROBABILITY_RANGE
    return bool(values.min(initial=0) >= low and values.max(initial=0) <= high)
