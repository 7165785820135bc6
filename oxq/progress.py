"""Steps say how far they are. Nobody hears it unless the command line is listening."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

#: Takes what is being done, how much of it is done, and how much there is (None if unknown).
Listener = Callable[[str, int, int | None], None]
Item = TypeVar("Item")

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(step: str, done: int = 0, total: int | None = None) -> None:
    if listener := _listener.get():
        listener(step, done, total)


def track(items: Iterable[Item], step: str, total: int | None) -> Iterator[Item]:
    for done, item in enumerate(items):
        announce(step, done, total)
        yield item
