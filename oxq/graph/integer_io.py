"""How a model with integer inputs and outputs says what its codes stand for."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec
import numpy as np
import onnx

from oxq.errors import OxqError, cause
from oxq.graph.grid import Grid
from oxq.graph.ir import Array, Feed
from oxq.graph.protos import metadata

METADATA_KEY = "oxq.io"


class Coding(msgspec.Struct, frozen=True):
    """`value = scale * (code - zero_point)`, with one pair for the tensor or one per channel along `axis`."""

    dtype: str
    scale: list[float]
    zero_point: list[float]
    axis: int | None = None

    @staticmethod
    def of(grid: Grid) -> Coding:
        return Coding("uint8", [grid.scale], [float(grid.zero_point)])

    def encode(self, values: Array) -> Array:
        scale, zero_point = self.parameters(values.ndim)
        limits = np.iinfo(self.dtype)
        return np.asarray(np.clip(np.rint(values / scale + zero_point), limits.min, limits.max), self.dtype)

    def decode(self, codes: Array) -> Array:
        scale, zero_point = self.parameters(codes.ndim)
        return np.asarray((codes - zero_point) * scale, np.float32)

    def parameters(self, rank: int) -> tuple[Array, Array]:
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.reshape(self.scale, shape), np.reshape(self.zero_point, shape)


def write_codings(codings: Mapping[str, Coding]) -> str:
    return msgspec.json.encode(codings).decode()


def read_codings(model: onnx.ModelProto) -> dict[str, Coding]:
    text = metadata(model, METADATA_KEY) or "{}"
    try:
        codings = msgspec.json.decode(text, type=dict[str, Coding])
    except msgspec.DecodeError as error:
        raise OxqError(f"The model's {METADATA_KEY} metadata is damaged: {cause(error)}. Quantize it again.") from error
    for name, coding in codings.items():
        if (
            coding.dtype not in ("uint8", "int8")
            or len(coding.scale) != len(coding.zero_point)
            or not all(coding.scale)
        ):
            raise OxqError(f"The model's {METADATA_KEY} metadata for {name!r} is damaged. Quantize it again.")
    return codings


def encoded(feed: Feed, codings: Mapping[str, Coding]) -> Feed:
    return {name: codings[name].encode(x) if name in codings else x for name, x in feed.items()}


def decoded(outputs: Feed, codings: Mapping[str, Coding]) -> Feed:
    return {name: codings[name].decode(y) if name in codings else y for name, y in outputs.items()}
