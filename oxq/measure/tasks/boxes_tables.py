"""The ways to see a model's outputs as tables with a row for each anchor."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.boxes_grid import anchor_points
from oxq.measure.tasks.boxes_layout import Columns
from oxq.measure.tasks.observed import ObservedOutput

# After one of these, the model has chosen its boxes itself.
_SELECTING_OPS = ("NonMaxSuppression", "TopK")
_MAX_COLUMNS = 1300
# A picture has at most this many channels.
_MAX_COLOURS = 4


@dataclass(frozen=True, eq=False)
class Table:
    """One output, or the like outputs of several levels with the finest first, as one table."""

    levels: tuple[ObservedOutput, ...]
    #: The axis of the columns. None makes one column of all values.
    axis: int | None

    @property
    def output(self) -> ObservedOutput:
        """The first level, which the others are like."""
        return self.levels[0]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(level.name for level in self.levels)

    @property
    def has_levels(self) -> bool:
        return len(self.levels) > 1

    @cached_property
    def rows(self) -> Array:
        """The anchors of all samples."""
        samples = zip(*(level.samples for level in self.levels), strict=True)
        return np.concatenate([self.columns().read(dict(zip(self.names, ys, strict=True))) for ys in samples])

    @property
    def width(self) -> int:
        return 1 if self.axis is None else self.output.shape[self.axis]

    @property
    def anchor_counts(self) -> list[int]:
        """The number of rows in each sample."""
        samples = zip(*(level.samples for level in self.levels), strict=True)
        return [sum(y.size for y in ys) // self.width for ys in samples]

    @property
    def is_list(self) -> bool:
        return is_selected(self.output)

    @cached_property
    def points(self) -> Array | None:
        """Each anchor's x, y and stride, if they fill grids over the model's picture, and that has one size."""
        pictures = {x.shape for feed in self.output.feeds for x in feed.values() if x.ndim == 4}
        if len(pictures) != 1 or len(set(self.anchor_counts)) != 1:
            return None
        _, *sizes = pictures.pop()
        height, width = sizes[1:] if sizes[0] <= _MAX_COLOURS else sizes[:2]
        return anchor_points([level.samples[0].size // self.width for level in self.levels], height, width)

    def columns(self, start: int = 0, stop: int | None = None) -> Columns:
        return Columns(self.names, self.axis, start, stop)

    def column(self, index: int) -> Columns:
        return self.columns(index, index + 1)


def is_selected(output: ObservedOutput) -> bool:
    """Return whether an output has only chosen entries, rather than one for each anchor."""
    if output.is_postprocessed:
        return bool(output.varying_axes) or output.name_contains("box")
    return output.follows(*_SELECTING_OPS)


def tables_of(outputs: Sequence[ObservedOutput]) -> list[Table]:
    """List the tables that these outputs can be seen as. Those that join several levels come first."""
    singles = [Table((output,), axis) for output in outputs for axis in _column_axes(output)]
    return [*_joined(singles), *singles]


def _column_axes(output: ObservedOutput) -> Iterator[int | None]:
    """Yield the axes that could be an output's columns, the shortest first."""
    shape = output.shape
    if not shape or output.samples[0].dtype.kind not in "iuf":
        return
    axes = []
    if len(shape) > 1:
        axes.append(-1)
    if len(shape) in (3, 4):
        axes.append(1)
    for axis in sorted(axes, key=lambda axis: shape[axis]):
        if axis % len(shape) not in output.varying_axes and 0 < shape[axis] <= _MAX_COLUMNS:
            yield axis
    if len(shape) <= 2:
        yield None


def _joined(singles: Sequence[Table]) -> Iterator[Table]:
    """Join the tables that differ only in their number of anchors. Where a level has two such, their order decides."""
    groups: dict[object, list[Table]] = defaultdict(list)
    seen: Counter[object] = Counter()
    for table in singles:
        if table.output.is_real and not table.is_list:
            likeness = table.axis, table.width, len(table.output.shape), table.output.is_probability
            level = likeness, table.anchor_counts[0]
            groups[likeness, seen[level]].append(table)
            seen[level] += 1
    for group in groups.values():
        if len(group) > 1:
            finest_first = sorted(group, key=lambda table: -table.anchor_counts[0])
            yield Table(tuple(table.output for table in finest_first), group[0].axis)
