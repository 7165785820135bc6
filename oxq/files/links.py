"""Where paths really lead, and the links that Hugging Face's cache is made of."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from oxq.errors import OxqError


def real(path: Path) -> Path:
    """Follow every link. Unlike `Path.resolve`, this raises nothing for a circle of them."""
    return Path(os.path.realpath(path))


def is_same(first: Path, second: Path) -> bool:
    """Tell whether two names stand for one file or folder, through soft links or hard ones."""
    return real(first) == real(second) or (first.exists() and second.exists() and first.samefile(second))


def lies_in(path: Path, folder: Path) -> bool:
    """Tell whether a path is that folder, or leads to somewhere below it."""
    return any(is_same(each, folder) for each in (real(path), *real(path).parents))


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder, and below the folders that it links to."""
    seen = set()
    for place, folders, names in os.walk(folder, followlinks=True):
        seen.add(real(Path(place)))
        folders[:] = [name for name in folders if real(Path(place, name)) not in seen]
        yield from (Path(place, name) for name in names)


def check_link(path: Path) -> None:
    """Refuse a link that leads nowhere."""
    if path.is_symlink() and not path.exists():
        raise OxqError(f"{path} is a link to {path.readlink()}, which is missing. Download or copy that file again.")


def is_hub_blob(path: Path) -> bool:
    """Tell whether a path leads to a file's contents in the hub's cache: a repository's own, or shared ones."""
    store = real(path).parent
    is_own = store.name == "blobs" and (store.parent / "snapshots").is_dir()
    return is_own or (store.parent / ".huggingface-shared-blobs").exists()


def hub_repository(path: Path) -> Path | None:
    """Return the folder in the hub's cache, such as `models--owner--name`, of whose snapshots a path is a part."""
    snapshots = [folder for folder in real(path.parent).joinpath(path.name).parents if folder.name == "snapshots"]
    return next((folder.parent for folder in snapshots if (folder.parent / "blobs").is_dir()), None)
