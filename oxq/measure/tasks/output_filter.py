"""Take out of an output what a model deserves no credit for: padding, and an input that it only hands on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.baseline import Baseline


@dataclass(frozen=True)
class OutputFilter:
    """What to take out of an output. It is false if that is nothing."""

    #: The input that tells a sequence's real positions from its padding.
    mask: str = ""
    #: The trivial answer that the output is a correction of.
    baseline: Baseline | None = None
    #: The axis of logits whose mean is taken out, since a softmax ignores it.
    centred_axis: int | None = None

    def __bool__(self) -> bool:
        return self != OutputFilter()

    def padding_only(self) -> OutputFilter:
        """Return the filter that drops the padding and leaves the baseline in."""
        return OutputFilter(mask=self.mask)

    def apply(self, feed: Mapping[str, Array], y: Array) -> Array:
        """Take all of that out of an output, where the shapes in `feed` allow it."""
        if self.baseline:
            y = self.baseline.subtracted(feed, y)
        if self.centred_axis is not None:
            y = y - y.mean(self.centred_axis, keepdims=True)
        if self.mask and feed[self.mask].shape == y.shape[:2]:
            is_marked = feed[self.mask] != 0
            marks_padding = "pad" in self.mask.lower()
            is_real = ~is_marked if marks_padding else is_marked
            y = y[is_real][None]
        return y


def find_padding(feeds: Sequence[Mapping[str, Array]], outputs: Sequence[Array]) -> OutputFilter:
    """Return the filter that drops an output's padding, from its value on each of these feeds."""
    # An embedding may happen to be as wide as its sequence is long.
    may_be_an_embedding = outputs[0].ndim <= 2 and outputs[0].dtype.kind == "f"
    return OutputFilter(mask="" if may_be_an_embedding else padding_mask_of(feeds, outputs))


def padding_mask_of(feeds: Sequence[Mapping[str, Array]], outputs: Sequence[Array]) -> str:
    """Name the input that marks an output's padding, or return an empty name."""
    names = (name for name in feeds[0] if "mask" in name.lower())
    return next((name for name in names if _marks_places([feed[name] for feed in feeds], outputs)), "")


def _marks_places(inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
    for x, y in zip(inputs, outputs, strict=True):
        if x.ndim != 2 or x.shape != y.shape[:2] or not np.isin(x, (0, 1)).all():
            return False
    return True
