"""Find the samples in a folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from oxq.data.feeds import Inputs
from oxq.errors import OxqError, cause
from oxq.graph import Feed

# HEIC cannot be read, but passing over a phone's photos in silence would be worse than naming them.
PHOTO_SUFFIXES = tuple(f".{end}" for end in "jpg jpeg jfif png bmp gif tif tiff webp ppm pgm avif heic heif".split())  # noqa: SIM905
_TEST_INPUT = re.compile(r"input_\d+\.pb")


@dataclass(frozen=True)
class Listing:
    """Only one of the three lists has entries."""

    photos: list[Path]
    arrays: list[Path]
    test_sets: list[Path]
    #: Visible files that are none of those.
    others: int


def list_folder(folder: Path, ignored: Path | None) -> Listing:
    files = [file for file in _visible(folder, set()) if not (ignored and file.resolve() == ignored.resolve())]
    photos = [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES]
    arrays = [file for file in files if file.suffix.lower() in (".npy", ".npz")]
    if test_sets := list(dict.fromkeys(file.parent for file in files if _TEST_INPUT.fullmatch(file.name))):
        return Listing([], [], test_sets, 0)
    if photos and arrays:
        raise OxqError(f"{folder} holds both photos ({photos[0].name}) and arrays ({arrays[0].name}). Keep them apart.")
    if not photos and not arrays:
        raise OxqError(f"Found no samples in the folder {folder}: no .npy, .npz, photos or test_data_set_* folders.")
    return Listing(photos, arrays, [], len(files) - len(photos) - len(arrays))


def natural_order(name: str) -> list[tuple[str, int, str]]:
    """2 comes before 10."""
    return [(text, int(digits or -1), digits) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", name)]


def _visible(folder: Path, above: set[Path]) -> Iterator[Path]:
    try:
        names = sorted(os.listdir(folder), key=natural_order)
    except OSError as error:
        raise OxqError(f"Cannot read the folder {folder}: {error.strerror}.") from error
    above = above | {folder.resolve()}
    for path in (folder / name for name in names if not name.startswith((".", "__MACOSX"))):
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:
            yield from _visible(path, above)


def read_test_set(folder: Path, inputs: Inputs) -> Feed:
    """The `input_N.pb` files of one of ONNX's `test_data_set_N` folders, by their own names or else in order."""
    files = sorted((f for f in folder.iterdir() if _TEST_INPUT.fullmatch(f.name)), key=lambda f: natural_order(f.name))
    try:
        tensors = [onnx.load_tensor_from_string(file.read_bytes()) for file in files]
        if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors):
            raise ValueError("one refers to external data")
        arrays = [numpy_helper.to_array(tensor) for tensor in tensors]
    except (OSError, DecodeError, ValueError, TypeError, KeyError) as error:
        raise OxqError(f"Cannot read the tensors in {folder}: {cause(error)}.") from error
    names = [tensor.name for tensor in tensors]
    return dict(zip(names if set(names) == set(inputs) or len(names) != len(inputs) else inputs, arrays, strict=True))
