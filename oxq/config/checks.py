"""Small tests of an option's value, and the one wording for a value that fails."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection
from typing import Any

from oxq.errors import OxqError, did_you_mean

#: Whether a value is valid, and what was expected.
Check = tuple[Callable[[Any], bool], str]


def require(name: str, value: Any, valid: bool, expected: str) -> None:
    if not valid:
        raise OxqError(f"Option {name} is {value!r}. Expected {expected}.")


def one_of(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        hint = did_you_mean(str(value), choices)
        raise OxqError(f"Option {name} is {value!r}. Expected one of: {', '.join(choices)}.{hint}")


def is_count(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and not getattr(value, "ndim", 0) and value > 0


def is_number(value: Any) -> bool:
    plain = hasattr(value, "__float__") and not isinstance(value, bool) and not getattr(value, "ndim", 0)
    return plain and math.isfinite(value)


def numbers(value: Any) -> list[float]:
    """One finite number or several as a list, and anything else as an empty one."""
    items = [value] if is_number(value) or not hasattr(value, "__iter__") else list(value)
    return [float(item) for item in items] if all(map(is_number, items)) else []


def list_of(test: Callable[[Any], bool], items: str) -> Check:
    return (
        lambda value: isinstance(value, list | tuple | set | frozenset) and all(map(test, value)),
        f"a list of {items}",
    )


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


FLAG: Check = (lambda value: isinstance(value, bool), "True or False")
COUNT: Check = (is_count, "a positive whole number")
PATH: Check = (is_path, "a path")
NAMES = list_of(is_text, "names")
RANGE: Check = (
    lambda v: len(found := numbers(v)) == 2 and found[0] < found[1],
    "two finite numbers, the lower one first",
)
