"""An answer that is a stretch of the input: two outputs score each token as its start, and as its end."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oxq.graph import Array
from oxq.measure.tasks.classes import MIN_LOG_PROBABILITY, Classes
from oxq.measure.tasks.observed import ObservedOutput, Purpose
from oxq.measure.tasks.output_filter import OutputFilter, padding_mask_of
from oxq.measure.tasks.task import Outputs
from oxq.models.names import words_of

# In tokens. It is the limit of SQuAD's usual evaluation.
_LONGEST_SPAN = 30
_IMPOSSIBLE = -1e4


@dataclass(frozen=True)
class Span(Classes):
    """Each span is a class, whose logit is that of its start plus that of its end."""

    has_probabilities: bool = False

    @property
    def reading(self) -> str:
        return "one span, from its start and its end"

    @property
    def _decisions(self) -> str:
        return "spans"

    def pair(self, want: Outputs, got: Outputs) -> tuple[Array, Array]:
        """Return each model's logits, as `(samples, starts × lengths)`."""
        return self._span_logits(want), self._span_logits(got)

    def _span_logits(self, outputs: Outputs) -> Array:
        starts, ends = (self._token_logits(outputs[name]) for name in self.outputs)
        ends = np.pad(ends, [(0, 0), (0, _LONGEST_SPAN - 1)], constant_values=_IMPOSSIBLE)
        sums = starts[:, :, None] + sliding_window_view(ends, _LONGEST_SPAN, axis=1)
        return np.asarray(sums.reshape(len(sums), -1))

    def _token_logits(self, y: Array) -> Array:
        rows = y.reshape(len(y), -1).astype(np.float64)
        return np.log(rows.clip(min=math.exp(MIN_LOG_PROBABILITY))) if self.has_probabilities else rows

    def part_losses(self, want: Outputs, got: Outputs) -> None:
        """A place in one text is not the same class as that place in another."""

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        form = "probabilities" if self.has_probabilities else "logits"
        return {name: Classes((name,), form, axis=1).probe(want, rng)[name] / math.sqrt(2) for name in self.outputs}

    def describe_change(self, want: Outputs, got: Outputs) -> str:
        spans = []
        for choices in self.both_choices(want, got):
            start, more = divmod(int(choices[0]), _LONGEST_SPAN)
            spans.append(f"{start} to {start + more}")
        return f"tokens {spans[0]} in float, {spans[1]} in int8"


def find_span(outputs: Sequence[ObservedOutput]) -> Span | None:
    """Return the task of the two outputs that are a span's start and end, if there are such."""
    start = _find_edge(outputs, "start", Purpose.SPAN_START)
    end = _find_edge(outputs, "end", Purpose.SPAN_END)
    if not start or not end or start is end or start.shape != end.shape:
        return None
    padding = OutputFilter(mask=start.output_filter.mask or padding_mask_of(start.feeds, start.samples))
    return Span((start.name, end.name), "logits", has_probabilities=start.is_probability, output_filter=padding)


def _find_edge(outputs: Sequence[ObservedOutput], word: str, purpose: Purpose) -> ObservedOutput | None:
    for output in outputs:
        is_named = word in words_of(output.name) and (output.is_per_token or output.name_contains("logit"))
        if (is_named or output.purpose is purpose) and output.is_real and output.long_axes == [1]:
            return output
    return None
