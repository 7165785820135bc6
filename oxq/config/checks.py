"""The kinds of value that options take. msgspec checks them, and each kind says what it expects."""

from __future__ import annotations

import numbers
import os
import sys
from collections.abc import Collection, Mapping
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta

from oxq.errors import OxqError, did_you_mean


def kind(base: Any, expected: str, **limits: Any) -> Any:
    return Annotated[base, Meta(description=expected, **limits)]


_FINITE = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_POSITIVE = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
_TEXT = Annotated[str, Meta(min_length=1)]
_COUNT = Annotated[int, Meta(gt=0)]

FLAG = kind(bool, "True or False")
COUNT = kind(_COUNT, "a positive whole number")
NUMBER = kind(_FINITE, "a number")
DECIBELS = kind(_FINITE, "a number of dB")
POSITIVE = kind(_POSITIVE, "a positive number")
PERCENT = kind(float, "0 to 100", ge=0, le=100)
RANGE = kind(tuple[_FINITE, _FINITE], "two finite numbers, the lower one first")
MEANS = kind(_FINITE | Annotated[list[_FINITE], Meta(min_length=1)], "one number, or one per channel")
DEVIATIONS = kind(_POSITIVE | Annotated[list[_POSITIVE], Meta(min_length=1)], "positive numbers")
SHAPES = kind(dict[str, list[_COUNT]], "input names, each with positive whole sizes")
PATH = kind(str, "a path")
PATHS = kind(list[str], "a list of paths")
PROBABILITY = kind(float, "a probability between 0 and 1", gt=0, lt=1)
PAIRS = kind(dict[_TEXT, _TEXT], "input names, each with the name of an output")
SETTINGS = kind(dict[_TEXT, Any], "input names, each with a value")
GLOB = kind(_TEXT, "a glob of node names, op types or blocks")
NAMES = kind(list[_TEXT], "a list of names")


def per_output(single: Any) -> Any:
    """One value, or a table of them by output."""
    return kind(single | dict[str, single], f"{get_args(single)[-1].description}, or a table of those by output")


def plain(value: Any) -> Any:
    """As JSON would hold it."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        return [plain(item) for item in (sorted(value, key=str) if isinstance(value, set | frozenset) else value)]
    if isinstance(value, numbers.Real) and not isinstance(value, int):
        return float(value)
    return value


def is_of_kind(value: Any, expected: Any) -> bool:
    try:
        converted = msgspec.convert(plain(value), expected)
    except msgspec.ValidationError:
        return False
    return expected is not RANGE or bool(converted[0] < converted[1])


def check(name: str, value: Any, expected: Any) -> None:
    """`expected` is a kind, or a tuple of the choices."""
    if isinstance(expected, tuple):
        one_of(name, value, expected)
    else:
        require(name, value, is_of_kind(value, expected), get_args(expected)[-1].description)


def require(name: str, value: Any, valid: bool, expected: str) -> None:
    if not valid:
        raise OxqError(f"Option {name} is {value!r}. Expected {expected}.")


def one_of(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        hint = did_you_mean(str(value), choices)
        raise OxqError(f"Option {name} is {value!r}. Expected one of: {', '.join(choices)}.{hint}")
