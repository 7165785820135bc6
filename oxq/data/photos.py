"""Photos as samples."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base

from oxq.config import Config
from oxq.data.feeds import Inputs, describe
from oxq.data.pixels import Pixels, channel_axis, check_scaling_is_known, is_blue_first, pixels_of
from oxq.data.preprocessors import PREPROCESSOR_FILES, folder_with, pretrained
from oxq.data.rows import Row
from oxq.errors import OxqError, cause
from oxq.graph import Array, Feed, TensorType
from oxq.models.source import Source

MOST_PIXELS = 80_000_000
# Only these decoders run, whatever a file turns out to hold.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def photo_rows(
    files: Sequence[Path], source: Source, inputs: Inputs, config: Config, notice: Callable[[str], None]
) -> Iterator[Row]:
    if len(inputs) != 1:
        raise OxqError(f"Photos feed one input, but the model has {len(inputs)}: {list(inputs)}. Give an .npz.")
    ((name, kind),) = inputs.items()
    if not pixels_of(config) and (folder := folder_with(source.files, PREPROCESSOR_FILES)):
        notice(f"The photos were prepared as the preprocessor in {folder} says.")
        processor = pretrained("AutoImageProcessor", folder, "Preparing photos as preprocessor_config.json says")
        return (Row(partial(_processed, processor, file, name), None) for file in files)
    kind = TensorType(kind.dtype, tuple(config.input_shape.get(name, kind.shape or ())))
    shape, axis = kind.shape or (), channel_axis(name, kind)
    if axis is None or kind.dtype is None or kind.dtype.kind not in "fiu":
        raise OxqError(f"Got photos, but input {name!r} is {describe(kind)}, which has no axis of 1, 3 or 4 colours.")
    height, width = (size for a, size in enumerate(shape) if a != axis and a >= len(shape) - 3)
    if not isinstance(height, int) or not isinstance(width, int):
        example = ",".join(
            str(d if isinstance(d, int) else 224 if a or len(shape) == 3 else 1) for a, d in enumerate(shape)
        )
        raise OxqError(
            f"Input {name!r} is {describe(kind)}. Give a size for the photos: --input-shape {name}={example}."
        )
    pixels, dtype = _mapping(name, kind, config, notice), kind.dtype

    def read(file: Path) -> Feed:
        picture = _decoded(file, _MODES[int(shape[axis] or 0)], (width, height), stretch=config.resize == "stretch")
        if is_blue_first(config) and picture.shape[2] > 1:
            picture = picture[:, :, [2, 1, 0, 3][: picture.shape[2]]]
        values = pixels.apply(np.moveaxis(picture[None] if len(shape) == 4 else picture, -1, axis), axis)
        if dtype.kind != "f":
            values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return {name: np.array(values, dtype, order="C")}

    return (Row(partial(read, file), () if len(shape) == 4 else None) for file in files)


def _mapping(name: str, kind: TensorType, config: Config, notice: Callable[[str], None]) -> Pixels:
    check_scaling_is_known(name, kind.dtype, config)
    if pixels := pixels_of(config):
        return pixels
    if kind.dtype == np.int8:
        notice(f"Input {name!r} is int8, so the photos became pixel - 128.")
    return Pixels((128.0 * (kind.dtype == np.int8),), (1.0,))


def _processed(processor: Any, file: Path, name: str) -> Feed:
    return {name: np.asarray(processor(_opened(file, "RGB"), return_tensors="np")["pixel_values"], np.float32)}


def _decoded(file: Path, mode: str, size: tuple[int, int], *, stretch: bool) -> Array:
    """`(height, width, colours)`"""
    picture, method = _opened(file, mode), Image.Resampling.BILINEAR
    fitted = picture.resize(size, method) if stretch else ImageOps.fit(picture, size, method)
    return np.atleast_3d(np.asarray(fitted))


def _opened(file: Path, mode: str) -> Image.Image:
    too_large = OxqError(f"The photo {file} has over {MOST_PIXELS // 10**6} million pixels, oxq's limit. Shrink it.")
    try:
        # Pillow warns of what it reads around, such as damaged EXIF, and of sizes that are refused here anyway.
        # Given a path, it would map a rotated TIFF into memory with its sides swapped.
        with (
            warnings.catch_warnings(action="ignore"),
            open(file, "rb") as raw,
            Image.open(raw, "r", _formats()) as photo,
        ):
            if photo.width * photo.height > MOST_PIXELS:
                raise too_large
            tiff_tags = dict(getattr(photo, "tag_v2", {}))
            return _in_eight_bits(ImageOps.exif_transpose(photo), tiff_tags).convert(mode)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise OxqError(
            f"Cannot read the photo {file}: {cause(error)}. Save it as JPEG or PNG, or remove it."
        ) from error


def _formats() -> list[str]:
    return [name for name in _FORMATS if name in Image.registered_extensions().values()]


def _in_eight_bits(picture: Image.Image, tiff_tags: Mapping[int, Any]) -> Image.Image:
    """Pillow would clip deep grey at 255 rather than scale it, and leaves it as it is where white is zero."""
    if picture.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if picture.mode.startswith("I"):
        white = 2 ** min(tiff_tags.get(Base.BitsPerSample, [16])[0], 16) - 1
        grey = np.rint(np.asarray(picture).clip(0, white) * (255 / white)).astype(np.uint8)
        return Image.fromarray(255 - grey if tiff_tags.get(Base.PhotometricInterpretation) == 0 else grey)
    return picture.convert("RGBA") if picture.mode == "P" else picture
