"""Labels, in any of their forms, as an array with a row for each given sample."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt

from oxq.data.arrays import read_arrays
from oxq.data.feeds import as_array
from oxq.data.samples import Samples
from oxq.data.tables.cells import refuse_spreadsheet
from oxq.data.tables.labels import read_label_table
from oxq.errors import OxqError
from oxq.graph import Array

LabelsLike = str | os.PathLike[str] | npt.ArrayLike


def read_labels(labels: LabelsLike, samples: Samples, notice: Callable[[str], None]) -> Array:
    """Give a row for each sample. Recordings may have a label for each of their pieces, or one for all of them."""
    try:
        return _read(labels, samples.given, samples.files, notice)
    except OxqError:
        if len(samples.pieces) in (0, samples.given):
            raise
    return _read(labels, len(samples.pieces), samples.files, notice).repeat(samples.pieces, axis=0)


def _read(labels: LabelsLike, count: int, files: Sequence[Path], notice: Callable[[str], None]) -> Array:
    if not isinstance(labels, str | os.PathLike):
        found = as_array(labels, "the labels")
    elif (path := Path(labels)).is_dir():
        found = _class_indices(_subfolders(path, files), notice)
    elif path.suffix.lower() in (".npy", ".npz"):
        if isinstance(arrays := read_arrays(path), dict):
            raise OxqError(f"Expected one array of labels, but {path} is an .npz. Give an .npy.")
        found = arrays
    else:
        refuse_spreadsheet(path)
        table = read_label_table(path, count, files, notice)
        found = _class_indices(table.tolist(), notice) if table.dtype.kind == "U" else table
    if found.dtype.kind not in "biuf" or not np.isfinite(found).all():
        raise OxqError(
            f"Expected finite numbers as labels, got {found.dtype} values or NaN. Give class indices or targets."
        )
    if found.shape[:1] != (count,):
        raise OxqError(f"Got labels of shape {list(found.shape)} for {count} samples. Give one per sample.")
    return found.reshape(count, -1)


def _subfolders(root: Path, files: Sequence[Path]) -> list[str]:
    if not files:
        raise OxqError(f"The labels are the folder {root}, but the samples are not photos in its subfolders.")
    names = []
    for file in files:
        place, top = (file.parent, root) if file.is_relative_to(root) else (file.parent.resolve(), root.resolve())
        if place == top or not place.is_relative_to(top):
            raise OxqError(f"The photo {file} is not in a class subfolder of {root}. Move it, or give a labels file.")
        names.append(place.relative_to(top).parts[0])
    return names


def _class_indices(names: list[str], notice: Callable[[str], None]) -> Array:
    if all(name.isdecimal() for name in names):
        if sorted(set(names)) != sorted(set(names), key=int):
            notice(
                "The folders' names were taken as class numbers, in numeric order. Keras sorts them as text, with 10 "
                "before 2. If the model was trained so, give its class numbers in a labels file."
            )
        return np.array([int(name) for name in names])
    classes, indices = np.unique(names, return_inverse=True)
    notice(f"The {len(classes)} class names were numbered in sorted order, as Keras does: {str(classes[0])!r} is 0.")
    return indices
