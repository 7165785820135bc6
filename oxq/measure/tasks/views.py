"""What is no merit of a model: the places that only pad a sample, and an input that it hands on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oxq.graph import Array

# An output whose distance from an input is under this share of its variance is mostly that input.
_MOSTLY_INPUT = 0.25


@dataclass(frozen=True)
class View:
    #: The input that marks a sequence's real places.
    mask: str = ""
    #: The input that the output is a correction of.
    baseline: str = ""

    def __bool__(self) -> bool:
        return bool(self.mask or self.baseline)

    def of(self, feed: Mapping[str, Array], y: Array) -> Array:
        if self.baseline and feed[self.baseline].shape == y.shape:
            y = y - feed[self.baseline]
        if self.mask and feed[self.mask].shape == y.shape[:2]:
            y = y[(feed[self.mask] != 0) != ("pad" in self.mask.lower())][None]
        return y


def view_for(feeds: Sequence[Mapping[str, Array]], samples: Sequence[Array]) -> View:
    """Find the view for an output, from its values on the samples that those feeds hold."""

    def is_mask(name: str) -> bool:
        pairs = zip((feed[name] for feed in feeds), samples, strict=True)
        fits = all(x.ndim == 2 and x.shape == y.shape[:2] and np.isin(x, (0, 1)).all() for x, y in pairs)
        # An embedding may be as wide as its sequence is long.
        return fits and "mask" in name.lower() and (samples[0].ndim > 2 or samples[0].dtype.kind != "f")

    def is_baseline(name: str) -> bool:
        pairs = list(zip((feed[name] for feed in feeds), samples, strict=True))
        if not all(x.shape == y.shape and x.dtype.kind == y.dtype.kind == "f" for x, y in pairs):
            return False
        inputs, outputs = (np.concatenate([each.ravel() for each in side]) for side in zip(*pairs, strict=True))
        distance = np.mean(np.square(outputs - inputs, dtype=np.float64)) if outputs.size else 0
        return bool(distance and distance < _MOSTLY_INPUT * outputs.var(dtype=np.float64))

    return View(next(filter(is_mask, feeds[0]), ""), next(filter(is_baseline, feeds[0]), ""))
