"""Find the samples in a folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from oxq.data.feeds import Inputs
from oxq.errors import OxqError, cause
from oxq.graph import Feed

# HEIC cannot be read, but passing over a phone's photos in silence would be worse than naming them.
PHOTO_SUFFIXES = tuple(f".{end}" for end in "jpg jpeg jfif png bmp gif tif tiff webp ppm pgm avif heic heif".split())  # noqa: SIM905
SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".aiff", ".aif")
_TEST_INPUT = re.compile(r"input_\d+\.pb")


@dataclass(frozen=True)
class Listing:
    """Only one of the lists has entries."""

    photos: Sequence[Path] = ()
    arrays: Sequence[Path] = ()
    sounds: Sequence[Path] = ()
    texts: Sequence[Path] = ()
    test_sets: Sequence[Path] = ()
    #: Visible files that are none of those.
    others: int = 0


def list_folder(folder: Path, ignored: Path | None) -> Listing:
    files = [file for file in _visible(folder, set()) if not (ignored and file.resolve() == ignored.resolve())]
    if test_sets := list(dict.fromkeys(file.parent for file in files if _TEST_INPUT.fullmatch(file.name))):
        return Listing(test_sets=test_sets)
    kinds = {"photos": PHOTO_SUFFIXES, "arrays": (".npy", ".npz"), "sounds": SOUND_SUFFIXES}
    found = {kind: own for kind, ends in kinds.items() if (own := [f for f in files if f.suffix.lower() in ends])}
    if len(found) > 1:
        first, second, *_ = (f"{kind} ({own[0].name})" for kind, own in found.items())
        raise OxqError(f"{folder} holds both {first} and {second}. Keep them apart.")
    # Beside other samples, text files are their labels or notes.
    kind, samples = next(iter(found.items()), ("texts", [file for file in files if file.suffix.lower() == ".txt"]))
    if not samples:
        raise OxqError(
            f"Found no samples in the folder {folder}: no .npy, .npz, photos, sounds, texts or "
            "test_data_set_* folders. If they are in a table, name that file."
        )
    return replace(Listing(others=len(files) - len(samples)), **{kind: samples})  # type: ignore[arg-type]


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
