"""Remove a temporary folder, though Windows deletes no file that is still mapped."""

from __future__ import annotations

import atexit
import gc
import shutil
from pathlib import Path


def remove_folder(folder: Path) -> None:
    """Remove it now, or else at exit. An exception's traceback keeps sessions alive, and they map their weights."""
    if not _is_removed(folder):
        atexit.register(_is_removed, folder)


def _is_removed(folder: Path) -> bool:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        gc.collect()
        shutil.rmtree(folder, ignore_errors=True)
    return not folder.exists()
