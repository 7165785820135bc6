"""Write a file whole or not at all, and keep other libraries' logs out of ours."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from oxq.errors import OxqError

_OWN_SUFFIXES = (".onnx", ".json", ".html", ".data")


def check_destination(path: str | os.PathLike[str], protected: Iterable[Path]) -> None:
    """It tries a file beside it, since permissions alone do not tell."""
    with _writing(path):
        _check_name(Path(path), protected)
        if not _is_special(Path(path)):
            (trial := _partial(Path(path).resolve())).write_bytes(b"")
            trial.unlink()
        elif not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def _check_name(path: Path, protected: Iterable[Path]) -> None:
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


def make_folder(path: Path) -> None:
    with _writing(path):
        path.mkdir(parents=True, exist_ok=True)


def check_folder(path: Path, source: Path) -> None:
    """Check that a folder can be written, and is not the one that it is made from."""
    if path.resolve() == source.resolve():
        raise OxqError(f"Will not write {path}: this run uses it. Choose another name.")
    check_destination(path / "config.json" if path.exists() else path, ())


def write_atomically(path: str | os.PathLike[str], content: bytes, protected: Iterable[Path] = ()) -> None:
    write_together({Path(path): [content]}, protected)


def write_together(contents: Mapping[Path, Iterable[bytes]], protected: Iterable[Path] = ()) -> None:
    """No file is replaced until all are written. Each keeps the permissions of the one that it replaces."""
    protected, partials = list(protected), {}
    try:
        for path, chunks in contents.items():
            check_destination(path, protected)
            with _writing(path):
                if _is_special(path):
                    with open(path, "wb") as file:
                        file.writelines(chunks)
                    continue
                partials[path] = _partial(path.resolve())
                _write_like(partials[path], chunks, path)
        for path, partial in partials.items():
            with _writing(path):
                partial.replace(path.resolve())
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def _write_like(partial: Path, chunks: Iterable[bytes], old: Path) -> None:
    with open(partial, "xb") as file:
        if old.exists():
            shutil.copymode(old, partial)
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def _is_special(path: Path) -> bool:
    """A device or a pipe must not be replaced."""
    return path.exists() and not path.is_file()


def _partial(path: Path) -> Path:
    return path.with_name(f".oxq-{secrets.token_hex(6)}.partial")


@contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OxqError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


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
