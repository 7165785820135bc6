"""Check one call's arrays against a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from oxq.errors import OxqError, cause, did_you_mean
from oxq.graph import Array, Feed, TensorType

Inputs = Mapping[str, TensorType]


def describe(kind: TensorType) -> str:
    dims = (
        "of any shape"
        if kind.shape is None
        else f"[{', '.join(str(d) if isinstance(d, int) else '?' for d in kind.shape)}]"
    )
    return f"{kind.dtype} {dims}"


def fits(shape: tuple[int, ...], kind: TensorType) -> bool:
    if kind.shape is None:
        return True
    return len(shape) == len(kind.shape) and all(
        not isinstance(d, int) or d == n for n, d in zip(shape, kind.shape, strict=True)
    )


def as_array(value: Any, where: str) -> Array:
    try:
        array: Array = np.asanyarray(value)
    except (TypeError, ValueError) as error:
        raise OxqError(f"Cannot read {where} as an array: {cause(error)}. Give an array or a feed dict.") from error
    return array


def by_input(data: Array | Mapping[str, Any], inputs: Inputs, where: str) -> Feed:
    expected = ", ".join(map(repr, inputs)) or "none"
    if not isinstance(data, Mapping):
        if len(inputs) != 1:
            raise OxqError(
                f"Got one array in {where}, but the model's inputs are {expected}. "
                "Give an .npz or feed dicts keyed by those names."
            )
        return dict.fromkeys(inputs, data)
    if list(data) == ["arr_0"] and "arr_0" not in inputs:  # numpy.savez was given no name.
        return by_input(as_array(data["arr_0"], where), inputs, where)
    # TensorFlow's names end in ":0" in some places and not in others.
    spellings = {
        other: name for name in inputs for other in (name.removesuffix(":0"), f"{name}:0") if other not in inputs
    }
    if len(renamed := {spellings.get(key, key): value for key, value in data.items()}) < len(data):
        raise OxqError(f"An input is given twice in {where}, with and without ':0'. Keep one.")
    data = renamed
    if unknown := [name for name in data if name not in inputs]:
        hint = did_you_mean(str(unknown[0]), inputs) or " Key the arrays by those names."
        raise OxqError(f"Got {unknown[0]!r} in {where}, but the model's inputs are {expected}.{hint}")
    if missing := [name for name in inputs if name not in data]:
        raise OxqError(
            f"Input {missing[0]!r} is missing from {where}. The model needs {expected}. "
            "--input-value fixes an input, and --state feeds one from an output."
        )
    return {name: as_array(data[name], f"{name!r} in {where}") for name in inputs}


def checked_feed(feed: Feed, inputs: Inputs, where: str) -> Feed:
    # One input among several may be empty, as a cache is at the first step.
    tensors = {name: value for name, value in feed.items() if value.ndim}
    if tensors and not any(value.size for value in tensors.values()):
        name, value = next(iter(tensors.items()))
        raise OxqError(
            f"Got an empty array of shape {list(value.shape)} for input {name!r} in {where}. Leave that sample out."
        )
    return {name: _checked(value, inputs[name], f"input {name!r}", where) for name, value in feed.items()}


def _checked(value: Array, kind: TensorType, what: str, where: str) -> Array:
    if not fits(value.shape, kind):
        raise OxqError(f"Got shape {list(value.shape)} in {where}, but {what} is {describe(kind)}. Reshape the data.")
    if kind.dtype is None or kind.dtype.kind == "O":
        return value
    if value.dtype.kind not in "biuf":
        raise OxqError(f"Got {value.dtype} values in {where}, but {what} is {describe(kind)}. Give numbers.")
    with np.errstate(all="ignore"):
        cast = np.array(value, kind.dtype, order="C")
    is_mask = np.isneginf(value) if kind.dtype.kind == "f" else False
    if not (np.isfinite(cast) & np.isfinite(value) | is_mask).all():
        raise OxqError(f"Got NaN or infinite values for {what} in {where}. Mend or drop that sample.")
    if kind.dtype.kind != "f" and (cast != value).any():
        raise OxqError(f"Got values in {where} that {kind.dtype}, the type of {what}, cannot hold. Convert the data.")
    return cast
