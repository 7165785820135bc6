"""Cut arrays into single samples, and group those into calls, so that how they arrived makes no difference."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from oxq.data.arrays import Spool
from oxq.data.feeds import Inputs, by_input, checked_feed, fits
from oxq.data.layout import laid_out
from oxq.data.pixels import Pixels, channel_axis
from oxq.data.samples import Call
from oxq.errors import OxqError
from oxq.graph import Array, Feed, TensorType

#: Runs the model.
Run = Callable[[Feed], Mapping[str, Any]]
_MOST_ALONE = 2048
_BLOCK = 512
_MOST_ROW_BYTES = 8 << 10
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Row:
    """One sample with a batch axis of 1, or one whole call that cannot be cut."""

    read: Callable[[], Feed]
    #: Equal for samples that can share a batch. None for a whole call.
    shapes: tuple[tuple[int, ...], ...] | None
    samples: int = 1
    index: int = 0


def batch_size(inputs: Inputs) -> int | None:
    """How many samples make a call, if all inputs can share a batch axis."""
    firsts = [kind.shape[:1] for kind in inputs.values() if kind.shape is not None]
    fixed = {first[0] for first in firsts if first and isinstance(first[0], int)}
    return next(iter(fixed), 1) if inputs and all(firsts) and len(fixed) < 2 else None


def has_free_batch(inputs: Inputs) -> bool:
    return all(kind.shape and not isinstance(kind.shape[0], int) for kind in inputs.values())


class RowSplitter:
    """Cuts arrays into samples for some of a model's inputs.

    `ignored` names the model's other inputs, whose values do not come from the samples. A sample may leave out the
    `optional` ones. With `in_blocks`, a long stack of small samples is run in batches after its first few thousand.
    """

    def __init__(
        self,
        inputs: Inputs,
        run: Run,
        pixels: Pixels | None,
        ignored: Container[str] = (),
        *,
        optional: Container[str] = (),
        in_blocks: bool = False,
    ) -> None:
        #: Those that every sample has.
        self.inputs = {name: kind for name, kind in inputs.items() if name not in optional}
        self._kinds = inputs
        self._run = run
        self._pixels = pixels
        self._ignored = ignored
        self._in_blocks = in_blocks
        self._batch = batch_size(self.inputs)
        self._is_separable: bool | None = None
        self.notices: dict[str, None] = {}
        #: Whether any values were taken as pixels.
        self.mapped = False

    def notice(self, text: str) -> None:
        self.notices[text] = None

    def rows(self, data: Array | Mapping[str, Any], where: str, *, is_stack: bool = False) -> Iterator[Row]:
        """Cut the data into rows. With `is_stack`, its first axis counts samples. Otherwise it may be time."""
        inputs = self.inputs
        if isinstance(data, Mapping):
            data = {name: value for name, value in data.items() if name not in self._ignored}
            inputs = {name: kind for name, kind in self._kinds.items() if name in self.inputs or name in data}
        arrays = by_input(data, inputs, where)
        arrays = {name: laid_out(x, name, inputs[name], where, self.notice) for name, x in arrays.items()}
        lengths = {len(value) if value.ndim else None for value in arrays.values()}
        count = next(iter(lengths)) if len(lengths) == 1 else None
        stacked = {
            name for name, x in arrays.items() if (dims := inputs[name].shape) is not None and x.ndim > len(dims)
        }
        is_call = all(fits(value.shape, inputs[name]) for name, value in arrays.items())
        if count is None and not is_call and len(arrays) > 1:
            shapes = ", ".join(f"{name!r} {list(value.shape)}" for name, value in arrays.items())
            raise OxqError(
                f"The arrays in {where} must count the same samples along their first axis, but are {shapes}."
            )
        if stacked:
            for i in range(count or 0):
                call = {name: np.asarray(x[i]) if name in stacked else x[i : i + 1] for name, x in arrays.items()}
                yield from self.rows(call, f"sample {i} of {where}")
        elif count is not None and self._batch and self._can_cut(arrays, count, where, is_call, is_stack):
            shapes_ = tuple(value.shape[1:] for value in arrays.values())
            alone = _MOST_ALONE if self._takes_blocks(arrays, count, where) else count
            for i in range(alone):
                yield Row(
                    partial(self._checked_rows, arrays, [i], f"sample {i} of {where}" if is_stack else where), shapes_
                )
            for start in range(alone, count, _BLOCK):
                end = min(start + _BLOCK, count)
                named = f"samples {start} to {end - 1} of {where}"
                yield Row(partial(self._checked_rows, arrays, slice(start, end), named), None, end - start)
        else:
            size = max((len(value) for value in arrays.values() if value.ndim > 1), default=1)
            yield Row(partial(self._checked, arrays, inputs, where), None, size)

    def _takes_blocks(self, arrays: Feed, count: int, where: str) -> bool:
        is_small = sum(value[:1].nbytes for value in arrays.values()) <= _MOST_ROW_BYTES
        is_free = has_free_batch(self.inputs)
        return self._in_blocks and count > 2 * _MOST_ALONE and is_small and is_free and self._separates(arrays, where)

    def _can_cut(self, arrays: Feed, count: int, where: str, is_call: bool, is_stack: bool) -> bool:
        if count <= 1 or not is_call or (is_stack and self._batch == 1):
            return bool(count) or is_stack
        if self._is_separable is None:
            has_features = any(value.ndim > 1 for value in arrays.values())
            self._is_separable = has_features and self._separates(arrays, where)
        return self._is_separable

    def _separates(self, arrays: Feed, where: str) -> bool:
        """Whether the model gives a sample the same result in any company."""
        batch = self._batch or 1
        together = list(range(max(batch, 2)))
        want = self._run(self._checked_rows(arrays, together, where))
        try:
            got = self._run(self._checked_rows(arrays, together[-1:] * batch, where))
        except OxqError:
            return False  # The model needs more than one row, so they are not samples.
        pairs = [(y, got[name]) for name, y in want.items() if isinstance(y, np.ndarray) and y.dtype.kind in "biuf"]
        return all(
            (a.shape[:1], b.shape) == ((len(together),), (batch, *a.shape[1:]))
            and np.allclose(a[-1], b[-1], 1e-2, 1e-2 * np.abs(np.nan_to_num(a * 1.0)).max(initial=0), equal_nan=True)
            for a, b in pairs
        )

    def _checked_rows(self, arrays: Feed, rows: list[int] | slice, where: str) -> Feed:
        inputs = {n: TensorType(kind.dtype, kind.shape and (None, *kind.shape[1:])) for n, kind in self._kinds.items()}
        return self._checked({name: value[rows] for name, value in arrays.items()}, inputs, where)

    def _checked(self, arrays: Feed, inputs: Inputs, where: str) -> Feed:
        feed = dict(arrays)
        for name, value in arrays.items():
            if value.dtype != np.uint8 or np.dtype(inputs[name].dtype).kind != "f" or value.ndim < 3:
                continue
            if self._pixels:
                feed[name] = self._pixels.apply(value, channel_axis(name, inputs[name]))
                self.mapped = True
            else:
                self.notice(
                    f"The uint8 samples for {name!r} were cast to float, not rescaled. --preprocess rescales them."
                )
        return checked_feed(feed, inputs, where)


def spread(rows: Iterable[Row], most: int | None, spool: Spool | None, stretch: int) -> tuple[list[Row], int]:
    """Give every row in order, or `most` in an order whose every prefix is spread over the whole; and the sample count.

    Rows rank by multiples of the golden ratio, so the choice needs no length and meets no period in the data.
    Each `stretch` of consecutive rows shares a rank, as a stream's frames must.
    """
    heap: list[tuple[float, int, Row]] = []
    given = 0
    for place, row in enumerate(rows):
        index = given
        given += row.samples
        rank = place if most is None else place // stretch * _GOLDEN % 1
        if len(heap) != most or rank < -heap[0][0]:
            entry = -rank, -place, replace(row, index=index, read=spool.keep(row.read()) if spool else row.read)
            keep = heapq.heapreplace if len(heap) == most else heapq.heappush
            keep(heap, entry)
    return [row for _, _, row in sorted(heap, reverse=True)], given


def grouped(rows: Iterable[Row], batch: int) -> Iterator[Call]:
    def stacked(members: list[Row]) -> Feed:
        feeds = [row.read() for row in members]
        return {name: np.concatenate([feeds[i % len(feeds)][name] for i in range(batch)]) for name in feeds[0]}

    def call(members: list[Row]) -> Call:
        return Call(partial(stacked, members), tuple(row.index for row in members), batch - len(members))

    waiting: dict[object, list[Row]] = {}
    for row in rows:
        if row.shapes is None or batch == 1:
            yield Call(row.read, tuple(range(row.index, row.index + row.samples)))
            continue
        waiting.setdefault(row.shapes, []).append(row)
        if len(waiting[row.shapes]) == batch:
            yield call(waiting.pop(row.shapes))
    yield from map(call, waiting.values())
