"""Arrays on disk: the user's `.npy` and `.npz` files, and a spool for what can be read only once."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable
from typing import IO

import numpy as np
from numpy.lib import format as npy

from oxq.errors import OxqError, cause
from oxq.graph import Array, Feed


def read_arrays(path: str | os.PathLike[str]) -> Array | Feed:
    """An `.npy` or the arrays of an `.npz`, mapped from disk so that their size does not matter."""
    try:
        with open(path, "rb") as file:
            if file.read(2) != b"PK":
                return _mapped(file, path)
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy"): _unpacked(archive, name, path) for name in archive.namelist()}
    except OSError as error:
        raise OxqError(f"Cannot read {path}: {error.strerror or cause(error)}. Check the path.") from error
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise OxqError(
            f"Expected an .npy or .npz file, but {path} is truncated or in another format. Write it with numpy.save."
        ) from error


def _unpacked(archive: zipfile.ZipFile, name: str, path: str | os.PathLike[str]) -> Array:
    # The system deletes a nameless file with its last mapping. Windows would not let oxq delete a named one.
    with archive.open(name) as member, tempfile.TemporaryFile() as file:
        shutil.copyfileobj(member, file)
        return _mapped(file, path)


def _mapped(file: IO[bytes], path: str | os.PathLike[str]) -> Array:
    file.seek(0)
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise OxqError(f"{path} holds pickled Python objects, which oxq never loads. Save plain numeric arrays.")
    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, "F" if is_fortran else "C"))


class Spool:
    """A nameless temporary file of feeds. It is gone when the last reader is."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, feed: Feed) -> Callable[[], Feed]:
        start = self._file.seek(0, os.SEEK_END)
        names = list(feed)
        for value in feed.values():
            np.save(self._file, value.astype(str) if value.dtype.hasobject else value, allow_pickle=False)

        def read() -> Feed:
            self._file.seek(start)
            return {name: np.load(self._file, allow_pickle=False) for name in names}

        return read
