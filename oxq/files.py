"""Read a text file, write a file whole or not at all, and keep other libraries' logs out of ours."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from oxq.errors import OxqError

_OWN_SUFFIXES = (".onnx", ".json", ".html")


def read_text(path: str | os.PathLike[str]) -> str:
    """In whichever encoding an editor or a spreadsheet saved it."""
    from charset_normalizer import from_bytes

    try:
        best = from_bytes(
            Path(path).read_bytes(), cp_isolation=["ascii", "utf_8", "utf_16", "cp1252"], threshold=1
        ).best()
    except OSError as error:
        raise OxqError(f"Cannot read {path}: {error.strerror}.") from error
    if best is None:
        raise OxqError(f"Expected text, but {path} is in another format or encoding. Save it as UTF-8.")
    return str(best)


def check_destination(path: str | os.PathLike[str], protected: Iterable[Path]) -> None:
    path = Path(path)
    if path.is_dir():
        raise OxqError(f"Cannot write {path}: it is a folder. Give a file name.")
    if not path.parent.is_dir():
        raise OxqError(f"Cannot write {path}: the folder {path.parent} does not exist. Create it, or choose another.")
    for other in protected:
        # An earlier result in a folder of samples may be replaced, but not a sample.
        is_sample = (
            path.exists() and path.suffix not in _OWN_SUFFIXES and path.resolve().is_relative_to(other.resolve())
        )
        if (
            is_sample
            or path.resolve() == other.resolve()
            or (path.exists() and other.exists() and path.samefile(other))
        ):
            raise OxqError(f"Will not write {path}: this run uses {other}. Choose another name.")


def write_atomically(path: str | os.PathLike[str], content: bytes, protected: Iterable[Path] = ()) -> None:
    check_destination(path, protected)
    try:
        if Path(path).exists() and not Path(path).is_file():
            Path(path).write_bytes(content)  # A device or a pipe must not be replaced.
        else:
            _replace(Path(path).resolve(), content)
    except OSError as error:
        raise OxqError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def _replace(path: Path, content: bytes) -> None:
    partial = path.with_name(f".oxq-{secrets.token_hex(6)}.partial")
    try:
        with open(partial, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def silenced(descriptor: int) -> Iterator[None]:
    """For libraries that log from C++ straight to standard output (1) or error (2)."""
    saved = os.dup(descriptor)
    try:
        with open(os.devnull, "w") as sink:
            os.dup2(sink.fileno(), descriptor)
        yield
    finally:
        os.dup2(saved, descriptor)
        os.close(saved)
