"""Tensors and models whose values may lie in the store."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from oxq.bulk import store
from oxq.bulk.store import Array, Place

# A session keeps the bytes that it was made from, so a larger model reaches it through a file.
_MOST_BYTES_IN_MEMORY = 32 << 20
_VALUES = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")


def place_of(tensor: TensorProto) -> Place | None:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if not entries.get("location", "").startswith(store.PREFIX):
        return None
    return Place(entries["location"], int(entries["offset"]), int(entries["length"]))


def referring(tensor: TensorProto, place: Place) -> TensorProto:
    """A tensor like that one, whose values are at that place."""
    light: TensorProto = copy_without(tensor, *_VALUES, "external_data")
    light.data_location = TensorProto.EXTERNAL
    for key, value in (("location", place.file), ("offset", place.offset), ("length", place.length)):
        light.external_data.add(key=key, value=str(value))
    return light


def copy_without(message: Any, *names: str) -> Any:
    fields = [field for field in message.DESCRIPTOR.fields if field.name not in names]
    present = [field.name for field in fields if not field.has_presence or message.HasField(field.name)]
    return type(message)(**{name: getattr(message, name) for name in present})


def bytes_at(place: Place) -> Array:
    opened = store.current()
    assert opened is not None
    return opened.get(place)


def restored(tensor: TensorProto) -> TensorProto:
    """Return the tensor with its values inside, if they were in the store."""
    if not (place := place_of(tensor)):
        return tensor
    full: TensorProto = copy_without(tensor, "external_data", "data_location")
    full.raw_data = bytes_at(place).tobytes()
    store.let_go()
    return full


def to_array(tensor: TensorProto) -> Array:
    if not (place := place_of(tensor)):
        return store.kept(numpy_helper.to_array(tensor))
    return bytes_at(place).view(helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tensor.dims)


def from_array(array: Array, name: str) -> TensorProto:
    if not (opened := store.current()) or not store.is_large(array):
        return numpy_helper.from_array(array, name)
    empty = TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
    return referring(empty, opened.put(array))


def lightened(model: onnx.ModelProto, load: Callable[[TensorProto], TensorProto] = restored) -> onnx.ModelProto:
    """A copy whose large initializers are in the store. `load` gives each with its values inside."""
    light: onnx.ModelProto = copy_without(model, "graph")
    light.graph.CopyFrom(copy_without(model.graph, "initializer"))
    for tensor in map(load, model.graph.initializer):
        is_large = np.prod(tensor.dims) * 8 >= store.LARGE_TENSOR and tensor.data_type != TensorProto.STRING
        values = numpy_helper.to_array(tensor) if is_large else np.zeros(0)
        light.graph.initializer.append(from_array(values, tensor.name) if store.is_large(values) else tensor)
    return light


def read_light(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """Read a model's external data from that folder: the large tensors into the store, and the rest into a copy."""
    light = lightened(model, partial(loaded, folder))
    for tensor in tensors(light):
        if tensor.external_data and not place_of(tensor):
            tensor.CopyFrom(loaded(folder, tensor))
    return light


def loaded(folder: Path, tensor: TensorProto) -> TensorProto:
    """Return the tensor with its external data inside."""
    if not external_data_helper.uses_external_data(tensor):
        return tensor
    if place_of(tensor):
        return restored(tensor)
    full = TensorProto()
    full.CopyFrom(tensor)
    load_into(full, folder)
    return full


def load_into(tensor: TensorProto, folder: Path) -> None:
    """Read a tensor's external data into it. The caller has checked where that lies.

    onnx's own reader refuses every link, and a folder whose name is not UTF-8.
    """
    place = external_data_helper.ExternalDataInfo(tensor)
    with open(folder / os.fsdecode(place.location), "rb") as file:
        start = place.offset or 0
        available = os.fstat(file.fileno()).st_size - start
        length = available if place.length is None else place.length
        if not 0 <= length <= available:
            raise ValueError(f"{file.name} ends before {tensor.name!r} does. Copy or download it again.")
        file.seek(start)
        tensor.raw_data = file.read(length)
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    """Yield a model's initializers and its nodes' tensors, those of subgraphs and functions too."""
    yield from _tensors(model.graph)
    for function in model.functions:
        yield from _tensors(function)


def _tensors(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[TensorProto]:
    yield from graph.initializer if isinstance(graph, onnx.GraphProto) else ()
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _tensors(inner)


def is_light(model: onnx.ModelProto) -> bool:
    return bool(store.current()) and any(map(place_of, tensors(model)))


def whole(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return the model with all its values inside, as a user gets it."""
    if not is_light(model):
        return model
    full = onnx.ModelProto()
    full.CopyFrom(model)
    for tensor in tensors(full):
        if place := place_of(tensor):
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            tensor.raw_data = bytes_at(place).tobytes()
            store.let_go()
    return full


def size_of(model: onnx.ModelProto) -> int:
    """Count the model's bytes. For a light one, that is off by a few for each tensor."""
    return model.ByteSize() + sum(place.length for place in map(place_of, tensors(model)) if place)


@contextmanager
def loadable(model: onnx.ModelProto) -> Iterator[bytes | Path]:
    """Give the model as bytes or as a file, for a runtime or the checker to read."""
    store.let_go()
    content = model.SerializeToString()
    opened = store.current()
    if not opened and len(content) < _MOST_BYTES_IN_MEMORY:
        yield content
        return
    with TemporaryDirectory(prefix="oxq-") as folder, opened.unchanging() if opened else nullcontext():
        file = Path(opened.folder if opened else folder, f"{secrets.token_hex(8)}.onnx")
        try:
            file.write_bytes(content)
            del content
            yield file
        finally:
            file.unlink(missing_ok=True)
