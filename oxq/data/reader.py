"""The user's data, in any of its forms, as checked samples."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import numpy as np

from oxq.config import Config
from oxq.data.arrays import Spool, read_arrays
from oxq.data.feeds import as_array
from oxq.data.folders import PHOTO_SUFFIXES, Listing, list_folder, read_test_set
from oxq.data.generated import generate_samples
from oxq.data.pixels import pixels_of
from oxq.data.rows import Row, RowSplitter, Run, batch_size, grouped, spread
from oxq.data.samples import Samples
from oxq.data.split import MOST_CALLS
from oxq.errors import OxqError
from oxq.graph import Array
from oxq.models.source import Source
from oxq.progress import track

#: Also a `tf.data.Dataset`, a `CalibrationDataReader`, or a function that returns an iterable.
DataLike = str | os.PathLike[str] | Array | Mapping[str, Any] | Iterable[Any] | Callable[[], Iterable[Any]]

_ENDLESS = -1  # The cardinality of a Dataset that repeats for ever.


@dataclass(frozen=True)
class DataReader:
    source: Source
    run: Run
    config: Config
    #: Whether mean and std have another use, so that float samples may come with them.
    takes_pixels: bool = False
    #: If they are a file among the samples, it is not one of them.
    labels: object = None

    def given_or_generated(self, data: DataLike | None, *, capped: bool, anything: bool = False) -> Samples:
        """`anything` lets inputs be made up even where they would mean nothing."""
        if data is None:
            return generate_samples(self.source, self.config, anything=anything)
        return self.read(data, capped=capped)

    def read(self, data: DataLike, *, capped: bool) -> Samples:
        """`capped` limits their number even if the user has not."""
        config, batch = self.config, batch_size(self.source.inputs) or 1
        most = config.samples or (MOST_CALLS * batch if capped else None)
        splitter = RowSplitter(self.source.inputs, self.run, pixels_of(config))
        listing = _listing(data, self.labels)
        rows, rereadable = self._rows(data, listing, splitter, most or MOST_CALLS * batch)
        kept, given = spread(rows, most, None if rereadable else Spool())
        if config.samples:
            totals = accumulate(row.samples for row in kept)
            kept = [row for row, total in zip(kept, totals, strict=True) if total <= config.samples or row is kept[0]]
        if not kept:
            raise OxqError(f"Found no samples in {_name(data)}. Give at least one, or no data to have some generated.")
        # A bad sample is reported now, not minutes into the work. Photos are slow to read, so they are read once.
        spool = Spool() if listing.photos and most else None
        for place, row in enumerate(track(kept, "Reading samples", len(kept))):
            feed = row.read()
            kept[place] = replace(row, read=spool.keep(feed)) if spool else row
        if pixels_of(config) and not (listing.photos or splitter.mapped or self.takes_pixels):
            raise OxqError(
                f"--preprocess, --mean and --std apply to photos, uint8 pixels and integer --io, but {_name(data)} "
                "holds neither photos nor pixels for a float input. Leave them out."
            )
        if listing.others:
            splitter.notice(f"Passed over {listing.others} other files in {_name(data)}.")
        return Samples(tuple(grouped(kept, batch)), given, files=tuple(listing.photos), notices=tuple(splitter.notices))

    def _rows(self, data: Any, listing: Listing, splitter: RowSplitter, enough: int) -> tuple[Iterator[Row], bool]:
        """The rows, and whether each can be read again later."""
        if listing.photos:
            from oxq.data.photos import photo_rows  # Pillow is slow to import, and arrays do not need it.

            return photo_rows(listing.photos, splitter.inputs, self.config, splitter.notice), True
        if listing.arrays:
            return (row for file in listing.arrays for row in splitter.rows(read_arrays(file), str(file))), False
        if listing.test_sets:
            sets = ((read_test_set(folder, splitter.inputs), str(folder)) for folder in listing.test_sets)
            return (row for feed, where in sets for row in splitter.rows(feed, where)), False
        if isinstance(data, str | os.PathLike):
            return splitter.rows(read_arrays(data), _name(data), is_stack=True), True
        if isinstance(data, Mapping):
            return splitter.rows(data, _name(data), is_stack=True), True
        if hasattr(data, "__array__"):
            return splitter.rows(as_array(data, _name(data)), _name(data), is_stack=True), True
        items = enumerate(_items(data))
        rows = (
            row for i, item in items for row in splitter.rows(_inputs_in(item, splitter, f"sample {i}"), f"sample {i}")
        )
        if hasattr(data, "cardinality") and data.cardinality() == _ENDLESS:
            splitter.notice(f"The dataset never ends, so its first {enough} samples were taken.")
            return islice(rows, enough), False
        return rows, isinstance(data, Sequence)


def _listing(data: object, labels: object) -> Listing:
    path = Path(data) if isinstance(data, str | os.PathLike) else None
    if path and path.is_dir():
        return list_folder(path, next(iter(input_files(labels)), None))
    return Listing([path] if path and path.suffix.lower() in PHOTO_SUFFIXES else [], [], [], 0)


def _name(data: object) -> str:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else "the samples"


def _items(data: Any) -> Iterable[Any]:
    if hasattr(data, "as_numpy_iterator"):
        return (item for item in data.as_numpy_iterator())
    if hasattr(data, "get_next"):
        return iter(lambda: data.get_next() or None, None)
    items = data() if callable(data) and not isinstance(data, Iterable) else data
    if not isinstance(items, Iterable) or isinstance(items, bytes):
        raise OxqError(f"Expected a path, an array, or an iterable of arrays or feed dicts, got {type(data).__name__}.")
    return items


def _inputs_in(item: Any, splitter: RowSplitter, where: str) -> Array | Mapping[str, Any]:
    """Also a list with an array per input, as TFLite's converter takes, and Keras's `(inputs, labels)`."""
    if isinstance(item, Mapping):
        return item
    names = list(splitter.inputs)
    parts = item if isinstance(item, tuple | list) else ()
    if len(parts) == len(names) and all(getattr(part, "ndim", 0) for part in parts):
        return dict(zip(names, parts, strict=True))
    if (
        isinstance(item, tuple)
        and len(item) in (2, 3)
        and (isinstance(item[0], Mapping | tuple) or np.ndim(item[0]) > 0)
    ):
        splitter.notice("The samples are tuples, so the first part of each was taken as the model's input.")
        return _inputs_in(item[0], splitter, where)
    return as_array(item, where)


def input_files(*data: object) -> list[Path]:
    return [Path(item).absolute() for item in data if isinstance(item, str | os.PathLike)]
