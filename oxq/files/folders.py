"""Write a folder whole or not at all, in place of nothing but an earlier one of oxq's."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path

import msgspec

from oxq.errors import OxqError, encodable
from oxq.files.links import check_link, lies_in, real
from oxq.files.writing import check_parent, check_writable, partial_in, write_like, writing

#: Has the SHA-256 of each file that oxq wrote, so that a later run can tell what the user has added or edited.
MANIFEST = ".oxq-manifest"
# What file managers leave wherever they look, and what a killed run leaves.
_LITTER = (".DS_Store", "Thumbs.db", ".oxq-*.partial")

#: Tells, by its path inside a folder with no manifest, whether a file is oxq's.
Recogniser = Callable[[Path], bool]


def check_folder(folder: Path, protected: Iterable[Path], is_own: Recogniser) -> None:
    """Check that a folder can be written, and that nothing of the user's would go with the one that is there."""
    with writing(folder):
        check_link(folder)
        check_parent(folder)
        if folder.exists() and not folder.is_dir():
            raise OxqError(f"Cannot write {folder}: it is a file, and the result is a folder. Choose another name.")
        if used := next((path for path in protected if lies_in(path, folder)), None):
            raise OxqError(f"Will not write {folder}: this run uses {used}. Choose another name.")
        if folder.exists():
            _check_is_own(folder, is_own)
            check_writable(folder)
        check_writable(_staging_place(real(folder)))


def write_folder(
    folder: Path, contents: Mapping[Path, Iterable[bytes]], protected: Iterable[Path], is_own: Recogniser
) -> None:
    """Write the contents, by their paths inside it, to a hidden folder, and then put that in this one's place."""
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        check_folder(folder, protected, is_own)
        target = real(folder)
        staging = partial_in(_staging_place(target))
        try:
            _fill(staging / "new", contents, target)
            _rename_all(_swap(staging, target))
        finally:
            # The earlier folder stays in there if it could neither be replaced nor put back.
            if not (_entries(staging / "old") and _entries(staging / "new")):
                shutil.rmtree(staging, ignore_errors=True)


def _check_is_own(folder: Path, is_own: Recogniser) -> None:
    digests = _read_manifest(folder)
    for file in _files(folder):
        name = file.relative_to(folder)
        if file.is_symlink() or not file.is_file():
            is_replaceable = False
        elif digests is None:
            is_replaceable = is_own(name)
        else:
            is_replaceable = name == Path(MANIFEST) or (_key(name) in digests and digests[_key(name)] == _digest(file))
        if not is_replaceable:
            raise OxqError(
                f"Will not replace the folder {folder}: its {name} is not as oxq wrote it, and would be lost. "
                "Move that away, or choose another name."
            )


def _read_manifest(folder: Path) -> dict[str, str] | None:
    if not (folder / MANIFEST).is_file():
        return None
    try:
        return msgspec.json.decode((folder / MANIFEST).read_bytes(), type=dict[str, str])
    except msgspec.DecodeError as error:
        raise OxqError(
            f"Will not replace the folder {folder}: its {MANIFEST} is damaged. Remove the folder, or choose another."
        ) from error


def _entries(folder: Path) -> list[Path]:
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [entry for entry in entries if not any(fnmatch(entry.name, pattern) for pattern in _LITTER)]


def _files(folder: Path) -> Iterator[Path]:
    """Yield everything below a folder but its real subfolders. A link is not followed."""
    for entry in _entries(folder):
        if entry.is_dir() and not entry.is_symlink():
            yield from _files(entry)
        else:
            yield entry


def _key(name: Path) -> str:
    return encodable(name.as_posix())


def _digest(file: Path) -> str:
    with open(file, "rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _staging_place(folder: Path) -> Path:
    """Return the parent, or the folder itself if that cannot be renamed or the user's shell stands in it."""
    if not folder.exists():
        return folder.parent
    must_stay = os.path.ismount(folder) or lies_in(Path.cwd(), folder) or not os.access(folder.parent, os.W_OK)
    return folder if must_stay else folder.parent


def _fill(new: Path, contents: Mapping[Path, Iterable[bytes]], old: Path) -> None:
    new.mkdir(parents=True)
    if old.exists():
        shutil.copymode(old, new)
    for name, chunks in contents.items():
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        write_like(new / name, chunks, old / name)
    digests = {_key(name): _digest(new / name) for name in sorted(contents)}
    write_like(new / MANIFEST, [msgspec.json.format(msgspec.json.encode(digests)), b"\n"], old / MANIFEST)


def _swap(staging: Path, folder: Path) -> list[tuple[Path, Path]]:
    """List the renames that move the earlier folder to `old` in the staging folder, and `new` to where it was."""
    old = staging / "old"
    new = staging / "new"
    if not folder.exists():
        return [(new, folder)]
    if staging.parent != folder:
        return [(folder, old), (new, folder)]
    old.mkdir()
    leaving = [(entry, old / entry.name) for entry in _entries(folder)]
    return leaving + [(entry, folder / entry.name) for entry in _entries(new)]


def _rename_all(renames: list[tuple[Path, Path]]) -> None:
    """Do them all, or undo those that were done."""
    started = []
    try:
        for source, target in renames:
            started.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(started):
            if not source.exists():
                target.rename(source)
        raise
