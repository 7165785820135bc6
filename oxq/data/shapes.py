"""Check the shapes that the user gives, and fix a model's free sizes for a runtime that takes none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from oxq.data.feeds import Inputs, describe, fits
from oxq.data.rows import Run
from oxq.data.samples import Samples
from oxq.errors import OxqError, did_you_mean
from oxq.graph.protos import fed_inputs
from oxq.models.source import Source


def check_shapes(inputs: Inputs, shapes: Mapping[str, Sequence[int]]) -> None:
    for name, shape in shapes.items():
        if name not in inputs:
            known = ", ".join(map(repr, inputs))
            raise OxqError(f"--input-shape names {name!r}, but the inputs are {known}.{did_you_mean(name, inputs)}")
        if not fits(tuple(shape), inputs[name]):
            raise OxqError(f"--input-shape gives {name!r} the shape {list(shape)}, but it is {describe(inputs[name])}.")


def with_shapes(source: Source, shapes: Mapping[str, Sequence[int]]) -> Source:
    """A copy in which these inputs and outputs have these shapes."""
    model = onnx.ModelProto()
    model.CopyFrom(source.proto)
    for end in (*fed_inputs(model), *model.graph.output):
        dims = end.type.tensor_type.shape.dim if end.name in shapes else None
        if dims is not None and [dim.dim_value for dim in dims] != list(shapes[end.name]):
            del dims[:]
            dims.extend(onnx.TensorShapeProto.Dimension(dim_value=size) for size in shapes[end.name])
    return replace(source, proto=model)


def with_static_shapes(source: Source, samples: Samples, run: Run) -> tuple[Source, list[str]]:
    """The model at the shapes of its samples, and a notice if that changes any."""
    first = samples[0]
    for feed in samples:
        for name, value in feed.items():
            if value.shape != first[name].shape:
                raise OxqError(
                    f"This target takes fixed shapes, but input {name!r} is {list(first[name].shape)} in one call and "
                    f"{list(value.shape)} in another. Give samples of one shape."
                )
    shapes = {name: value.shape for name, value in {**run(first), **first}.items() if isinstance(value, np.ndarray)}
    changed = [
        f"{name!r} to {list(shapes[name])}" for name, kind in source.inputs.items() if kind.shape != shapes[name]
    ]
    notices = [f"This target takes fixed shapes: set {', '.join(changed)}."] if changed else []
    return with_shapes(source, shapes), notices
