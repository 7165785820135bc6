"""Thumbnails of a sample: its input, its outputs, and the decisions that changed."""

from __future__ import annotations

import base64
import io

import numpy as np
from PIL import Image, ImageDraw

from oxq.data.pixels import COLOURS
from oxq.graph import Array, Feed
from oxq.measure.tasks.outputs import finite
from oxq.measure.tasks.task import KEPT, LOST, NEW, Marks

_SIDE, _MARKED_SIDE, _LEAST_SIDE = 128, 256, 8
_COLOURS = {KEPT: (64, 192, 87), LOST: (250, 50, 50), NEW: (51, 154, 255)}


def pictures_of(feed: Feed, want: Array, got: Array, marks: Marks | None) -> dict[str, str]:
    """PNG data URIs, by caption."""
    given = next((picture for x in feed.values() if (picture := _picture(x)) is not None), None)
    backdrop = None if given is None else _shaded(given, given)
    images = {} if backdrop is None else {"input": backdrop}
    expected, actual = _picture(want), _picture(got)
    if expected is not None and actual is not None and expected.shape == actual.shape:
        images |= {"float": _shaded(expected, expected), "int8": _shaded(actual, expected)}
    found = {caption: _png(image, _SIDE) for caption, image in images.items()}
    if marks and (backdrop or marks.region is not None):
        found["changes"] = _png(_marked(backdrop, marks), _MARKED_SIDE)
    return found


def _marked(backdrop: Image.Image | None, marks: Marks) -> Image.Image:
    original = backdrop or Image.new("L", (1, 1), 160)
    width, height = original.size if backdrop or marks.region is None else marks.region.shape[::-1]
    size = np.maximum(np.array([width, height]) * _MARKED_SIDE // max(width, height), 1)
    canvas = original.convert("L").point(lambda shade: 40 + shade // 2).convert("RGB").resize(size.tolist())
    if marks.region is not None:
        # Any pixel that a change touches takes its colour, so that none is lost to shrinking.
        for fate, colour in _COLOURS.items():
            cover = Image.fromarray((marks.region == fate).astype(np.float32)).resize(canvas.size, Image.Resampling.BOX)
            opacity = (np.asarray(cover) > 0) * (90 if fate == KEPT else 255)
            canvas.paste(colour, mask=Image.fromarray(opacity.astype(np.uint8)))
    is_in_pixels = any(np.abs(box).max() > 2 for box, _ in marks.boxes)
    scale = np.tile(size / [width, height] if is_in_pixels else size, 2)
    pen = ImageDraw.Draw(canvas)
    for box, fate in sorted(marks.boxes, key=lambda mark: mark[1]):
        corners = np.sort((box * scale).reshape(2, 2), axis=0).clip(-_MARKED_SIDE, 2 * _MARKED_SIDE).ravel()
        if (corners[:2] == corners[2:]).all():
            pen.ellipse((corners + np.array([-3, -3, 3, 3])).tolist(), fill=_COLOURS[fate])
        else:
            pen.rectangle(corners.tolist(), outline=_COLOURS[fate], width=2)
    return canvas


def _picture(tensor: Array) -> Array | None:
    """`(height, width, 1 or 3)`. Many channels, such as heat maps, show as their maximum."""
    if tensor.ndim != 4 or not len(tensor) or tensor.dtype.kind not in "biuf":
        return None
    first, _, last = tensor.shape[1:]
    channels_first = (
        first in COLOURS if (first in COLOURS) != (last in COLOURS) else tensor.shape[2] == last or first < last
    )
    picture = finite(np.moveaxis(tensor[0], 0, -1) if channels_first else tensor[0]).astype(np.float64)
    if min(picture.shape[:2]) < _LEAST_SIDE or not picture.size:
        return None
    return np.asarray(picture if picture.shape[2] == 3 else picture.max(axis=2, keepdims=True))


def _shaded(picture: Array, scale: Array) -> Image.Image:
    """In the shades of `scale`, from its least value to its greatest."""
    shades = np.rint(255 * ((picture - scale.min()) / (np.ptp(scale) or 1)).clip(0, 1)).astype(np.uint8)
    return Image.fromarray(shades if shades.shape[2] == 3 else shades[:, :, 0])


def _png(image: Image.Image, side: int) -> str:
    small, buffer = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
