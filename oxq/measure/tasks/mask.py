"""Independent yes-or-no decisions: a mask, several labels at once, or voice activity."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.clues import Clues, as_rows
from oxq.measure.tasks.task import (
    KEPT,
    LOST,
    NEW,
    Criterion,
    Loss,
    Marks,
    Outputs,
    Task,
    guard,
    how_many,
    kept,
    log_odds,
    near_threshold,
    nearness,
    noise_like,
    off_centre,
    per_probability,
)
from oxq.ops import GATES


@dataclass(frozen=True)
class Mask(Task):
    kind = "mask"
    threshold: float
    is_logits: bool
    channel_axis: int
    #: Its mean, if it might be a bounded quantity after all.
    centre: float | None

    @property
    def reading(self) -> str:
        return f"a mask, on where {'the sigmoid of its logits' if self.is_logits else 'it'} is over {self.threshold:g}"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return (kept("positives"),) if self.centre is None else (kept("positives"), guard("the probabilities", 0.15))

    def _is_on(self, y: Array) -> Array:
        return np.asarray(y > (log_odds(self.threshold) if self.is_logits else self.threshold))

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        first, second = self.pair(want, got)
        a, b = self._is_on(first), self._is_on(second)
        changed = how_many(a != b), how_many(a | b)
        return [changed] if self.centre is None else [changed, off_centre(first, second, self.centre)]

    def parts(self, want: Outputs, got: Outputs) -> Array | None:
        a, b = map(self._is_on, self.pair(want, got))
        if a.ndim < 2:
            return None
        return np.array([as_rows(flags, self.channel_axis).sum(axis=0) for flags in (a & ~b, a)], float)

    def odds(self, outputs: Outputs) -> Array:
        y = outputs[self.outputs[0]]
        return np.ravel((y if self.is_logits else log_odds(y)) - log_odds(self.threshold))

    def part_name(self, index: int) -> str:
        return f"the positives of label {index}"

    def stand_in(self, want: Outputs, got: Outputs) -> Loss:
        return near_threshold(self.odds(want), self.odds(got))

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        y = want[self.outputs[0]]
        weights = nearness((y if self.is_logits else log_odds(y)) - log_odds(self.threshold))
        return {self.outputs[0]: noise_like(y, rng) * weights * (1 if self.is_logits else per_probability(y))}

    def change(self, want: Outputs, got: Outputs) -> str:
        a, b = self.pair(want, got)
        return f"{a.item():.3g} in float, {b.item():.3g} in int8" if a.size == 1 else super().change(want, got)

    def marks(self, want: Outputs, got: Outputs) -> Marks | None:
        a, b = map(self._is_on, self.pair(want, got))
        region = np.select([a & b, a, b], [KEPT, LOST, NEW], 0)
        region = (region.max(self.channel_axis) if region.ndim == 4 else region).squeeze()
        return Marks(region) if region.ndim == 2 else None


def as_mask(clues: Clues) -> Mask:
    is_logits = clues.is_real and not clues.is_probability
    return Mask((clues.name,), clues.threshold or 0.5, is_logits, clues.channel_axis, None)


def recognise(clues: Clues) -> Mask | None:
    values, is_picture = clues.values, len(clues.shape) > 2
    if not values.size or values.dtype.kind not in "biuf":
        return None
    if not clues.is_real:
        return as_mask(clues) if math.prod(clues.shape[1:]) > 1 and values.min() >= 0 and values.max() <= 1 else None
    if clues.is_probability:
        # A picture that a Sigmoid bounds has every shade. A mask is mostly sure.
        undecided = np.mean((values > 0.2) & (values < 0.8))
        is_squashed = clues.last_op in GATES or clues.is_stream or clues.is_called("mask", "prob")
        is_mask = undecided < (0.3 if is_picture else 0.9) if is_squashed else (undecided < 0.1 and values.max() > 0.5)
        return replace(as_mask(clues), centre=float(values.mean())) if is_mask and clues.makes_up_its_mind else None
    if len(clues.shape) == 2 and np.median(values) < -2:
        are_several_on = np.mean((clues.rows(1) > 0).sum(axis=1) > 1) > 0.3 and np.mean(values > 0) < 0.35
        return as_mask(clues) if are_several_on else None
    # Logits lie in two heaps, well away from zero.
    typical = np.median(np.abs(values))
    is_two_sided = values.min() < -2 < 2 < values.max() and typical > 2 and np.mean(np.abs(values) < typical / 4) < 0.08
    is_one_plane = len(clues.shape) > 3 and clues.shape[clues.channel_axis] == 1
    return as_mask(clues) if is_picture and (is_one_plane or clues.is_called("mask")) and is_two_sided else None
