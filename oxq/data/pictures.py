"""Decode a photo's file, and resize it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base

from oxq.errors import OxqError, cause

MOST_PIXELS = 80_000_000
# Only these decoders run, whatever a file turns out to hold.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def opened(file: Path, colours: int) -> Image.Image:
    """Decode a photo, turned upright, with so many colours of 8 bits."""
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
            return _in_eight_bits(ImageOps.exif_transpose(photo), tiff_tags).convert(_MODES[colours])
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise OxqError(
            f"Cannot read the photo {file}: {cause(error)}. Save it as JPEG or PNG, or remove it."
        ) from error


def fitted(
    picture: Image.Image, height: int, width: int, *, stretch: bool, method: int = Image.Resampling.BILINEAR
) -> Image.Image:
    """Bring a picture to a size: all of it, or its centre at its own aspect ratio."""
    return picture.resize((width, height), method) if stretch else ImageOps.fit(picture, (width, height), method)


def _formats() -> list[str]:
    return [name for name in _FORMATS if name in Image.registered_extensions().values()]


def _in_eight_bits(picture: Image.Image, tiff_tags: Mapping[int, Any]) -> Image.Image:
    """Scale deep grey to 8 bits. Pillow would clip it at 255, and leaves it as it is where white is zero."""
    if picture.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if picture.mode.startswith("I"):
        white = 2 ** min(tiff_tags.get(Base.BitsPerSample, [16])[0], 16) - 1
        grey = np.rint(np.asarray(picture).clip(0, white) * (255 / white)).astype(np.uint8)
        return Image.fromarray(255 - grey if tiff_tags.get(Base.PhotometricInterpretation) == 0 else grey)
    return picture.convert("RGBA") if picture.mode == "P" else picture
