"""Stand-in samples for a model that came with no data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from oxq.errors import OxqError, did_you_mean
from oxq.graph import Array, Feed, TensorType
from oxq.load.arrays import Spool
from oxq.load.feeds import Inputs, describe, fits
from oxq.load.model import Source
from oxq.load.samples import Call, Samples

DEFAULT_RANGE = (-1.0, 1.0)
_COUNT = 64
_COLOURS = (1, 3, 4)


def generate_samples(source: Source, shapes: Mapping[str, Sequence[int]], span: tuple[float, float] | None) -> Samples:
    inputs = source.inputs
    for name, kind in inputs.items():
        if not _can_generate(source.proto, name, kind):
            raise OxqError(
                f"Input {name!r} ({describe(kind)}) looks like token ids, indices or flags, which cannot be made up. "
                "Give real samples with --data."
            )
    settled = _settled(inputs, shapes)

    def draw(index: int) -> Feed:
        rng = np.random.default_rng(index)
        return {name: _draw(rng, settled[name], kind, span) for name, kind in inputs.items()}

    spool = Spool()
    size = max((shape[0] for shape in settled.values() if len(shape) > 1), default=1)
    return Samples(tuple(Call(spool.keep(draw(index)), size) for index in range(_COUNT)), _COUNT * size, generated=True)


def check_shapes(inputs: Inputs, shapes: Mapping[str, Sequence[int]]) -> None:
    for name, shape in shapes.items():
        if name not in inputs:
            known = ", ".join(map(repr, inputs))
            raise OxqError(f"--input-shape names {name!r}, but the inputs are {known}.{did_you_mean(name, inputs)}")
        if not fits(tuple(shape), inputs[name]):
            raise OxqError(f"--input-shape gives {name!r} the shape {list(shape)}, but it is {describe(inputs[name])}.")


def _can_generate(model: onnx.ModelProto, name: str, kind: TensorType) -> bool:
    if kind.dtype is None or kind.dtype.kind != "f":
        return kind.dtype == np.uint8 and len(kind.shape or ()) >= 3
    # Keras takes token ids as floats, and casts them.
    casts = [node.attribute for node in model.graph.node if node.op_type == "Cast" and node.input[0] == name]
    return not any(a.name == "to" and a.i in (onnx.TensorProto.INT32, onnx.TensorProto.INT64) for c in casts for a in c)


def _settled(inputs: Inputs, shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    """A free first axis is a batch of one. Any other free axis must be given, here or under its name elsewhere."""
    named = {
        d: n
        for name, shape in shapes.items()
        for d, n in zip(inputs[name].shape or (), shape, strict=False)
        if isinstance(d, str)
    }
    settled = {name: tuple(shape) for name, shape in shapes.items()}
    for name, kind in inputs.items():
        dims = [
            d if isinstance(d, int) else named.get(d or "", 0 if axis else 1) for axis, d in enumerate(kind.shape or ())
        ]
        if name not in shapes and (kind.shape is None or not all(dims)):
            example = ",".join(str(dim or 224) for dim in dims) or "1,3,224,224"
            raise OxqError(
                f"Input {name!r} is {describe(kind)}, and with no data its free sizes are unknown. "
                f"Give samples with --data, or a shape such as --input-shape {name}={example}."
            )
        settled.setdefault(name, tuple(dims))
    return settled


def _draw(
    rng: np.random.Generator, shape: tuple[int, ...], kind: TensorType, span: tuple[float, float] | None
) -> Array:
    low, high = span or ((0, 255) if kind.dtype == np.uint8 else DEFAULT_RANGE)
    if len(shape) == 4 and shape[1] in _COLOURS:
        unit = _pictures(rng, shape)
    elif len(shape) == 4 and shape[3] in _COLOURS:
        unit = np.moveaxis(_pictures(rng, (shape[0], shape[3], *shape[1:3])), 1, -1)
    else:
        unit = rng.random(shape)
    return np.array(low + (high - low) * unit, kind.dtype, order="C")


def _pictures(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Overlapping ellipses of every size, with a fine texture: like photos, they have edges and a 1/f spectrum."""
    colours, height, width = shape[1:]
    rows, columns = np.ogrid[:height, :width]
    side = max(height, width)
    pictures = np.empty(shape, np.float32)
    for picture in pictures:
        tint, contrast, saturation = rng.normal(0.45, 0.08, colours), rng.uniform(0.12, 0.35), rng.uniform(0.02, 0.15)
        picture[:] = tint[:, None, None]
        for radius in np.sort(side * 0.012 / np.sqrt(rng.uniform(0.0005, 1, 250)) * rng.uniform(0.5, 3))[::-1] + 0.5:
            y, x, aspect = rng.uniform(0, height), rng.uniform(0, width), np.exp(rng.normal(0, 0.6))
            ys = slice(max(0, int(y - radius * aspect)), int(y + radius * aspect) + 1)
            xs = slice(max(0, int(x - radius / aspect)), int(x + radius / aspect) + 1)
            inside = ((rows[ys] - y) / aspect) ** 2 + ((columns[:, xs] - x) * aspect) ** 2 <= radius**2
            colour = tint + rng.normal(0, contrast) + rng.normal(0, saturation, colours)
            picture[:, ys, xs][:, inside] = colour[:, None]
        picture += rng.normal(0, rng.uniform(0, 0.05), (height, width))
    return np.clip(pictures, 0, 1)
