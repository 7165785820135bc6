"""How pixels from 0 to 255 become a model's input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from oxq.config import PRESETS, Config
from oxq.data.feeds import describe
from oxq.errors import OxqError
from oxq.graph import Array, TensorType
from oxq.graph.operands import along

COLOURS = (1, 3, 4)


@dataclass(frozen=True)
class Pixels:
    """`(pixel - mean) / std`, with one value each or one per channel in the model's order."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def apply(self, pixels: Array, axis: int | None) -> Array:
        channels = 1 if axis is None else pixels.shape[axis]
        if {len(self.mean), len(self.std)} - {1, channels}:
            raise OxqError(
                f"Got {len(self.mean)} values for mean and {len(self.std)} for std, but the pictures have shape "
                f"{list(pixels.shape)}. Give one value each, or one per channel of an unambiguous channel axis."
            )
        mean, std = (along(np.array(values, np.float32), pixels.ndim, axis or 0) for values in (self.mean, self.std))
        return np.asarray((pixels.astype(np.float32) - mean) / std)


def pixels_of(config: Config) -> Pixels | None:
    if config.preprocess:
        return Pixels(*(values[:: -1 if is_blue_first(config) else 1] for values in PRESETS[config.preprocess]))
    if config.mean is None and config.std is None:
        return None
    mean = 0.0 if config.mean is None else config.mean
    std = 1.0 if config.std is None else config.std
    return Pixels(tuple(np.ravel(mean).astype(float).tolist()), tuple(np.ravel(std).astype(float).tolist()))


def is_blue_first(config: Config) -> bool:
    return config.bgr or config.preprocess == "caffe"


def blue_first(values: Array, axis: int) -> Array:
    """Swap red and blue along the axis of colours. Grey stays as it is."""
    colours = values.shape[axis]
    return values.take([2, 1, 0, 3][:colours], axis) if colours > 1 else values


def check_scaling_is_known(name: str, dtype: Any, config: Config) -> None:
    if np.dtype(dtype).kind == "f" and not pixels_of(config):
        raise OxqError(
            f"Input {name!r} is float, and a wrong guess at how its pixels are scaled would ruin the result. Give "
            "--preprocess raw (0 to 255, as for Keras's EfficientNet), signed (-1 to 1, as for its MobileNet), "
            "caffe (its ResNet and VGG), unit (0 to 1) or imagenet (PyTorch's mean and std), or give --mean and --std."
        )


def channel_axis(name: str, kind: TensorType) -> int | None:
    """Give the axis of a picture input that holds its colours, if it has one."""
    shape = kind.shape or ()
    axes = [axis for axis in (len(shape) - 3, len(shape) - 1) if len(shape) in (3, 4) and shape[axis] in COLOURS]
    axes = [axis for axis in axes if shape[axis] == 3] or [axis for axis in axes if shape[axis] == 1] or axes
    if len(axes) > 1:
        raise OxqError(f"Input {name!r} is {describe(kind)}, which can be NCHW or NHWC. Give arrays, not pixels.")
    return axes[0] if axes else None
