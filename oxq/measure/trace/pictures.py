"""Draw thumbnails of a sample: its input, its outputs, and the decisions that changed."""

from __future__ import annotations

import base64
import io

import numpy as np
from PIL import Image, ImageDraw

from oxq.data.pixels import COLOURS
from oxq.graph import Array, Feed
from oxq.measure.sqnr import is_numeric
from oxq.measure.tasks.outputs import finite
from oxq.measure.tasks.overlay import KEPT, LOST, NEW, Overlay

# In pixels.
_THUMBNAIL_SIDE = 128
_OVERLAY_SIDE = 256
_MIN_PICTURE_SIDE = 8
_POINT_RADIUS = 3
_LINE_WIDTH = 2

_STATUS_COLOURS = {KEPT: (64, 192, 87), LOST: (250, 50, 50), NEW: (51, 154, 255)}
_STATUS_OPACITIES = {KEPT: 90, LOST: 255, NEW: 255}
# Behind an overlay, the input has half its contrast and starts at the first shade. With no input, it has the second.
_DARKEST_SHADE = 40
_BLANK_SHADE = 160
# Boxes with any coordinate beyond this are in pixels, rather than from 0 to 1.
_MAX_RELATIVE_COORDINATE = 2


def pictures_of(feed: Feed, want: Array, got: Array, overlay: Overlay | None) -> dict[str, str]:
    """Return the thumbnails that can be drawn of a sample, as PNG data URIs by caption."""
    pictures = {}
    input_image = _input_image(feed)
    if input_image:
        pictures["input"] = _data_uri(input_image, _THUMBNAIL_SIDE)
    want_picture = _as_picture(want)
    got_picture = _as_picture(got)
    if want_picture is not None and got_picture is not None and want_picture.shape == got_picture.shape:
        pictures["float"] = _data_uri(_to_image(want_picture, range_of=want_picture), _THUMBNAIL_SIDE)
        pictures["int8"] = _data_uri(_to_image(got_picture, range_of=want_picture), _THUMBNAIL_SIDE)
    if overlay and (input_image or overlay.region is not None):
        pictures["changes"] = _data_uri(_draw_overlay(input_image, overlay), _OVERLAY_SIDE)
    return pictures


def _input_image(feed: Feed) -> Image.Image | None:
    """Return the first input that is a picture."""
    for x in feed.values():
        picture = _as_picture(x)
        if picture is not None:
            return _to_image(picture, range_of=picture)
    return None


def _draw_overlay(input_image: Image.Image | None, overlay: Overlay) -> Image.Image:
    """Draw an overlay on a dimmed grey copy of the input, or on plain grey."""
    backdrop = input_image or Image.new("L", (1, 1), _BLANK_SHADE)
    width, height = backdrop.size
    if not input_image and overlay.region is not None:
        height, width = overlay.region.shape
    source_size = np.array([width, height])
    canvas_size = np.maximum(source_size * _OVERLAY_SIDE // max(width, height), 1)
    dimmed = backdrop.convert("L").point(lambda shade: _DARKEST_SHADE + shade // 2)
    canvas = dimmed.convert("RGB").resize(canvas_size.tolist())

    if overlay.region is not None:
        _draw_region(canvas, overlay.region)
    is_in_pixels = any(np.abs(box).max() > _MAX_RELATIVE_COORDINATE for box, _ in overlay.boxes)
    scale = canvas_size / source_size if is_in_pixels else canvas_size
    for box, status in sorted(overlay.boxes, key=lambda entry: entry[1]):
        _draw_box(canvas, box * np.tile(scale, 2), status)
    return canvas


def _draw_region(canvas: Image.Image, region: Array) -> None:
    """Colour each pixel that a status touches at all, so that no change is lost to shrinking."""
    for status, colour in _STATUS_COLOURS.items():
        cover = Image.fromarray((region == status).astype(np.float32))
        is_touched = np.asarray(cover.resize(canvas.size, Image.Resampling.BOX)) > 0
        opacity = is_touched * _STATUS_OPACITIES[status]
        canvas.paste(colour, mask=Image.fromarray(opacity.astype(np.uint8)))


def _draw_box(canvas: Image.Image, box: Array, status: int) -> None:
    """Draw a box's outline, or a dot if it has no extent."""
    ordered = np.sort(box.reshape(2, 2), axis=0)
    corners = ordered.clip(-_OVERLAY_SIDE, 2 * _OVERLAY_SIDE).ravel()
    pen = ImageDraw.Draw(canvas)
    if (corners[:2] == corners[2:]).all():
        bounds = corners + _POINT_RADIUS * np.array([-1, -1, 1, 1])
        pen.ellipse(bounds.tolist(), fill=_STATUS_COLOURS[status])
    else:
        pen.rectangle(corners.tolist(), outline=_STATUS_COLOURS[status], width=_LINE_WIDTH)


def _as_picture(tensor: Array) -> Array | None:
    """Return a batch's first picture as `(height, width, 1 or 3)`, or None if it holds none.

    Any other number of channels, such as heat maps, shows as their maximum.
    """
    if tensor.ndim != 4 or not len(tensor) or not is_numeric(tensor):
        return None
    picture = tensor[0]
    if _is_channels_first(picture):
        picture = np.moveaxis(picture, 0, -1)
    picture = finite(picture).astype(np.float64)
    if min(picture.shape[:2]) < _MIN_PICTURE_SIDE or not picture.size:
        return None
    if picture.shape[2] != 3:
        picture = picture.max(axis=2, keepdims=True)
    return np.asarray(picture)


def _is_channels_first(picture: Array) -> bool:
    first, middle, last = picture.shape
    if (first in COLOURS) != (last in COLOURS):
        return first in COLOURS
    return bool(middle == last or first < last)


def _to_image(picture: Array, range_of: Array) -> Image.Image:
    """Make an 8-bit image, in which the least value of `range_of` is black and its greatest white."""
    brightness = (picture - range_of.min()) / (np.ptp(range_of) or 1)
    shades = np.rint(255 * brightness.clip(0, 1)).astype(np.uint8)
    is_colour = shades.shape[2] == 3
    return Image.fromarray(shades if is_colour else shades[:, :, 0])


def _data_uri(image: Image.Image, side: int) -> str:
    thumbnail = image.copy()
    thumbnail.thumbnail((side, side))
    buffer = io.BytesIO()
    thumbnail.save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
