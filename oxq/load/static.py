"""Fix a model's free sizes, for a runtime that takes none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from oxq.errors import OxqError
from oxq.graph.protos import fed_inputs
from oxq.load.model import Source
from oxq.load.samples import Samples
from oxq.runtime import Session


def with_static_shapes(
    source: Source, samples: Samples, given: Mapping[str, Sequence[int]]
) -> tuple[Source, list[str]]:
    """The model at the shapes of its samples, and a notice if that changes any."""
    first = samples[0]
    for feed in samples:
        for name, value in feed.items():
            if value.shape != (wanted := tuple(given.get(name, first[name].shape))):
                raise OxqError(
                    f"This target takes fixed shapes, but input {name!r} is to be {list(wanted)} and a call has "
                    f"{list(value.shape)}. Give samples of one shape, and leave --input-shape out or make it theirs."
                )
    model = onnx.ModelProto()
    model.CopyFrom(source.proto)
    arrays = Session(model, source.name, level="none").run(first) | first
    for end in (*fed_inputs(model), *model.graph.output):
        dims = end.type.tensor_type.shape.dim if end.type.HasField("tensor_type") else None
        if dims is not None and [dim.dim_value for dim in dims] != list(arrays[end.name].shape):
            del dims[:]
            dims.extend(onnx.TensorShapeProto.Dimension(dim_value=size) for size in arrays[end.name].shape)
    changed = [
        f"{name!r} to {list(first[name].shape)}"
        for name, kind in source.inputs.items()
        if kind.shape != first[name].shape
    ]
    return replace(source, proto=model), [f"This target takes fixed shapes: set {', '.join(changed)}."] * bool(changed)
