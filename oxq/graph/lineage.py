"""Which tensor of the user's model a rewritten tensor stands for, and how a finished model records that."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt

from oxq.errors import OxqError, cause

METADATA_KEY = "oxq.lineage"
_MOST_BYTES = 256 << 20

_Array = npt.NDArray[Any]


@dataclass(frozen=True, eq=False)
class Lineage:
    """`original = transpose(value, perm) * gain + shift`, less any channels that were added at the end."""

    original: str
    perm: tuple[int, ...] = ()
    gain: _Array = field(default_factory=lambda: np.ones((), np.float32))
    shift: _Array = field(default_factory=lambda: np.zeros((), np.float32))

    def before_transpose(self, perm: Sequence[int]) -> Lineage:
        """Of a Transpose's input, given this one of its output."""
        joined = tuple(int(perm[axis]) for axis in self.perm or range(len(perm)))
        return replace(self, perm=() if list(joined) == sorted(joined) else joined)

    def of_transposed(self, source: str, perm: Sequence[int]) -> Lineage:
        """Towards `source`, where the original is its Transpose by `perm`."""
        back = np.argsort(perm).tolist()
        gain, shift = (_turned(values, back) for values in (self.gain, self.shift))
        joined = tuple((self.perm or range(len(back)))[axis] for axis in back)
        return Lineage(source, joined, gain, shift)

    def rescaled(self, gain: npt.ArrayLike, shift: npt.ArrayLike = 0.0) -> Lineage:
        """Once the tensor has become `(value - shift) / gain`."""
        gain, shift = (_turned(np.asarray(values, np.float32), self.perm) for values in (gain, shift))
        old_gain = _fitted(self.gain, gain.shape, 1)
        old_shift = _fitted(self.shift, gain.shape, 0)
        return replace(self, gain=old_gain * gain, shift=old_shift + old_gain * shift if shift.any() else old_shift)

    def restore(self, value: _Array, shape: Sequence[int]) -> _Array | None:
        """The original tensor, which has that shape; None if `value` cannot be it."""
        if value.ndim != len(shape) or len(self.perm) not in (0, value.ndim):
            return None
        turned = value.transpose(self.perm or range(value.ndim))
        if any(have < want for have, want in zip(turned.shape, shape, strict=True)):
            return None
        gain, shift = self.factors(shape)
        return np.asarray(turned[tuple(map(slice, shape))] * gain + shift)

    def impose(self, original: _Array, value: _Array) -> _Array:
        """The opposite of `restore`: a copy of `value` that stands for `original`."""
        gain, shift = self.factors(original.shape)
        copy = value.copy()
        copy.transpose(self.perm or range(value.ndim))[tuple(map(slice, original.shape))] = (original - shift) / gain
        return copy

    def factors(self, shape: Sequence[int]) -> tuple[_Array, _Array]:
        return _fitted(self.gain, shape, 1, crop=True), _fitted(self.shift, shape, 0, crop=True)


def _turned(values: _Array, perm: Sequence[int]) -> _Array:
    if not perm or not values.ndim:
        return values
    return values.reshape((1,) * (len(perm) - values.ndim) + values.shape).transpose(perm)


def _fitted(values: _Array, shape: Sequence[int], fill: float, *, crop: bool = False) -> _Array:
    """Factors from before or after channels were added, made to broadcast against `shape`."""
    for axis in range(-min(values.ndim, len(shape)), 0):
        have = values.shape[axis]
        want = shape[axis]
        if 1 < have < want:
            extra = [(0, want - have if other == axis else 0) for other in range(-values.ndim, 0)]
            values = np.pad(values, extra, constant_values=fill)
        elif crop and have > want:
            values = values.take(range(want), axis)
    return values


class _Factor(msgspec.Struct, array_like=True):
    shape: list[int]
    values: list[float]


class _Entry(msgspec.Struct, omit_defaults=True):
    """`original` is left out where it is the tensor's own name, and factors are places in the list of them."""

    original: str = ""
    perm: tuple[int, ...] = ()
    gain: int | None = None
    shift: int | None = None


class _Record(msgspec.Struct):
    tensors: dict[str, _Entry]
    factors: list[_Factor]


def write_lineage(lineages: Mapping[str, Lineage]) -> str:
    """Compressed JSON. Four digits of a gain are 70 dB, which no 8-bit tensor can tell from exact."""
    factors: dict[tuple[tuple[int, ...], bytes], int] = {}
    record = _Record({}, [])

    def place(values: _Array, neutral: float) -> int | None:
        if (values == neutral).all():
            return None
        if (key := (values.shape, values.tobytes())) not in factors:
            factors[key] = len(record.factors)
            record.factors.append(_Factor(list(values.shape), [float(f"{v:.4g}") for v in values.ravel().tolist()]))
        return factors[key]

    for name, lineage in lineages.items():
        original = lineage.original if lineage.original != name else ""
        record.tensors[name] = _Entry(original, lineage.perm, place(lineage.gain, 1), place(lineage.shift, 0))
    return base64.b85encode(zlib.compress(msgspec.json.encode(record), 9)).decode()


def read_lineage(text: str) -> dict[str, Lineage]:
    try:
        content = zlib.decompressobj().decompress(base64.b85decode(text), _MOST_BYTES)
        record = msgspec.json.decode(content, type=_Record)
        factors = [np.array(factor.values, np.float32).reshape(factor.shape) for factor in record.factors]
        return {
            name: Lineage(
                entry.original or name,
                entry.perm,
                **{key: factors[i] for key, i in (("gain", entry.gain), ("shift", entry.shift)) if i is not None},
            )
            for name, entry in record.tensors.items()
        }
    except (ValueError, IndexError, zlib.error, msgspec.DecodeError) as error:
        raise OxqError(f"The model's {METADATA_KEY} metadata is damaged: {cause(error)}. Quantize it again.") from error
