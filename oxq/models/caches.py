"""Find what a decoder keeps from one call to the next, by the names and shapes that exporters give it."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass

import onnx

from oxq.errors import OxqError
from oxq.graph import TensorType
from oxq.graph.protos import read_type
from oxq.models.exports import read_settings
from oxq.models.names import words_of
from oxq.models.source import Source

_CACHE_WORDS = re.compile(r"\b((past|present) key values|(past|present|cache)s?|cached|kvcache)\b")
_STATE_WORDS = frozenset({"conv", "ssm", "recurrent", "state", "states"})
# Keys and values are usually [batch, heads, length, width].
_USUAL_RANK = 4
_HEADS_AXIS = 1
# As genai_config.json calls them.
_HEADS = "num_key_value_heads"
_WIDTH = "head_size"


@dataclass(frozen=True)
class CacheEntry:
    """An input that takes an output of the call before: keys or values, or the state of a recurrent layer."""

    name: str
    #: Its sizes, with None where the batch and the length go.
    sizes: tuple[int | None, ...]
    #: The axis that grows with the text. A state has none.
    length_axis: int | None
    #: The free axes whose sizes the export states nowhere.
    unknown_axes: tuple[int, ...] = ()

    @property
    def is_state(self) -> bool:
        """Whether its name says that it is a recurrent layer's, and so no buffer of keys or values."""
        return self.length_axis is None and not _STATE_WORDS.isdisjoint(words_of(self.name))

    def first_shape(self, batch: int) -> list[int]:
        """Give its shape before any token."""
        if self.unknown_axes:
            raise OxqError(
                f"The model leaves axis {self.unknown_axes[0]} of its cache {self.name!r} free, and does not show its "
                "size. Put the export's genai_config.json beside the model, or give samples that hold an empty cache."
            )
        shape = [batch if size is None else size for size in self.sizes]
        if self.length_axis is not None:
            shape[self.length_axis] = 0
        return shape


def cache_key(name: str) -> str:
    """Give what a cache's input and its output share of their names: `0 key` for `present.0.key`."""
    return " ".join(_CACHE_WORDS.sub("", _spaced(name)).split())


def is_of_encoder(name: str) -> bool:
    """Whether a cache holds the encoder's keys or values, which are computed once."""
    return "encoder" in words_of(name)


def caches_among(ends: Mapping[str, TensorType], other_ends: Mapping[str, TensorType]) -> list[str]:
    """Name the inputs that take a cache, or the outputs that give one.

    A word alone is not enough, since `entity_present` is a result. A cache also has a partner at the model's other end,
    a layer's number, or the rank of keys.
    """
    partners = {cache_key(name) for name in other_ends if _has_cache_word(name)}
    return [name for name, kind in ends.items() if _is_cache(name, kind, partners)]


def cache_entry(source: Source, name: str, output: str | None, batch_name: object) -> CacheEntry:
    """Work out what each free axis of a cache is. `output` hands it on, and the tokens' first axis is `batch_name`."""
    shape = source.inputs[name].shape or ()
    free = [axis for axis, size in enumerate(shape) if axis and not isinstance(size, int)]
    free = [axis for axis in free if not shape[axis] or shape[axis] != batch_name]
    length_axis = _length_axis(free, shape, source.outputs[output].shape if output else None)
    sizes = [size if isinstance(size, int) else None for size in shape]
    of_attention = [axis for axis in free if axis != length_axis and _is_heads_or_width(axis, len(shape))]
    for axis in of_attention:
        key = _HEADS if axis == _HEADS_AXIS else _WIDTH
        sizes[axis] = _stated_size(source, key) or _attended_sizes(source, name).get(key)
    return CacheEntry(name, tuple(sizes), length_axis, tuple(axis for axis in of_attention if not sizes[axis]))


def _spaced(name: str) -> str:
    return " ".join(words_of(name))


def _has_cache_word(name: str) -> bool:
    return bool(_CACHE_WORDS.search(_spaced(name)))


def _is_cache(name: str, kind: TensorType, partners: Container[str]) -> bool:
    if not _has_cache_word(name) or kind.dtype is None:
        return False
    if len(kind.shape or ()) >= _USUAL_RANK:  # Keys may be quantized, and so need not be floats.
        return True
    is_numbered = any(word.isdigit() for word in words_of(name))
    return kind.dtype.kind == "f" and (is_numbered or cache_key(name) in partners)


def _length_axis(free: list[int], before: tuple[object, ...], after: tuple[object, ...] | None) -> int | None:
    """Choose among a cache's free axes: one whose name changes in a call, and of several the usual one."""
    renamed = [axis for axis in free if after and after[axis : axis + 1] != (before[axis],)]
    candidates = renamed or free
    usual = len(before) - 2
    return usual if usual in candidates else max(candidates, default=None)


def _is_heads_or_width(axis: int, rank: int) -> bool:
    return axis == rank - 1 or (axis == _HEADS_AXIS and rank == _USUAL_RANK)


def _stated_size(source: Source, key: str) -> int | None:
    """Read the number of heads, or their width, where onnxruntime-genai does."""
    settings = read_settings(source.files[0].with_name("genai_config.json")) if source.files else {}
    match settings:
        case {"model": {"decoder": dict(decoder)}} if isinstance(decoder.get(key), int):
            return int(decoder[key])
    return None


def _attended_sizes(source: Source, name: str) -> dict[str, int | None]:
    """Read the number of heads and their width from the new keys or values that join a cache."""
    graph = onnx.shape_inference.infer_shapes(source.proto).graph
    shapes = {value.name: read_type(value.type).shape or () for value in (*graph.value_info, *graph.output)}

    def size(tensor: str, axis: int) -> int | None:
        found = shapes[tensor][axis] if len(shapes.get(tensor, ())) > 1 else None
        return found if isinstance(found, int) else None

    for node in (node for node in graph.node if name in node.input):
        if node.op_type == "Concat":
            return {_HEADS: size(node.input[-1], _HEADS_AXIS), _WIDTH: size(node.input[-1], -1)}
        counts = {attribute.name: attribute.i for attribute in node.attribute}
        if heads := counts.get("kv_num_heads") or counts.get("num_heads"):
            queries, keys = node.input[:2]
            # With no keys of their own, the queries are packed with the keys and the values.
            all_heads = heads if keys else counts.get("num_heads", heads) + 2 * heads
            whole_width = size(keys or queries, -1)
            return {_HEADS: heads, _WIDTH: whole_width and whole_width // all_heads}
    return {}
