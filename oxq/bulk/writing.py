"""Give a model's bytes a tensor at a time, or with its weights as external data."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import onnx
from onnx import TensorProto

from oxq.bulk import store
from oxq.bulk.store import Place
from oxq.bulk.tensors import bytes_at, copy_without, place_of, referring, restored, tensors, whole

#: Protobuf's limit for one message, less room for the nodes that oxq adds.
MOST_BYTES = 2000 << 20
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER


def serialized(model: onnx.ModelProto, load: Callable[[TensorProto], TensorProto] = restored) -> Iterator[bytes]:
    """The bytes that protobuf would give for the whole model. It would need three times their size to do so."""
    bare = whole(onnx.ModelProto(graph=copy_without(model.graph, "initializer"))).graph
    (head, tail) = _around(model, _GRAPH)
    (graph_head, graph_tail) = _around(bare, _INITIALIZER)
    sizes = [load(tensor).ByteSize() for tensor in model.graph.initializer]
    length = len(graph_head) + sum(len(_tag(_INITIALIZER, size)) + size for size in sizes) + len(graph_tail)
    yield head + _tag(_GRAPH, length) + graph_head
    for tensor, size in zip(model.graph.initializer, sizes, strict=True):
        yield _tag(_INITIALIZER, size)
        yield load(tensor).SerializeToString(deterministic=True)
    yield graph_tail + tail


def digest_of(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def _around(message: Any, number: int) -> tuple[bytes, bytes]:
    """The fields before that one, and those after it."""
    fields = message.DESCRIPTOR.fields
    before = copy_without(message, *(field.name for field in fields if field.number >= number))
    after = copy_without(message, *(field.name for field in fields if field.number <= number))
    return before.SerializeToString(deterministic=True), after.SerializeToString(deterministic=True)


def _tag(number: int, length: int) -> bytes:
    """A field's number, then its length in groups of seven bits."""
    groups = [length >> shift & 127 for shift in range(0, length.bit_length() or 1, 7)]
    return bytes([number << 3 | 2, *(group | 128 for group in groups[:-1]), groups[-1]])


def with_external_data(light: onnx.ModelProto, file: str) -> tuple[bytes, Callable[[], Iterator[bytes]]]:
    """The model's own bytes, and a function that gives those of the `file` beside it."""
    model = onnx.ModelProto()
    places = []
    offset = 0
    model.CopyFrom(light)
    for tensor in tensors(model):
        if place := place_of(tensor):
            tensor.CopyFrom(referring(tensor, Place(file, offset, place.length)))
            places.append(place)
            offset += store.padded(place.length)

    def chunks() -> Iterator[bytes]:
        for place in places:
            yield bytes_at(place).tobytes()
            yield bytes(store.padded(place.length) - place.length)
            store.let_go()

    return model.SerializeToString(deterministic=True), chunks
