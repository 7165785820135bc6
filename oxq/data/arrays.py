"""Arrays on disk: the user's `.npy` and `.npz` files, and a spool for what can be read only once."""

from __future__ import annotations

import os
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable

import numpy as np

from oxq.errors import OxqError, cause
from oxq.graph import Array, Feed


def read_arrays(path: str | os.PathLike[str]) -> Array | Feed:
    """An `.npy` or the arrays of an `.npz`, mapped from disk so that their size does not matter."""
    try:
        with open(path, "rb") as file:
            is_archive = file.read(2) == b"PK"
        if not is_archive:
            return _mapped(path, path)
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy"): _unpacked(archive, name, path) for name in archive.namelist()}
    except OSError as error:
        raise OxqError(f"Cannot read {path}: {error.strerror or cause(error)}. Check the path.") from error
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise OxqError(
            f"Expected an .npy or .npz file, but {path} is truncated or in another format. Write it with numpy.save."
        ) from error


def _unpacked(archive: zipfile.ZipFile, name: str, path: str | os.PathLike[str]) -> Array:
    # The mapping outlives the file's name.
    with tempfile.TemporaryDirectory(prefix="oxq-", ignore_cleanup_errors=True) as folder:
        return _mapped(archive.extract(name, folder), path)


def _mapped(file: str | os.PathLike[str], path: str | os.PathLike[str]) -> Array:
    try:
        return np.asarray(np.lib.format.open_memmap(file, "r"))
    except ValueError as error:
        if "Python objects" not in str(error):
            raise
        raise OxqError(
            f"{path} holds pickled Python objects, which oxq never loads. Save plain numeric arrays."
        ) from error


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
