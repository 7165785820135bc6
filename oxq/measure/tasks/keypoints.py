"""Keypoints: a heat map for each channel, whose peak is a point."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array
from oxq.measure.tasks.observed import ObservedOutput
from oxq.measure.tasks.overlay import ABSENT, KEPT, LOST, NEW, Overlay
from oxq.measure.tasks.task import Criterion, Loss, Outputs, Task, agreement, count_true, guardrail, noise_like, power

_DEFAULT_THRESHOLD = 0.3
# How far a peak may move, as a share of the map's longer side. It may always move by one pixel.
_MAX_SHIFT = 0.02
# A peak that only crosses the threshold is the same point. As multiples of it, these are clearly off and clearly on.
_CLEARLY_OFF = 0.5
_CLEARLY_ON = 1.5
# Away from the peaks an error still counts this much, since it could raise a new one.
_BACKGROUND_WEIGHT = 0.5

# What heat maps look like.
_MIN_MAPS = 3
_MIN_SIDE = 8
_VALUE_RANGE = (-0.5, 2)
_MAX_MEDIAN = 0.03
# As a share of the map's longer side.
_MAX_SPOT_RADIUS = 0.06


class _Peaks(NamedTuple):
    #: For each map: x and y, in pixels.
    positions: Array
    heights: Array


@dataclass(frozen=True)
class Keypoints(Task):
    """Heat maps. A keypoint is kept if its peak stays near and does not fade."""

    kind = "keypoints"
    threshold: float
    channel_axis: int

    @property
    def reading(self) -> str:
        return f"keypoints, at each heat map's peak over {self.threshold:g}"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return agreement("keypoints"), guardrail("the peaks", 0.15)

    def heat_maps(self, y: Array) -> Array:
        """Reshape an output to `(maps, height, width)`."""
        planes = np.moveaxis(y, self.channel_axis, 1)
        return planes.reshape(-1, *planes.shape[2:])

    def _statuses(self, want: Outputs, got: Outputs) -> Array:
        """Return ABSENT, KEPT, LOST or NEW for each map."""
        want_maps, got_maps = map(self.heat_maps, self.pair(want, got))
        want_peaks = _peaks(want_maps)
        got_peaks = _peaks(got_maps)
        shifts = np.hypot(*(want_peaks.positions - got_peaks.positions).T)
        max_shift = max(_MAX_SHIFT * max(want_maps.shape[1:]), 1)
        off_level = _CLEARLY_OFF * self.threshold
        on_level = _CLEARLY_ON * self.threshold

        is_present = want_peaks.heights > self.threshold
        stays = (shifts <= max_shift) & (got_peaks.heights > off_level)
        appears = (want_peaks.heights < off_level) & (got_peaks.heights > on_level)
        return np.select([is_present & stays, is_present, appears], [KEPT, LOST, NEW], default=ABSENT)

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        statuses = self._statuses(want, got)
        changed = count_true(np.isin(statuses, (LOST, NEW)))
        return [(changed, count_true(statuses != ABSENT)), self.proxy_loss(want, got)]

    def part_losses(self, want: Outputs, got: Outputs) -> Array:
        batch = len(want[self.outputs[0]])
        statuses = self._statuses(want, got).reshape(batch, -1)
        lost = (statuses == LOST).sum(axis=0)
        totals = np.isin(statuses, (KEPT, LOST)).sum(axis=0)
        return np.array([lost, totals], float)

    def part_name(self, index: int) -> str:
        return f"the peaks of map {index}"

    def proxy_loss(self, want: Outputs, got: Outputs) -> Loss:
        """Compare the maps, with a weight that falls off away from either model's peaks."""
        want_y, got_y = self.pair(want, got)
        weights = (np.maximum(want_y, got_y) / self.threshold).clip(0, 1)
        return power(weights * (want_y - got_y)), power(weights * want_y)

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        name = self.outputs[0]
        y = want[name]
        weights = (y / self.threshold).clip(_BACKGROUND_WEIGHT, 1)
        return {name: noise_like(y, rng) * weights}

    def overlay(self, want: Outputs, got: Outputs) -> Overlay:
        statuses = self._statuses(want, got)
        want_points, got_points = map(self._points, self.pair(want, got))
        boxes = []
        for index in np.flatnonzero(np.isin(statuses, (KEPT, LOST))):
            boxes.append((want_points[index], int(statuses[index])))
        for index in np.flatnonzero(np.isin(statuses, (LOST, NEW))):
            boxes.append((got_points[index], NEW))
        return Overlay(boxes=boxes)

    def _points(self, y: Array) -> Array:
        """Return each map's peak as a box with no extent, in coordinates from 0 to 1."""
        maps = self.heat_maps(y)
        _, height, width = maps.shape
        pixel_centres = _peaks(maps).positions + 0.5
        return np.tile(pixel_centres / [width, height], 2)


def _peaks(maps: Array) -> _Peaks:
    flat = maps.reshape(len(maps), -1)
    rows, columns = np.divmod(flat.argmax(axis=1), maps.shape[2])
    return _Peaks(np.stack([columns, rows], axis=1), flat.max(axis=1))


def _could_be_heat_maps(output: ObservedOutput) -> bool:
    return len(output.shape) == 4 and output.is_real and output.values.size > 0


def _build(output: ObservedOutput) -> Keypoints:
    return Keypoints((output.name,), output.threshold or _DEFAULT_THRESHOLD, output.channel_axis)


def as_keypoints(output: ObservedOutput) -> Keypoints:
    """Read an output as heat maps, whatever it looks like. Raise an error if it cannot hold any."""
    if not _could_be_heat_maps(output):
        raise OxqError(f"Keypoints need heat maps with four axes, but output {output.name!r} is {list(output.shape)}.")
    task = _build(output)
    if np.median(output.values) > task.threshold:
        raise OxqError(
            f"Most of output {output.name!r} lies over {task.threshold:g}, so it holds no heat maps with a peak each. "
            "Find its points with --postprocess, or choose another --threshold or --task."
        )
    return task


def recognise(output: ObservedOutput) -> Keypoints | None:
    """Return the task of an output with several maps that are near zero, but for one small spot at most."""
    if not _could_be_heat_maps(output) or output.shape[output.channel_axis] < _MIN_MAPS:
        return None
    values = output.values
    low, high = _VALUE_RANGE
    if values.min() < low or values.max() > high or np.median(np.abs(values)) > _MAX_MEDIAN:
        return None
    task = _build(output)
    samples = [task.heat_maps(y) for y in output.samples]
    if min(samples[-1].shape[1:]) < _MIN_SIDE:
        return None
    radii = [radius for maps in samples for radius in _spot_radii(maps, task.threshold)]
    return task if radii and np.median(radii) < _MAX_SPOT_RADIUS else None


def _spot_radii(maps: Array, threshold: float) -> list[float]:
    """For each peak over the threshold, return how far from it the pixels over half its height usually lie."""
    radii = []
    peaks = _peaks(maps)
    for plane, (x, y), height in zip(maps, peaks.positions, peaks.heights, strict=True):
        if height > threshold:
            rows, columns = np.nonzero(plane > height / 2)
            distances = np.hypot(columns - x, rows - y)
            radii.append(float(np.median(distances)) / max(plane.shape))
    return radii
