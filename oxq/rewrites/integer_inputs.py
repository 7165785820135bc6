"""Settle what a model's integer inputs will mean, before anything is calibrated."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from oxq.data.pixels import Pixels
from oxq.errors import OxqError
from oxq.graph import Builder, Feed, Graph, Grid
from oxq.graph.integer_io import Coding

_PIXELS = Grid(1.0, 0)
# Resizing can overshoot a little. Samples that land further outside 0 to 255 were normalized some other way.
_OVERSHOOT = 32


def with_integer_inputs(source: Graph, calls: Sequence[Feed], pixels: Pixels | None) -> tuple[Graph, dict[str, Coding]]:
    """Pin each float input to a grid. Given `pixels`, that is theirs, and the graph normalizes them.

    Also gives the uint8 coding of each such input, in the units of the original model.
    """
    graph = source.copy()
    names = [name for name in graph.inputs if graph.is_float(name)]
    for name in names:
        if graph.is_exposed(name):
            raise OxqError(f"Input {name!r} is also an output, or is read inside a subgraph, so it must stay float.")
    if pixels is None:
        for name in names:
            extremes = np.array([(feed[name].min(initial=0), feed[name].max(initial=0)) for feed in calls])
            if not np.isfinite(extremes).all():
                raise OxqError(f"Input {name!r} holds minus infinity, which no code can stand for. Leave out --io.")
            graph.pins[name] = Grid.covering(extremes.min(), extremes.max())
        return graph, {name: Coding.of(grid) for name, grid in graph.pins.items()}
    if len(names) != 1:
        raise OxqError(f"mean and std describe one image, but the model has {len(names)} float inputs.")
    coding = _pixel_coding(graph, names[0], pixels)
    _check_pixels(coding, names[0], calls)
    scale, offset = coding.parameters(graph.rank(names[0]) or 0)
    readers = graph.readers(names[0])
    build = Builder(graph, *readers[:1])
    centred = build.op("Add", names[0], -offset)
    graph.redirect(names[0], build.op("Mul", centred, scale), readers)
    graph.pins[names[0]] = _PIXELS
    return graph, {names[0]: coding}


def as_pinned(graph: Graph, codings: Mapping[str, Coding], feed: Feed) -> Feed:
    """A feed of the original model, as the graph with pinned inputs will see it."""
    return feed | {name: graph.pins[name].values(coding.encode(feed[name])) for name, coding in codings.items()}


def _pixel_coding(graph: Graph, name: str, pixels: Pixels) -> Coding:
    means = np.array(pixels.mean)
    stds = np.array(pixels.std)
    count = max(len(means), len(stds))
    rank = graph.rank(name) or 0
    axes = [axis for axis in dict.fromkeys((1, rank - 1)) if count > 1 and axis > 0 and graph.size(name, axis) == count]
    if {len(means), len(stds)} - {1, count} or (count > 1 and len(axes) != 1):
        raise OxqError(
            f"Got {len(means)} values for mean and {len(stds)} for std, but input {name!r} has shape "
            f"{list(graph.shape(name) or ())}. Give one value each, or one per channel of an unambiguous channel axis."
        )
    scale, zero_point = (np.broadcast_to(values, count).astype(float).tolist() for values in (1 / stds, means))
    return Coding("uint8", scale, zero_point, axes[0] if axes else None)


def _check_pixels(coding: Coding, name: str, calls: Sequence[Feed]) -> None:
    wide = Coding("int32", coding.scale, coding.zero_point, coding.axis)
    extremes = np.array([(pixels.min(), pixels.max()) for pixels in (wide.encode(feed[name]) for feed in calls)])
    low = extremes.min()
    high = extremes.max()
    if low < -_OVERSHOOT or high > 255 + _OVERSHOOT or high - low < _OVERSHOOT // 2:
        raise OxqError(
            f"With this mean and std, the samples are pixels from {low} to {high}, not from 0 to 255. "
            "Give samples as the float model takes them, and mean and std in pixel units."
        )
