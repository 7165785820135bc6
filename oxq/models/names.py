"""Read a tensor's name as words, so that `present` is not found in `representations`."""

from __future__ import annotations

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")


def words_of(name: str) -> list[str]:
    """Split a name at its punctuation, capitals and numbers, into words in lower case."""
    return [word.lower() for word in _WORD.findall(name)]
