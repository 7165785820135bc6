"""Photos as samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from oxq.config import Config
from oxq.data.feeds import Inputs, describe
from oxq.data.image_processor import ImageProcessor
from oxq.data.pictures import fitted, opened
from oxq.data.pixels import Pixels, blue_first, channel_axis, check_scaling_is_known, is_blue_first, pixels_of
from oxq.data.preprocessors import PREPROCESSOR_FILES, folder_with
from oxq.data.rows import Row
from oxq.errors import OxqError
from oxq.graph import Array, Feed, TensorType
from oxq.models.source import Source

_USUAL_SIDE = 224


def photo_rows(
    files: Sequence[Path], source: Source, inputs: Inputs, config: Config, notice: Callable[[str], None]
) -> Iterator[Row]:
    """Give each photo as a sample: as the export's preprocessor prepares it, unless the options scale its pixels."""
    if len(inputs) != 1:
        raise OxqError(f"Photos feed one input, but the model has {len(inputs)}: {list(inputs)}. Give an .npz.")
    ((name, own),) = inputs.items()
    kind = TensorType(own.dtype, tuple(config.input_shape.get(name, own.shape or ())))
    if kind.dtype is None or kind.dtype.kind not in "fiu":
        raise OxqError(f"Got photos, but input {name!r} is {describe(own)}, which holds no numbers.")
    prepare: Callable[[Path], Array]
    if not pixels_of(config) and (folder := folder_with(source.files, PREPROCESSOR_FILES)):
        prepare = ImageProcessor(folder, name, kind, config, notice).prepared
    else:
        prepare = _plain_preparation(name, kind, config)
    if kind.dtype == np.int8 and not pixels_of(config):
        notice(f"Input {name!r} is int8, so the photos became pixel - 128.")
        prepare = partial(_centred, prepare)

    def read(file: Path) -> Feed:
        return {name: _as_type(prepare(file), np.dtype(kind.dtype))}

    has_batch = len(kind.shape or ()) == 4
    return (Row(partial(read, file), () if has_batch else None) for file in files)


def _plain_preparation(name: str, kind: TensorType, config: Config) -> Callable[[Path], Array]:
    """Give a function that fits a photo to the input, and scales its pixels as the options say."""
    shape = kind.shape or ()
    axis = channel_axis(name, kind)
    if axis is None:
        raise OxqError(f"Got photos, but input {name!r} is {describe(kind)}, which has no axis of 1, 3 or 4 colours.")
    height, width = (size for place, size in enumerate(shape) if place != axis and place >= len(shape) - 3)
    if not isinstance(height, int) or not isinstance(width, int):
        raise OxqError(
            f"Input {name!r} is {describe(kind)}. Give a size for the photos: --input-shape {name}={_example(shape)}."
        )
    check_scaling_is_known(name, kind.dtype, config)
    pixels = pixels_of(config) or Pixels((0.0,), (1.0,))

    def prepare(file: Path) -> Array:
        picture = fitted(opened(file, int(shape[axis] or 0)), height, width, stretch=config.resize == "stretch")
        values = np.atleast_3d(np.asarray(picture))
        if is_blue_first(config):
            values = blue_first(values, -1)
        return pixels.apply(np.moveaxis(values[None] if len(shape) == 4 else values, -1, axis), axis)

    return prepare


def _example(shape: Sequence[object]) -> str:
    """Write a shape as --input-shape takes it, with a batch of one and a usual size."""
    usual = (1, _USUAL_SIDE, _USUAL_SIDE, _USUAL_SIDE)[-len(shape) :]
    return ",".join(str(size if isinstance(size, int) else other) for size, other in zip(shape, usual, strict=True))


def _centred(prepare: Callable[[Path], Array], file: Path) -> Array:
    return prepare(file) - 128


def _as_type(values: Array, dtype: np.dtype[np.generic]) -> Array:
    if dtype.kind != "f":
        limits = np.iinfo(dtype.name)
        values = np.rint(values).clip(limits.min, limits.max)
    return np.array(values, dtype, order="C")
