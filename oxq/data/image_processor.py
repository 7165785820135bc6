"""Prepare photos with the image processor of a Hugging Face export, to suit the model's input and the options."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from oxq.config import Config
from oxq.data.feeds import describe, fits
from oxq.data.pictures import fitted, opened
from oxq.data.pixels import COLOURS, blue_first, channel_axis
from oxq.data.preprocessors import pretrained
from oxq.errors import OxqError, cause
from oxq.graph import Array, TensorType
from oxq.models.exports import read_settings

_SIZING_STEPS = ("do_resize", "do_center_crop", "do_pad")
_SCALING_STEPS = ("do_rescale", "do_normalize")
_WITHOUT = "Give --preprocess, or --mean and --std, to do without the preprocessor."


class ImageProcessor:
    """The processor in a folder, for the input `name`. `kind` has any shape that the options gave that input."""

    def __init__(
        self, folder: Path, name: str, kind: TensorType, config: Config, notice: Callable[[str], None]
    ) -> None:
        self._what = f"the preprocessor in {folder}"
        self._name = name
        self._kind = kind
        self._notice = notice
        self._processor = pretrained("AutoImageProcessor", folder, "Preparing photos as preprocessor_config.json says")
        self._resize = config.resize
        shape = kind.shape or ()
        self._is_channels_last = channel_axis(name, kind) == len(shape) - 1
        colours, *self._size = _picture_sizes(shape, is_channels_last=self._is_channels_last)
        if colours and colours not in COLOURS:
            raise OxqError(
                f"Got photos, but input {name!r} is {describe(kind)}, which has no axis of 1, 3 or 4 colours."
            )
        self._colours = colours or self._stated_colours(folder)
        self._swaps = config.bgr and not getattr(self._processor, "do_flip_channel_order", False)
        self._settings = self._colour_settings()
        notice(f"The photos were prepared as {self._what} says.")
        if config.bgr and self._colours == 1:
            raise OxqError(f"--bgr puts blue first, but input {name!r} takes grey pictures. Leave it out.")
        if config.bgr:
            notice("The photos have blue first.")
        if np.dtype(kind.dtype).kind != "f":
            notice(f"Input {name!r} is {kind.dtype}, so the pixels were not rescaled or normalized.")
            self._settings |= self._switched_off(_SCALING_STEPS)

    def prepared(self, file: Path) -> Array:
        """Give a photo's values, in the input's layout."""
        picture = opened(file, self._colours)
        if self._colours == 1:
            picture = picture.convert("RGB")  # Not every processor takes grey.
        values = self._sized(picture, file)
        if self._colours == 1:
            values = self._grey(values)
        if self._swaps:
            values = blue_first(values, -3)
        if self._is_channels_last:
            values = np.moveaxis(values, -3, -1)
        return self._with_input_rank(values, file)

    def _stated_colours(self, folder: Path) -> int:
        """Count the colours of an input that leaves them free, as optimum's exports do."""
        stated = read_settings(folder / "config.json").get("num_channels")
        if stated in COLOURS:
            return int(stated)
        means = getattr(self._processor, "image_mean", None)
        return len(means) if isinstance(means, list | tuple) and len(means) in COLOURS else 3

    def _colour_settings(self) -> dict[str, Any]:
        """Give the settings that let the processor take grey as three equal colours, or keep a fourth."""
        settings: dict[str, Any] = self._switched_off(("do_convert_rgb",)) if self._colours == 4 else {}
        for key in ("image_mean", "image_std"):
            value = getattr(self._processor, key, None)
            if isinstance(value, list | tuple) and len(value) == 1:
                settings[key] = float(value[0])
        return settings

    def _switched_off(self, steps: tuple[str, ...]) -> dict[str, Any]:
        return {step: False for step in steps if getattr(self._processor, step, False)}

    def _sized(self, picture: Image.Image, file: Path) -> Array:
        """Process a picture. If the input or the options ask for another size or fit, it is resized here instead."""
        values = self._processed(picture, file, {})
        own = values.shape[-2:]
        height, width = (asked or usual for asked, usual in zip(self._size, own, strict=True))
        if (height, width) == own and not self._resize:
            return values
        stretch = self._resize == "stretch" if self._resize else self._stretches()
        size = f"{height} by {width} pixels" if all(self._size) else "its size"
        self._notice(
            f"In place of its own resizing, the photos were {'stretched' if stretch else 'cropped'} to {size}."
        )
        method = getattr(self._processor, "resample", None)
        method = method if isinstance(method, int) else Image.Resampling.BILINEAR
        picture = fitted(picture, height, width, stretch=stretch, method=method)
        return self._processed(picture, file, self._switched_off(_SIZING_STEPS))

    def _stretches(self) -> bool:
        """Whether the processor's own resizing gives up the aspect ratio."""
        size = dict(getattr(self._processor, "size", None) or {})
        return bool(size.get("height")) and not getattr(self._processor, "do_center_crop", False)

    def _processed(self, picture: Image.Image, file: Path, settings: dict[str, Any]) -> Array:
        try:
            results = self._processor(picture, return_tensors="np", **self._settings, **settings)
            return np.asarray(results["pixel_values"], np.float32)
        except Exception as error:  # transformers' processors share no narrower base.
            raise OxqError(f"Cannot prepare {file} with {self._what}: {cause(error)}. {_WITHOUT}") from error

    def _grey(self, values: Array) -> Array:
        grey = values[..., :1, :, :]
        if (values != grey).any():
            raise OxqError(
                f"Input {self._name!r} takes grey pictures, but {self._what} scales three colours, each in its own "
                f"way. {_WITHOUT}"
            )
        return grey

    def _with_input_rank(self, values: Array, file: Path) -> Array:
        """Drop the batch axis if the input has none, and check the other axes against the input's."""
        shape = self._kind.shape or ()
        if len(shape) == values.ndim - 1:
            values = values[0]
        if shape and not fits(values.shape[1:], TensorType(shape=shape[1:])):
            raise OxqError(
                f"Input {self._name!r} is {describe(self._kind)}, but {self._what} makes {list(values.shape)} of "
                f"{file}. {_WITHOUT}"
            )
        return values


def _picture_sizes(shape: tuple[object, ...], *, is_channels_last: bool) -> list[int | None]:
    """Give an input's colours, height and width, or None for each that is free."""
    sizes = [size if isinstance(size, int) else None for size in (None, None, None, *shape)[-3:]]
    return [sizes[2], *sizes[:2]] if is_channels_last else sizes
