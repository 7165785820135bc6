"""The exceptions that oxq raises on purpose."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class OxqError(Exception):
    """Bad input, or a result that failed its checks. The message says what to do."""

    exit_status = 2


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append to a message about an unknown name; empty if nothing is close."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def cause(error: Exception | str) -> str:
    """Another library's message on one short line."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 400 else text[:400] + "..."


def printable(text: str) -> str:
    """Names come from users' files, so a control character in one is shown, not obeyed."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def encodable(text: str) -> str:
    """A file's name need not be Unicode."""
    return text.encode(errors="backslashreplace").decode()
