"""Stand-in samples for a model that came with no data."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

import numpy as np

from oxq.config import Config
from oxq.data.arrays import Spool
from oxq.data.feeds import Inputs, describe
from oxq.data.input_range import shown_range, takes_indices
from oxq.data.pixels import COLOURS, Pixels, pixels_of
from oxq.data.samples import Call, Samples
from oxq.errors import OxqError
from oxq.facts.parts import InputRange
from oxq.graph import Array, Feed, TensorType
from oxq.graph.protos import read_graph
from oxq.models.source import Source

_COUNT = 64
# Only where the values mean nothing anyway. Most networks can halve it five times.
_ANY_SIZE = 64


def generate_samples(
    source: Source, config: Config, *, anything: bool = False, count: int = _COUNT, without: Container[str] = ()
) -> Samples:
    """`anything` also makes up token ids and free sizes, for a model that only has to be seen to run."""
    inputs = {name: kind for name, kind in source.inputs.items() if name not in without}
    graph = read_graph(source.proto)
    given_shapes = {name: shape for name, shape in config.input_shape.items() if name in inputs}
    indices = [name for name in inputs if takes_indices(graph, name, inputs[name])]
    if indices and not anything:
        raise OxqError(
            f"Input {indices[0]!r} ({describe(inputs[indices[0]])}) looks like token ids, indices or flags, which "
            "cannot be made up. Give real samples with --data, or one value with --input-value. "
            "--weight-bits rounds the weights alone, and needs none."
        )
    shapes = _settled(inputs, given_shapes, _ANY_SIZE if anything else 0)
    pixels = None if config.input_range else pixels_of(config)
    ranges = {}
    for name in (name for name in inputs if name not in indices):
        is_float = np.dtype(inputs[name].dtype).kind == "f"
        if given := config.input_range or (is_float and pixels and _extremes(pixels)):
            ranges[name] = InputRange(float(given[0]), float(given[1]), "given")
        else:
            shown = shown_range(graph, name, inputs[name])
            ranges[name] = InputRange(*shown, "inferred") if shown else InputRange(-1, 1, "assumed")

    def draw(index: int) -> Feed:
        rng = np.random.default_rng(index)
        return {name: _draw(rng, shapes[name], kind, ranges.get(name), pixels) for name, kind in inputs.items()}

    spool = Spool()
    count = min(count, config.samples or count)
    size = max((shape[0] for shape in shapes.values() if len(shape) > 1), default=1)
    calls = tuple(Call(spool.keep(draw(i)), tuple(range(i * size, (i + 1) * size))) for i in range(count))
    return Samples(calls, count * size, generated=True, ranges=ranges)


def _extremes(pixels: Pixels) -> tuple[float, float]:
    return -max(pixels.mean) / min(pixels.std), (255 - min(pixels.mean)) / min(pixels.std)


def _settled(inputs: Inputs, shapes: Mapping[str, Sequence[int]], usual: int) -> dict[str, tuple[int, ...]]:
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
            d if isinstance(d, int) else named.get(d or "", usual if axis else 1)
            for axis, d in enumerate(kind.shape or ())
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
    rng: np.random.Generator, shape: tuple[int, ...], kind: TensorType, span: InputRange | None, pixels: Pixels | None
) -> Array:
    if span is None:
        return np.ones(shape, kind.dtype)
    axis = next((axis for axis in (1, 3) if len(shape) == 4 and shape[axis] in COLOURS), None)
    if axis is None:
        unit = rng.random(shape)
    else:
        unit = np.moveaxis(_pictures(rng, np.moveaxis(np.empty(shape, bool), axis, 1).shape), 1, axis)
    mapped = pixels and np.dtype(kind.dtype).kind == "f"
    values = pixels.apply(255 * unit, axis) if pixels and mapped else span.low + (span.high - span.low) * unit
    return np.array(values, kind.dtype, order="C")


def _pictures(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Overlapping ellipses of every size, with a fine texture: like photos, they have edges and a 1/f spectrum."""
    colours, height, width = shape[1:]
    rows, columns = np.ogrid[:height, :width]
    side = max(height, width)
    pictures = np.empty(shape, np.float32)
    for picture in pictures:
        tint = rng.normal(0.45, 0.08, colours)
        contrast = rng.uniform(0.12, 0.35)
        saturation = rng.uniform(0.02, 0.15)
        picture[:] = tint[:, None, None]
        for radius in np.sort(side * 0.012 / np.sqrt(rng.uniform(0.0005, 1, 250)) * rng.uniform(0.5, 3))[::-1] + 0.5:
            y = rng.uniform(0, height)
            x = rng.uniform(0, width)
            aspect = np.exp(rng.normal(0, 0.6))
            ys = slice(max(0, int(y - radius * aspect)), int(y + radius * aspect) + 1)
            xs = slice(max(0, int(x - radius / aspect)), int(x + radius / aspect) + 1)
            inside = ((rows[ys] - y) / aspect) ** 2 + ((columns[:, xs] - x) * aspect) ** 2 <= radius**2
            colour = tint + rng.normal(0, contrast) + rng.normal(0, saturation, colours)
            picture[:, ys, xs][:, inside] = colour[:, None]
        picture += rng.normal(0, rng.uniform(0, 0.05), (height, width))
    return np.clip(pictures, 0, 1)
