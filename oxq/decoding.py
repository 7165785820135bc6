"""Turn the bytes of a file into text."""

from __future__ import annotations

import math
import os
from pathlib import Path

from charset_normalizer import from_bytes

from oxq.errors import OxqError

# The first that fits is taken, unless a byte-order mark says otherwise.
_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_32"]


def read_text(path: str | os.PathLike[str]) -> str:
    """Read it as UTF-8, or in another encoding that Windows saves."""
    try:
        readings = from_bytes(Path(path).read_bytes(), cp_isolation=_ENCODINGS, threshold=math.inf)
    except OSError as error:
        raise OxqError(f"Cannot read {path}: {error.strerror}.") from error
    found = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if found is None or "\0" in str(found):
        raise OxqError(f"Expected text, but {path} is in another format or encoding. Save it as UTF-8.")
    return str(found)
