"""A temporary folder of mapped files, which holds each large array once."""

from __future__ import annotations

import hashlib
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
LARGE_MODEL = 128 << 20
LARGE_TENSOR = 256 << 10
#: Every file's name starts so. Each takes a descriptor, so each holds many arrays.
PREFIX = "oxq-bulk-"
_FILE_BYTES = 256 << 20


@dataclass(frozen=True)
class Place:
    file: str
    offset: int
    length: int


class Store:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="oxq-", ignore_cleanup_errors=True)
        self.folder = Path(self._folder.name)
        self._maps: dict[str, mmap.mmap] = {}
        self._known: dict[bytes, Place] = {}
        self._free = Place("", 0, 0)

    def put(self, array: Array) -> Place:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if place := self._place_of(data):
            return place
        digest = hashlib.sha256(data.data).digest()
        with _lock:
            if digest not in self._known:
                self._known[digest] = self._append(data)
            self.let_go()
            return self._known[digest]

    def get(self, place: Place) -> Array:
        return np.frombuffer(self._maps[place.file], np.uint8, place.length, place.offset)

    def let_go(self) -> None:
        """Pages that were read would otherwise count as this process's memory."""
        for mapped in list(self._maps.values()) if hasattr(mmap, "MADV_DONTNEED") else ():
            mapped.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        """The arrays outlive their files' names."""
        self._folder.cleanup()

    def _place_of(self, data: Array) -> Place | None:
        for file, mapped in list(self._maps.items()):
            if 0 <= (offset := data.ctypes.data - np.frombuffer(mapped, np.uint8).ctypes.data) < len(mapped):
                return Place(file, offset, len(data))
        return None

    def _append(self, data: Array) -> Place:
        if len(data) > self._free.length:
            self._free = Place(f"{PREFIX}{len(self._maps)}", 0, max(len(data), _FILE_BYTES))
            with open(self.folder / self._free.file, "w+b") as file:
                file.truncate(self._free.length)
                self._maps[self._free.file] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        free = self._free
        taken = padded(len(data))
        with open(self.folder / free.file, "r+b") as file:
            file.seek(free.offset)
            file.write(data.data)
        self._free = Place(free.file, free.offset + taken, free.length - taken)
        return Place(free.file, free.offset, len(data))


def padded(length: int) -> int:
    """To where a mapping may start."""
    return -(-length // mmap.ALLOCATIONGRANULARITY) * mmap.ALLOCATIONGRANULARITY


# One for the process, since a proto cannot say which store it means.
_store: Store | None = None
_users = 0
_lock = RLock()


@contextmanager
def scope() -> Iterator[None]:
    """No proto that refers to the store may leave the last of these."""
    global _store, _users
    with _lock:
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _store and not _users:
                _store.close()
                _store = None


def use_disk_for(model_bytes: int) -> bool:
    """Whether a model of this size calls for the store, which then stays open until the scope ends."""
    global _store
    if model_bytes < LARGE_MODEL or not _users:
        return False
    with _lock:
        _store = _store or Store()
    return True


def current() -> Store | None:
    return _store


def is_large(array: Array) -> bool:
    return array.nbytes >= LARGE_TENSOR and array.dtype.kind in "fiub" and bool(array.dtype.isbuiltin == 1)


def kept(array: Array) -> Array:
    """The same values. If they are many and the store is open, they are read-only and on disk."""
    if not _store or not is_large(array):
        return array
    return _store.get(_store.put(array)).view(array.dtype).reshape(array.shape)


def let_go() -> None:
    if _store:
        _store.let_go()
