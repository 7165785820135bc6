"""A heat map for each channel, whose peak is a point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array
from oxq.measure.tasks.clues import Clues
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
    noise_like,
    power,
)

_CONFIDENT, _NEAR = 0.3, 0.02


@dataclass(frozen=True)
class Keypoints(Task):
    kind = "keypoints"
    threshold: float
    channel_axis: int

    @property
    def reading(self) -> str:
        return f"keypoints, at each heat map's peak over {self.threshold:g}"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return (kept("keypoints"), guard("the peaks", 0.15))

    def maps(self, y: Array) -> Array:
        """`(maps, height, width)`"""
        planes = np.moveaxis(y, self.channel_axis, 1)
        return planes.reshape(-1, *planes.shape[2:])

    def _fates(self, want: Outputs, got: Outputs) -> tuple[Array, Array, Array]:
        """For each map: 0, KEPT, LOST or NEW; and each model's peak, as x and y from 0 to 1."""
        a, b = map(self.maps, self.pair(want, got))
        size = np.array(a.shape[:0:-1])
        (first, sure), (second, also) = peaks(a), peaks(b)
        is_near = np.hypot(*(first - second).T) <= max(_NEAR * size.max(), 1)
        # A peak that only crosses the threshold is the same point. One that fades away or springs up is not.
        is_there, stays = sure > self.threshold, is_near & (also > self.threshold / 2)
        springs_up = (also > 1.5 * self.threshold) & (sure < self.threshold / 2)
        fates = np.select([is_there & stays, is_there, springs_up], [KEPT, LOST, NEW], 0)
        return fates, (first + 0.5) / size, (second + 0.5) / size

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        fates = self._fates(want, got)[0]
        return [(how_many(fates > KEPT), how_many(fates)), self.stand_in(want, got)]

    def parts(self, want: Outputs, got: Outputs) -> Array:
        fates = self._fates(want, got)[0].reshape(len(want[self.outputs[0]]), -1)
        return np.array([(fates == LOST).sum(axis=0), np.isin(fates, (KEPT, LOST)).sum(axis=0)], float)

    def part_name(self, index: int) -> str:
        return f"the peaks of map {index}"

    def stand_in(self, want: Outputs, got: Outputs) -> Loss:
        a, b = self.pair(want, got)
        nearness = (np.maximum(a, b) / self.threshold).clip(0, 1)
        return power(nearness * (a - b)), power(nearness * a)

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        """Away from the peaks an error counts half, since it could raise a new one."""
        y = want[self.outputs[0]]
        return {self.outputs[0]: noise_like(y, rng) * (y / self.threshold).clip(0.5, 1)}

    def marks(self, want: Outputs, got: Outputs) -> Marks:
        fates, first, second = self._fates(want, got)
        points = [(np.tile(first[i], 2), int(fates[i])) for i in np.flatnonzero(np.isin(fates, (KEPT, LOST)))]
        return Marks(boxes=points + [(np.tile(second[i], 2), NEW) for i in np.flatnonzero(fates > KEPT)])


def peaks(maps: Array) -> tuple[Array, Array]:
    """Each map's x and y, and its height there."""
    flat = maps.reshape(len(maps), -1)
    return np.stack(np.divmod(flat.argmax(axis=1), maps.shape[2])[::-1], axis=1), flat.max(axis=1)


def as_keypoints(clues: Clues) -> Keypoints:
    if len(clues.shape) != 4 or not clues.is_real or not clues.values.size:
        raise OxqError(f"Keypoints need heat maps with four axes, but output {clues.name!r} is {list(clues.shape)}.")
    return Keypoints((clues.name,), clues.threshold or _CONFIDENT, clues.channel_axis)


def recognise(clues: Clues) -> Keypoints | None:
    """Several maps that are near zero, but for one small spot at most."""
    if len(clues.shape) != 4 or not clues.is_real or not clues.values.size or clues.shape[clues.channel_axis] < 3:
        return None
    if clues.values.min() < -0.5 or clues.values.max() > 2 or np.median(np.abs(clues.values)) > 0.03:
        return None
    task, spots = as_keypoints(clues), []
    for maps in map(task.maps, clues.samples):
        places, heights = peaks(maps)
        for plane, place, height in zip(maps, places, heights, strict=True):
            if height > task.threshold:
                rows, columns = np.nonzero(plane > height / 2)
                spots.append(np.median(np.hypot(columns - place[0], rows - place[1])) / max(plane.shape))
    return task if min(maps.shape[1:]) >= 8 and spots and np.median(spots) < 0.06 else None
