"""Turn the bytes of a file into text."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from chardet import EncodingEra, detect

from oxq.errors import OxqError


def read_text(path: str | os.PathLike[str], notice: Callable[[str], None] | None = None) -> str:
    """Read a file in whichever encoding it has. The notice names any that is not UTF-8, since it is a guess."""
    try:
        content = Path(path).read_bytes()
        encoding = detect(content, encoding_era=EncodingEra.MODERN_WEB, max_bytes=len(content) + 1)["encoding"]
        if encoding is None:
            raise OxqError(f"Expected text, but {path} has NUL or other binary bytes. Save it as plain text in UTF-8.")
        text = content.decode(encoding)
    except OSError as error:
        raise OxqError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise OxqError(f"{path} is not valid {error.encoding} at byte {error.start}. Save it as UTF-8.") from error
    if notice and encoding.lower() not in ("ascii", "utf-8", "utf-8-sig"):
        notice(f"{path} is not UTF-8, and was read as {encoding}. If that is wrong, save it as UTF-8.")
    return text
