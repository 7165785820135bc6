"""Stages say how far they are: to the log as each starts, and to whoever listens."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

#: Takes the stage, how much of it is done, and how much there is.
Listener = Callable[[str, int, int], object]
Item = TypeVar("Item")
log = logging.getLogger("oxq")
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    last = ""

    def hear(stage: str, done: int, total: int) -> None:
        nonlocal last
        if stage != last:
            log.info(last := stage)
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
