"""A temporary folder of mapped files, which holds each large array once."""

from __future__ import annotations

import hashlib
import mmap
import os
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from threading import RLock
from typing import IO, Any

import numpy as np
import numpy.typing as npt

from oxq.files.temporary import remove_folder

Array = npt.NDArray[Any]
LARGE_MODEL = 128 << 20
LARGE_TENSOR = 256 << 10
#: Every file's name starts so. Each takes a descriptor, so each holds many arrays.
PREFIX = "oxq-bulk-"
_FILE_BYTES = 256 << 20
# Windows cannot delete a mapped file, and onnxruntime cannot open one that was mapped while it was open for writing.
_LOCKS_MAPPED_FILES = os.name == "nt"


@dataclass(frozen=True)
class Place:
    file: str
    offset: int
    length: int


class Store:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="oxq-"))
        self._maps: dict[str, mmap.mmap] = {}
        self._known: dict[bytes, Place] = {}
        self._free = Place("", 0, 0)
        self._twin: IO[bytes] | None = None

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

    def unchanging(self) -> AbstractContextManager[object]:
        """Hold off other threads' writing. While onnxruntime reads a file on Windows, nobody may write to it."""
        return _lock if _LOCKS_MAPPED_FILES else nullcontext()

    def let_go(self) -> None:
        """Pages that were read would otherwise count as this process's memory."""
        for mapped in list(self._maps.values()) if hasattr(mmap, "MADV_DONTNEED") else ():
            mapped.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        """The arrays outlive their files' names."""
        if self._twin:
            self._twin.close()
        remove_folder(self.folder)

    def _place_of(self, data: Array) -> Place | None:
        for file, mapped in list(self._maps.items()):
            if 0 <= (offset := data.ctypes.data - np.frombuffer(mapped, np.uint8).ctypes.data) < len(mapped):
                return Place(file, offset, len(data))
        return None

    def _append(self, data: Array) -> Place:
        if len(data) > self._free.length:
            self._free = Place(f"{PREFIX}{len(self._maps)}", 0, max(len(data), _FILE_BYTES))
            self._maps[self._free.file] = self._new_map(self._free)
        free = self._free
        taken = padded(len(data))
        with open(self.folder / free.file, "r+b") as named:
            for file in filter(None, (named, self._twin)):
                file.seek(free.offset)
                file.write(data.data)
                file.flush()
        self._free = Place(free.file, free.offset + taken, free.length - taken)
        return Place(free.file, free.offset, len(data))

    def _new_map(self, whole: Place) -> mmap.mmap:
        """Make a file and map it. Where that would lock it, map a twin, which the system deletes after its last use."""
        with open(self.folder / whole.file, "w+b") as named:
            named.truncate(whole.length)
            if not _LOCKS_MAPPED_FILES:
                return mmap.mmap(named.fileno(), 0, access=mmap.ACCESS_READ)
        if self._twin:
            self._twin.close()
        # It may outlive the command's own temporary folder, so it lies in the system's.
        self._twin = tempfile.TemporaryFile(prefix="oxq-", dir=os.environ.get("TEMP"))  # noqa: SIM115
        self._twin.truncate(whole.length)
        return mmap.mmap(self._twin.fileno(), 0, access=mmap.ACCESS_READ)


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
