"""The forms that data comes in, as one run of arrays or feeds."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oxq.data.arrays import read_arrays
from oxq.data.feeds import Inputs, as_array
from oxq.data.folders import PHOTO_SUFFIXES, SOUND_SUFFIXES, Listing, list_folder, read_test_set
from oxq.data.tables.cells import refuse_spreadsheet
from oxq.data.tables.json_rows import JSON_SUFFIXES
from oxq.data.tables.samples import TABLE_SUFFIXES, columns_of_file, columns_of_frame, table_feed
from oxq.errors import OxqError
from oxq.graph import Array

#: Also a `tf.data.Dataset`, a `CalibrationDataReader`, or a function that returns an iterable.
DataLike = str | os.PathLike[str] | Array | Mapping[str, Any] | Iterable[Any] | Callable[[], Iterable[Any]]


_ENDLESS = -1  # The cardinality of a Dataset that repeats for ever.


@dataclass(frozen=True)
class Item:
    data: Array | Mapping[str, Any]
    where: str
    #: Its first axis is known to count samples.
    is_stack: bool = False


def items_of(data: Any, listing: Listing, inputs: Inputs, notice: Callable[[str], None]) -> tuple[Iterator[Item], bool]:
    """The items, and whether each can be read again later. Photos are read apart."""
    if listing.photos:
        return iter(()), True
    if listing.arrays:
        return (Item(read_arrays(file), str(file)) for file in listing.arrays), False
    if listing.test_sets:
        return (Item(read_test_set(folder, inputs), str(folder)) for folder in listing.test_sets), False
    is_table = isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in TABLE_SUFFIXES
    if is_table or hasattr(data, "columns"):
        columns = columns_of_file(Path(data), notice) if is_table else columns_of_frame(data)
        return iter([Item(table_feed(columns, inputs, name_of(data), notice), name_of(data), is_stack=True)]), True
    if isinstance(data, str | os.PathLike):
        if Path(data).suffix.lower() in JSON_SUFFIXES:
            raise OxqError(f"{name_of(data)} is JSON, which is read only as texts, for a model that takes token ids.")
        refuse_spreadsheet(Path(data))
        return iter([Item(read_arrays(data), name_of(data), is_stack=True)]), True
    if isinstance(data, Mapping):
        return iter([Item(data, name_of(data), is_stack=True)]), True
    if hasattr(data, "__array__"):
        return iter([Item(as_array(data, name_of(data)), name_of(data), is_stack=True)]), True
    placed = ((item, f"sample {index}") for index, item in enumerate(_iterated(data)))
    items = (Item(_inputs_in(item, inputs, where, notice), where) for item, where in placed)
    return items, isinstance(data, Sequence)


def is_endless(data: Any) -> bool:
    return hasattr(data, "cardinality") and bool(data.cardinality() == _ENDLESS)


def listing_of(data: object, labels: object) -> Listing:
    path = Path(data) if isinstance(data, str | os.PathLike) else None
    if path and path.is_dir():
        return list_folder(path, next(iter(input_files(labels)), None))
    if path and path.suffix.lower() in SOUND_SUFFIXES:
        return Listing(sounds=[path])
    return Listing(photos=[path] if path and path.suffix.lower() in PHOTO_SUFFIXES else [])


def name_of(data: object) -> str:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else "the samples"


def _iterated(data: Any) -> Iterable[Any]:
    if hasattr(data, "as_numpy_iterator"):
        return (item for item in data.as_numpy_iterator())
    if hasattr(data, "get_next"):
        return iter(lambda: data.get_next() or None, None)
    items = data() if callable(data) and not isinstance(data, Iterable) else data
    if not isinstance(items, Iterable) or isinstance(items, bytes):
        raise OxqError(f"Expected a path, an array, or an iterable of arrays or feed dicts, got {type(data).__name__}.")
    return items


def _inputs_in(item: Any, inputs: Inputs, where: str, notice: Callable[[str], None]) -> Array | Mapping[str, Any]:
    """Also a list with an array per input, as TFLite's converter takes, and Keras's `(inputs, labels)`."""
    if isinstance(item, Mapping):
        return item
    if isinstance(item, str) and not any(np.dtype(kind.dtype).hasobject for kind in inputs.values()):
        raise OxqError(f"Got a string as {where}. Texts must come in a list, and the model must take token ids.")
    parts = item if isinstance(item, tuple | list) else ()
    if len(parts) == len(inputs) and all(getattr(part, "ndim", 0) for part in parts):
        return dict(zip(inputs, parts, strict=True))
    if (
        isinstance(item, tuple)
        and len(item) in (2, 3)
        and (isinstance(item[0], Mapping | tuple) or np.ndim(item[0]) > 0)
    ):
        notice("The samples are tuples, so the first part of each was taken as the model's input.")
        return _inputs_in(item[0], inputs, where, notice)
    return as_array(item, where)


def input_files(*data: object) -> list[Path]:
    return [Path(item).absolute() for item in data if isinstance(item, str | os.PathLike)]
