"""Turn the bytes of a file into text."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path

from charset_normalizer import from_bytes

from oxq.errors import OxqError


def read_text(path: str | os.PathLike[str], notice: Callable[[str], None] | None = None) -> str:
    """Read a file in whichever encoding it has. The notice names any that is not UTF-8, since it is a guess."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise OxqError(f"Cannot read {path}: {error.strerror}.") from error
    # Left to itself, the library passes over UTF-8 that is short or full of punctuation.
    readings = from_bytes(content, threshold=math.inf, preemptive_behaviour=False)
    found = min(readings, key=lambda reading: ("utf_8" not in reading.could_be_from_charset, reading), default=None)
    if found is None or "\0" in str(found):
        raise OxqError(f"Expected text, but {path} has NUL or other binary bytes. Save it as plain text in UTF-8.")
    if notice and found.encoding not in ("ascii", "utf_8"):
        notice(f"{path} is not UTF-8, and was read as {found.encoding}. If that is wrong, save it as UTF-8.")
    return str(found)
