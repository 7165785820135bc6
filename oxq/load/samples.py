"""The user's data as a sequence of model calls, read lazily and checked against the model's inputs."""

from __future__ import annotations

import heapq
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, overload

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array, Feed
from oxq.load.arrays import Spool, read_arrays
from oxq.load.feeds import Inputs, as_array, by_input, checked_feed, describe, fits

DataLike = str | os.PathLike[str] | Array | Mapping[str, Any] | Iterable[Any]

_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Call:
    read: Callable[[], Feed]
    #: How many samples it holds. A fixed batch that they do not fill is completed with repeats.
    samples: int
    repeats: int = 0


@dataclass(frozen=True)
class Samples(Sequence[Feed]):
    calls: tuple[Call, ...]
    #: How many samples were given, including any that were passed over.
    given: int
    generated: bool = False

    def __len__(self) -> int:
        return len(self.calls)

    @overload
    def __getitem__(self, index: int) -> Feed: ...
    @overload
    def __getitem__(self, index: slice) -> Samples: ...
    def __getitem__(self, index: int | slice) -> Feed | Samples:
        return replace(self, calls=self.calls[index]) if isinstance(index, slice) else self.calls[index].read()

    def __add__(self, other: Samples) -> Samples:
        return replace(self, calls=self.calls + other.calls)

    def mapped(self, change: Callable[[Feed], Feed]) -> Samples:
        def read(call: Call) -> Feed:
            return change(call.read())

        return replace(self, calls=tuple(replace(call, read=partial(read, call)) for call in self.calls))

    @property
    def size(self) -> int:
        """How many samples the calls hold."""
        return sum(call.samples for call in self.calls)


def read_samples(data: DataLike, inputs: Inputs, most: int | None = None) -> Samples:
    """Every call in order; or, given `most`, that many in an order whose every prefix is spread over the whole."""
    where = "the samples"
    if isinstance(data, str | os.PathLike):
        where, data = os.fspath(data), read_arrays(data)
    if isinstance(data, np.ndarray | Mapping):
        samples = _kept(_from_columns(by_input(data, inputs, where), inputs, where), most, None)
    elif isinstance(data, Iterable) and not isinstance(data, bytes):
        samples = _kept(_from_items(data, inputs), most, None if isinstance(data, Sequence) else Spool())
    else:
        raise OxqError(f"Expected a path, an array, or an iterable of arrays or feed dicts, got {type(data).__name__}.")
    if not samples:
        raise OxqError(f"Found no samples in {where}. Give at least one, or no data at all to have some generated.")
    for call in samples.calls:
        call.read()  # A bad sample is reported now, not minutes into the work.
    return samples


def _kept(calls: Iterable[Call], most: int | None, spool: Spool | None) -> Samples:
    """Calls rank by multiples of the golden ratio, so the choice needs no length and meets no period in the data."""
    heap: list[tuple[float, int, Call]] = []
    given = 0
    for index, call in enumerate(calls):
        given += call.samples
        rank = index if most is None else index * _GOLDEN % 1
        if len(heap) == most and -heap[0][0] < rank:
            continue
        entry = -rank, index, replace(call, read=spool.keep(call.read())) if spool else call
        if len(heap) == most:
            heapq.heapreplace(heap, entry)
        else:
            heapq.heappush(heap, entry)
    return Samples(tuple(call for _, _, call in sorted(heap, reverse=True)), given)


def _from_items(items: Iterable[Any], inputs: Inputs) -> Iterator[Call]:
    for index, item in enumerate(items):
        where = f"sample {index}"
        arrays = by_input(item if isinstance(item, Mapping) else as_array(item, where), inputs, where)
        lone = {
            name
            for name, value in arrays.items()
            if not fits(value.shape, inputs[name]) and fits((1, *value.shape), inputs[name])
        }
        feed = {name: value[None] if name in lone else value for name, value in arrays.items()}
        yield Call(partial(checked_feed, feed, inputs, where), _batch_size(feed))


def _batch_size(feed: Feed) -> int:
    return max((len(value) for value in feed.values() if value.ndim > 1), default=1)


def _from_columns(columns: Feed, inputs: Inputs, where: str) -> Iterator[Call]:
    """The first axis of each array counts the samples. It may be the model's batch axis, or one more."""
    lengths = {name: len(value) if value.ndim else -1 for name, value in columns.items()}
    whole = {
        name
        for name, value in columns.items()
        if value.ndim and inputs[name].shape is not None and fits(value.shape[1:], inputs[name])
    }
    batches = {name: _batch_axis(value, inputs, name) for name, value in columns.items() if name not in whole}
    sizes = {size for size in batches.values() if size != 0} | ({1} if whole else set())
    if len(set(lengths.values())) != 1 or len(sizes) > 1 or None in sizes:
        if all(fits(value.shape, inputs[name]) for name, value in columns.items()):
            yield from _from_items([columns], inputs)
            return
        raise _misfit(columns, inputs, where, [name for name, size in batches.items() if size is None])
    size, count = next(iter(sizes), 1) or 1, max(lengths.values())

    def read(start: int) -> Feed:
        rows = np.arange(start, start + size) % count
        feed = {name: np.asarray(value[start]) if name in whole else value[rows] for name, value in columns.items()}
        return checked_feed(feed, inputs, f"sample {start} of {where}")

    for start in range(0, count, size):
        yield Call(partial(read, start), min(size, count - start), max(0, start + size - count))


def _batch_axis(value: Array, inputs: Inputs, name: str) -> int | None:
    """The model's batch size if the array is a stack along it (0 if it is free), else None."""
    shape = inputs[name].shape
    size = shape[0] if shape and isinstance(shape[0], int) else 0
    return size if value.ndim and fits((size or 1, *value.shape[1:]), inputs[name]) else None


def _misfit(columns: Feed, inputs: Inputs, where: str, names: list[str]) -> OxqError:
    if not names:
        shapes = ", ".join(f"{name!r} {list(value.shape)}" for name, value in columns.items())
        return OxqError(f"The arrays in {where} must count the same samples along their first axis, but are {shapes}.")
    shape, kind = columns[names[0]].shape, inputs[names[0]]
    swapped = len(shape) == 4 and any(
        fits((1, *(shape[a] for a in p)), replace(kind, shape=(1, *(kind.shape or ())[1:])))
        for p in ((2, 3, 1), (3, 1, 2))
    )
    advice = (
        "Transpose them: they have the channels at the other end."
        if swapped
        else "Stack samples of that shape along the first axis."
    )
    return OxqError(f"Got shape {list(shape)} in {where}, but input {names[0]!r} is {describe(kind)}. {advice}")
