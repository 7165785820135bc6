"""Anything that makes no decision. Each part is held against its own spread."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.clues import Clues, as_rows
from oxq.measure.tasks.task import Criterion, Loss, Outputs, Task, guard, noise_like, off_centre, power

# An error of a tenth of the spread is 20 dB, and one of a fifth is 14.
_GOOD, _TOLERABLE = 0.01, 0.04
# Columns whose sizes differ by more than this ratio belong to different parts.
_GAP, _FEW_COLUMNS, _MOST_COLUMNS = 8, 16, 512
# In deviations. What lies further out is often the point of an output, and is the first to be clipped.
_TAILS = np.array([2.5, -2.5, 3.5, -3.5])
_LEAST_SAMPLES = 8


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    columns: Array | slice
    #: Its usual power in one sample.
    spread: float


@dataclass(frozen=True, eq=False)
class Values(Task):
    kind = "values"
    #: The axis along which its parts lie, and its length.
    axis: int
    length: int
    groups: tuple[Part, ...]
    #: What all samples share, which is no signal: for each element if the shape is fixed, or else each column.
    centre: Array
    #: About that, for each channel.
    deviation: Array
    channel_axis: int
    #: The mean logarithm, if the model ends in an Exp. Its small values then matter as much as its large ones.
    log_centre: float | None = None

    @property
    def reading(self) -> str:
        what = f"what it adds to {self.view.baseline!r}" if self.view.baseline else "values"
        return what if len(self.groups) == 1 else f"{what}, in {len(self.groups)} parts of different sizes"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        criteria = [Criterion(part.name, _GOOD, _TOLERABLE, "power") for part in self.groups]
        return (*criteria, *([] if self.log_centre is None else [guard("the logarithms", _TOLERABLE)]))

    @property
    def mixes_scales(self) -> bool:
        return len(self.groups) > 1

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        a, b = self.pair(want, got)
        has_parts = self.mixes_scales and a.shape[self.axis] == self.length
        signal, error = a - (self.centre if self._fits(a) else self.centre.mean()), a - b.astype(np.float64)
        losses = []
        for part in self.groups:
            own, off = (as_rows(y, self.axis)[:, part.columns] if has_parts else y for y in (signal, error))
            losses.append((power(off), power(own)))
        if self.log_centre is not None:
            losses.append(off_centre(_logarithm(a), _logarithm(b), self.log_centre))
        return losses

    def parts(self, want: Outputs, got: Outputs) -> Array | None:
        """For each channel: its error against its spread, and how much of each tail beyond its start is lost."""
        if not (first := want[self.outputs[0]]).ndim or not self._fits(first):
            return None
        a, b = ((y - self.centre) / self.deviation for y in self.pair(want, got))
        a, b = (as_rows(y, self.channel_axis).reshape(-1, self.deviation.size) for y in (a, b))
        rows, channels = np.nonzero(np.maximum(np.abs(a), np.abs(b)) > _TAILS[0])
        lost: list[Array] = [np.square(a - b).mean(axis=0)]
        totals: list[Array] = [np.ones(a.shape[1])]
        for start in _TAILS:
            beyond = (np.maximum(np.sign(start) * (y[rows, channels] - start), 0) for y in (a, b))
            ours, theirs = (np.bincount(channels, each, a.shape[1]) for each in beyond)
            lost.append(ours - theirs)
            totals.append(ours)
        return np.array([np.concatenate(lost), np.concatenate(totals)])

    def part_name(self, index: int) -> str:
        tail, channel = divmod(index, self.deviation.size)
        what = ("the values", "the highest values", "the lowest values")[tail and 2 - tail % 2]
        return f"{what} of channel {channel}" if self.deviation.size > 1 else what

    def _fits(self, y: Array) -> bool:
        shape = self.centre.shape
        return len(shape) == y.ndim and all(size in (1, own) for size, own in zip(shape, y.shape, strict=True))

    def stand_in(self, want: Outputs, got: Outputs) -> Loss:
        losses = np.array(self.losses(want, got)[: len(self.groups)])
        noise, signal = np.mean(losses / [[part.spread] for part in self.groups], axis=0)
        return float(noise), float(signal)

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        probe = noise_like(want[self.outputs[0]], rng)
        if not (self.mixes_scales and probe.shape[self.axis] == self.length):
            return {self.outputs[0]: probe / np.sqrt(self.groups[0].spread)}
        for part in self.groups:
            np.moveaxis(probe, self.axis, 0)[part.columns] /= np.sqrt(len(self.groups) * part.spread)
        return {self.outputs[0]: probe}

    def change(self, want: Outputs, got: Outputs) -> str:
        a, b = (y.astype(np.float64) for y in self.pair(want, got))
        return f"largest error {np.abs(a - b).max(initial=0):.3g}, in values up to {np.abs(a).max(initial=0):.3g}"


def as_values(clues: Clues) -> Values:
    samples = [y.astype(np.float64) for y in clues.samples if y.size] or [np.zeros((1,) * len(clues.shape))]
    fixed = [axis for axis in range(1, samples[0].ndim) if len({y.shape[axis] for y in samples}) == 1]
    centre = _centre(samples, fixed)
    centred = [y - centre for y in samples]
    long_axes = [axis for axis in range(1, samples[0].ndim) if any(y.shape[axis] > 1 for y in samples)]
    is_one_row = len(long_axes) == 1 and long_axes[0] in fixed and samples[0].shape[long_axes[0]] <= _MOST_COLUMNS
    channel_axis = long_axes[0] if is_one_row else clues.channel_axis
    channels = [axis for axis in fixed if axis == channel_axis % samples[0].ndim]
    log_centre = float(_logarithm(clues.values).mean()) if clues.last_op == "Exp" and clues.values.size else None
    squares = _centre([np.square(y) for y in centred], channels)
    deviation = np.sqrt(np.maximum(squares, np.median(squares) / 4 or 1))  # An idle channel's is no measure.
    for axis in reversed(fixed):
        if not 1 < (length := samples[0].shape[axis]) <= _MOST_COLUMNS:
            continue
        table = np.concatenate([as_rows(y, axis) for y in centred])
        if len(groups := _by_size(table, clues.rows(axis))) > 1:
            parts = tuple(_part(_named(columns), columns, table[:, columns], len(samples)) for columns in groups)
            return Values((clues.name,), axis, length, parts, centre, deviation, channel_axis, log_centre)
    whole = np.concatenate([y.ravel() for y in centred])
    parts = (_part("the values", slice(None), whole, len(samples)),)
    return Values((clues.name,), 0, 0, parts, centre, deviation, channel_axis, log_centre)


def _logarithm(y: Array) -> Array:
    return np.log(np.abs(y, dtype=np.float64) + np.finfo(np.float32).tiny)


def _centre(samples: list[Array], fixed: list[int]) -> Array:
    """The mean over every axis but those whose length is fixed. A few samples give only one number."""
    kept = fixed if len(samples) >= _LEAST_SAMPLES else []
    others = tuple(axis for axis in range(samples[0].ndim) if axis not in kept)
    return np.asarray(np.mean([y.mean(axis=others, keepdims=True) for y in samples], axis=0))


def _part(name: str, columns: Array | slice, centred: Array, samples: int) -> Part:
    return Part(name, columns, power(centred) / samples or 1)


def _by_size(centred: Array, values: Array) -> list[Array]:
    """A column that is constant, or mostly zero as an idle channel is, stays with the largest."""
    if len(centred) < _LEAST_SAMPLES:
        return []
    sizes = np.sqrt(np.square(centred).mean(axis=0))
    is_live = (sizes > 1e-5 * np.abs(values).mean(axis=0)) & ((values != 0).mean(axis=0) > 0.5)
    sizes = np.where(is_live, sizes, sizes.max())
    groups: list[list[int]] = []
    for column in np.argsort(sizes, kind="stable").tolist():
        # Many channels have every size in between, so there only a gap parts them.
        if groups and sizes[column] <= _GAP * sizes[groups[-1][0 if len(sizes) <= _FEW_COLUMNS else -1]]:
            groups[-1].append(column)
        else:
            groups.append([column])
    return [np.sort(group) for group in groups]


def _named(columns: Array) -> str:
    if len(columns) == 1:
        return f"column {columns[0]}"
    if np.ptp(columns) + 1 == len(columns):
        return f"columns {columns[0]} to {columns[-1]}"
    return f"{len(columns)} columns from {columns[0]} on"
