"""Samples as a sequence of model calls, each read when it is needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import overload

from oxq.facts.parts import InputRange
from oxq.graph import Feed
from oxq.models.decoder import Decoder


@dataclass(frozen=True)
class Call:
    read: Callable[[], Feed]
    #: Which of the given samples it holds. A fixed batch that they do not fill is completed with repeats.
    indices: tuple[int, ...]
    repeats: int = 0

    @property
    def samples(self) -> int:
        return len(self.indices)


@dataclass(frozen=True)
class Stream:
    #: The output that each state input takes from the call before.
    states: Mapping[str, str]
    #: All of it, in order, with the states that the float model reaches.
    frames: tuple[Call, ...]
    #: The outputs that are surely nothing but states. One that only fits an input may be the model's result.
    hidden: frozenset[str]


@dataclass(frozen=True)
class Samples(Sequence[Feed]):
    calls: tuple[Call, ...]
    #: How many samples were given, including any that were passed over.
    given: int
    generated: bool = False
    #: Of generated inputs.
    ranges: Mapping[str, InputRange] = field(default_factory=dict)
    #: Of photos: each given sample's file.
    files: tuple[Path, ...] = ()
    #: Of sounds: how many samples each recording was cut into.
    pieces: tuple[int, ...] = ()
    #: How anything that was open to interpretation was read.
    notices: tuple[str, ...] = ()
    #: Where the calls are frames of one.
    stream: Stream | None = None
    #: Where the calls are texts for one. It runs each on its own cache.
    decoder: Decoder | None = None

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
