"""Write files whole or not at all."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from oxq.errors import OxqError
from oxq.files.links import real
from oxq.files.ownership import check_replaces_no_input


def check_destination(path: str | os.PathLike[str], protected: Iterable[Path]) -> None:
    """Check that a file can be written, and would replace none of the protected files or their folders' contents."""
    path = Path(path)
    with writing(path):
        if path.is_dir():
            raise OxqError(f"Cannot write {path}: it is a folder. Give a file name.")
        check_parent(path)
        check_replaces_no_input(path, protected)
        if not _is_special(path):
            check_writable(real(path).parent)
        elif not os.access(path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def check_parent(path: Path) -> None:
    if not path.parent.is_dir():
        raise OxqError(f"Cannot write {path}: the folder {path.parent} does not exist. Create it, or choose another.")


def check_writable(folder: Path) -> None:
    """Try a file in the folder, since permissions alone do not tell."""
    trial = partial_in(folder)
    trial.write_bytes(b"")
    trial.unlink()


def write_atomically(path: str | os.PathLike[str], content: bytes, protected: Iterable[Path] = ()) -> None:
    write_together({Path(path): [content]}, protected)


def write_together(contents: Mapping[Path, Iterable[bytes]], protected: Iterable[Path] = ()) -> None:
    """Write several files, and replace none until all are written."""
    protected = list(protected)
    partials = {}
    try:
        for path, chunks in contents.items():
            check_destination(path, protected)
            with writing(path):
                if _is_special(path):
                    with open(path, "wb") as file:
                        file.writelines(chunks)
                    continue
                partials[path] = partial_in(real(path).parent)
                write_like(partials[path], chunks, path)
        for path, partial in partials.items():
            with writing(path):
                partial.replace(real(path))
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def write_like(new: Path, chunks: Iterable[bytes], old: Path) -> None:
    """Write a new file through to the disk, with the permissions of the one that it is to replace."""
    with open(new, "xb") as file:
        if old.exists():
            shutil.copymode(old, new)
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def _is_special(path: Path) -> bool:
    """Tell a device or a pipe, which must not be replaced."""
    return path.exists() and not path.is_file()


def partial_in(folder: Path) -> Path:
    """Make up a hidden name for something that is not whole yet."""
    return folder / f".oxq-{secrets.token_hex(6)}.partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal into a message about this path."""
    try:
        yield
    except OSError as error:
        raise OxqError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
