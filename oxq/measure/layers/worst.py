"""The samples on which the two models differ most, with pictures where their tensors are images."""

from __future__ import annotations

import base64
import heapq
import io

import numpy as np
from PIL import Image

from oxq.data.pixels import COLOURS
from oxq.data.samples import Call, Samples
from oxq.facts.layers import BadSample
from oxq.graph import Array
from oxq.measure.fidelity import Comparison, decisions, is_classifier, numeric, outputs_of
from oxq.models.runnable import Runnable, reference_of
from oxq.models.source import Source
from oxq.progress import track
from oxq.runtime import Arithmetic

_MOST, _SIDE, _LEAST_SIDE = 4, 128, 8


def worst_samples(original: Source, quantized: Source, samples: Samples, arithmetic: Arithmetic) -> list[BadSample]:
    models = reference_of(original), Runnable(quantized.proto, quantized.name, arithmetic=arithmetic)
    pairs = track(zip(*(outputs_of(model, samples) for model in models), strict=True), "Ranking samples", len(samples))
    # By the size of the error: by its ratio, the worst would be those with next to no signal.
    noises = ((sum(Comparison([pair]).noises.values()), -place) for place, pair in enumerate(pairs))
    calls = [samples.calls[-place] for noise, place in heapq.nlargest(_MOST, noises) if noise]
    return [_described(call, *models, samples) for call in calls]


def _described(call: Call, reference: Runnable, model: Runnable, samples: Samples) -> BadSample:
    feed = call.read()
    want, got = numeric(reference.run(feed)), model.run(feed)
    name = next(iter(want))
    a, b, row = want[name], got[name], 0
    if a.shape == b.shape and a.ndim > 1 and len(a) >= call.samples and a.size:
        row = int(np.square(a * 1.0 - b).reshape(len(a), -1).sum(axis=1)[: call.samples].argmax())
    given = next((x for value in feed.values() if (x := _picture(value, row)) is not None), None)
    pictures = {} if given is None else {"input": _png(given, given)}
    expected, actual = _picture(a, row), _picture(b, row)
    if expected is not None and actual is not None and expected.shape == actual.shape:
        pictures |= {"float": _png(expected, expected), "int8": _png(actual, expected)}
    classes = (int(decisions(a)[row]), int(decisions(b)[row])) if a.shape == b.shape and is_classifier(a) else None
    index = call.indices[row]
    return BadSample(
        index,
        Comparison([(want, got)]).sqnr_db,
        samples.files[index].name if samples.files else None,
        classes,
        pictures,
    )


def _picture(tensor: Array, row: int) -> Array | None:
    """`(height, width, 1 or 3)`. Many channels, such as heat maps, show as their maximum."""
    if tensor.ndim != 4 or row >= len(tensor) or tensor.dtype.kind not in "biuf":
        return None
    first, _, last = tensor.shape[1:]
    channels_first = (
        first in COLOURS if (first in COLOURS) != (last in COLOURS) else tensor.shape[2] == last or first < last
    )
    picture = np.nan_to_num(np.moveaxis(tensor[row], 0, -1) if channels_first else tensor[row]).astype(np.float64)
    if min(picture.shape[:2]) < _LEAST_SIDE or not picture.size:
        return None
    return np.asarray(picture if picture.shape[2] == 3 else picture.max(axis=2, keepdims=True))


def _png(picture: Array, scale: Array) -> str:
    """In the shades of `scale`, from its least value to its greatest."""
    shades = np.rint(255 * ((picture - scale.min()) / (np.ptp(scale) or 1)).clip(0, 1)).astype(np.uint8)
    image = Image.fromarray(shades if shades.shape[2] == 3 else shades[:, :, 0])
    image.thumbnail((_SIDE, _SIDE))
    image.save(buffer := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
