"""Take out of an output what a model deserves no credit for: padding, and an input that it only hands on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oxq.graph import Array

# An output whose mean squared distance from an input is under this share of its variance is mostly that input.
_MAX_CORRECTION_SHARE = 0.25


@dataclass(frozen=True)
class OutputFilter:
    """The inputs that say what to take out of an output. It is false if there are none."""

    #: The input that tells a sequence's real positions from its padding.
    mask: str = ""
    #: The input that the output is a correction of.
    baseline: str = ""

    def __bool__(self) -> bool:
        return bool(self.mask or self.baseline)

    def padding_only(self) -> OutputFilter:
        """Return the filter that drops the padding and leaves the baseline in."""
        return OutputFilter(mask=self.mask)

    def apply(self, feed: Mapping[str, Array], y: Array) -> Array:
        """Subtract the baseline from an output and drop its padding, where the shapes in `feed` allow it."""
        if self.baseline and feed[self.baseline].shape == y.shape:
            y = y - feed[self.baseline]
        if self.mask and feed[self.mask].shape == y.shape[:2]:
            is_marked = feed[self.mask] != 0
            marks_padding = "pad" in self.mask.lower()
            is_real = ~is_marked if marks_padding else is_marked
            y = y[is_real][None]
        return y


def find_filter(feeds: Sequence[Mapping[str, Array]], outputs: Sequence[Array]) -> OutputFilter:
    """Find the filter for an output, from its value on each of these feeds."""
    inputs = {name: [feed[name] for feed in feeds] for name in feeds[0]}
    masks = (name for name in inputs if _is_padding_mask(name, inputs[name], outputs))
    baselines = (name for name in inputs if _is_baseline(inputs[name], outputs))
    return OutputFilter(mask=next(masks, ""), baseline=next(baselines, ""))


def _is_padding_mask(name: str, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
    if "mask" not in name.lower():
        return False
    if outputs[0].ndim <= 2 and outputs[0].dtype.kind == "f":
        return False  # An embedding may happen to be as wide as its sequence is long.
    for x, y in zip(inputs, outputs, strict=True):
        if x.ndim != 2 or x.shape != y.shape[:2] or not np.isin(x, (0, 1)).all():
            return False
    return True


def _is_baseline(inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
    for x, y in zip(inputs, outputs, strict=True):
        if x.shape != y.shape or x.dtype.kind != "f" or y.dtype.kind != "f":
            return False
    all_inputs = np.concatenate([x.ravel() for x in inputs])
    all_outputs = np.concatenate([y.ravel() for y in outputs])
    if not all_outputs.size:
        return False
    distance = np.mean(np.square(all_outputs - all_inputs, dtype=np.float64))
    return bool(distance and distance < _MAX_CORRECTION_SHARE * all_outputs.var(dtype=np.float64))
