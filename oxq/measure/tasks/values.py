"""Anything that makes no decision. Each part is held against its own spread."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.clues import Clues, as_rows
from oxq.measure.tasks.task import Criterion, Loss, Outputs, Task, power

# An error of a tenth of the spread is 20 dB, and one of a fifth is 14.
_GOOD, _TOLERABLE = 0.01, 0.04
# Columns belong to different parts where none has a size between theirs, over this ratio.
_GAP, _MOST_COLUMNS = 8, 512


@dataclass(frozen=True, eq=False)
class Part:
    name: str
    columns: Array | slice
    #: Its usual value, and its usual power about that in one sample. An offset is no signal.
    centre: Array
    spread: float


@dataclass(frozen=True)
class Values(Task):
    kind = "values"
    #: The axis along which its parts lie, or None to take it whole.
    axis: int | None
    parts: tuple[Part, ...]

    @property
    def reading(self) -> str:
        return "values" if len(self.parts) == 1 else f"values, in {len(self.parts)} parts of different sizes"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return tuple(Criterion(part.name, _GOOD, _TOLERABLE, "power") for part in self.parts)

    @property
    def mixes_scales(self) -> bool:
        return len(self.parts) > 1

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        a, b = (_table(y, self.axis) for y in self.pair(want, got))
        return [(power(a[:, p.columns] - b[:, p.columns]), power(a[:, p.columns] - p.centre)) for p in self.parts]

    def stand_in(self, want: Outputs, got: Outputs) -> Loss:
        noise, signal = np.mean(np.array(self.losses(want, got)) / [[part.spread] for part in self.parts], axis=0)
        return float(noise), float(signal)

    def change(self, want: Outputs, got: Outputs) -> str:
        a, b = (_table(y, None) for y in self.pair(want, got))
        return f"largest error {np.abs(a - b).max(initial=0):.3g}, in values up to {np.abs(a).max(initial=0):.3g}"


def _table(y: Array, axis: int | None) -> Array:
    return (y.reshape(-1, 1) if axis is None else as_rows(y, axis)).astype(np.float64)


def as_values(clues: Clues) -> Values:
    fixed = [axis for axis in range(1, len(clues.shape)) if len({y.shape[axis] for y in clues.samples}) == 1]
    for axis in reversed(fixed):
        if 1 < clues.shape[axis] <= _MOST_COLUMNS and len(groups := _by_size(clues.rows(axis))) > 1:
            return _with_parts(clues, axis, {_named(columns): columns for columns in groups})
    # Each of a few numbers has its own usual value. The pixels of a picture share one.
    is_vector = len(clues.shape) == 2 and fixed == [1] and clues.shape[1] > 0 and len(clues.rows(1)) >= 8
    return _with_parts(clues, 1 if is_vector else None, {"the values": slice(None)})


def _with_parts(clues: Clues, axis: int | None, columns: Mapping[str, Array | slice]) -> Values:
    table = np.concatenate([_table(y, axis) for y in clues.samples])
    parts = []
    for name, chosen in columns.items():
        centre = table[:, chosen].sum(axis=0) / max(len(table), 1)
        parts.append(Part(name, chosen, centre, power(table[:, chosen] - centre) / len(clues.samples) or 1))
    return Values((clues.name,), axis, tuple(parts))


def _by_size(table: Array) -> list[Array]:
    """A column that is constant, or mostly zero as an idle channel is, stays with the largest."""
    if len(table) < 8:
        return []
    sizes = table.std(axis=0)
    is_live = (sizes > 1e-5 * np.abs(table).mean(axis=0)) & ((table != 0).mean(axis=0) > 0.5)
    order = np.argsort(np.where(is_live, sizes, sizes.max()), kind="stable")
    ranked = np.where(is_live, sizes, sizes.max())[order]
    return [np.sort(group) for group in np.split(order, np.flatnonzero(ranked[1:] > _GAP * ranked[:-1]) + 1)]


def _named(columns: Array) -> str:
    if len(columns) == 1:
        return f"column {columns[0]}"
    if np.ptp(columns) + 1 == len(columns):
        return f"columns {columns[0]} to {columns[-1]}"
    return f"{len(columns)} columns from {columns[0]} on"
