"""Stages say how far they are: to the log, and to whoever listens."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

#: Takes the stage, how much of it is done, and how much there is.
Listener = Callable[[str, int, int], object]
Item = TypeVar("Item")
log = logging.getLogger("oxq")
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_SECONDS_BETWEEN_LINES = 10


class StageTimer:
    """Follows the stages, and estimates how long the present one will still take."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._stage = ""
        self._done = 0
        self._start = clock()

    def time_left(self, stage: str, done: int, total: int) -> str:
        """Give a phrase such as "about 40 s left", or nothing until the stage has run for a second."""
        if stage != self._stage or done < self._done:
            self._stage, self._start = stage, self._clock()
        self._done, spent = done, self._clock() - self._start
        if not 0 < done < total or spent < 1:
            return ""
        left = spent * (total - done) / done
        return f"about {left / 60:.0f} min left" if left > 100 else f"about {max(left, 1):.0f} s left"


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Log each stage as it starts, and a long one's time left now and then."""
    timer = StageTimer()
    last_stage = ""
    last_time = time.monotonic()

    def hear(stage: str, done: int, total: int) -> None:
        nonlocal last_stage, last_time
        left = timer.time_left(stage, done, total)
        if stage != last_stage or (left and time.monotonic() > last_time + _SECONDS_BETWEEN_LINES):
            log.info(f"{stage}: {done} of {total}, {left}" if left else stage)
            last_stage = stage
            last_time = time.monotonic()
        if listener:
            listener(stage, done, total)

    token = _listener.set(hear)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(stage: str, done: int = 0, total: int = 1) -> None:
    if listener := _listener.get():
        listener(stage, done, total)


def track(items: Iterable[Item], stage: str, total: int) -> Iterator[Item]:
    for done, item in enumerate(items):
        announce(stage, done, total)
        yield item
    if total:
        announce(stage, total, total)
