"""A node's attributes, which no reader can change."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any


class Attributes(Mapping[str, Any]):
    """It reads like a dict. Lists and subgraphs come out as copies."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = dict(values)

    def __getitem__(self, key: str) -> Any:
        return copy.copy(self._values[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __repr__(self) -> str:
        return repr(self._values)

    def copy(self) -> dict[str, Any]:
        return dict(self)
