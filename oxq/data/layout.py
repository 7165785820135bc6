"""Work out how an array is meant for an input: with an axis more or less, or its channels at the other end."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from oxq.data.feeds import describe, fits
from oxq.errors import OxqError
from oxq.graph import Array, TensorType

_TURNS = {"channels first (NCHW)": (0, 2, 3, 1), "channels last (NHWC)": (0, 3, 1, 2)}


def laid_out(value: Array, name: str, kind: TensorType, where: str, notice: Callable[[str], None]) -> Array:
    """A view with the input's axes, or one more in front. Its batch axis may still have any length."""
    if kind.shape is None:
        return value
    rank = len(kind.shape)
    batch = value[None] if value.ndim == rank - 1 else value

    def suits(view: Array) -> bool:
        extra = view.ndim - rank
        return extra in (0, 1) and fits(view.shape[extra + 1 :], TensorType(shape=(kind.shape or ())[1:]))

    if suits(batch):
        return batch
    readings = {}
    if rank == 4 and (extra := batch.ndim - rank) in (0, 1):
        readings = {how: batch.transpose(*range(extra), *np.add(perm, extra)) for how, perm in _TURNS.items()}
    if rank == 4 and value.ndim == 3:
        grey = {axis: f"grey pictures with no channel axis {axis}" for axis in (1, 3) if kind.shape[axis] == 1}
        readings |= {how: np.expand_dims(value, axis) for axis, how in grey.items()}
    readings = {how: view for how, view in readings.items() if suits(view)}
    found = f"Got shape {list(value.shape)} in {where}, but input {name!r} is {describe(kind)}."
    if len(readings) > 1:
        both = " or as ".join(f"{how}, giving {list(view.shape)}" for how, view in readings.items())
        raise OxqError(f"{found} It can be read as {both}. Transpose the samples to the input's own layout.")
    if not readings:
        raise OxqError(f"{found} Stack samples of that shape along the first axis.")
    how, view = readings.popitem()
    notice(f"The samples for {name!r} were read as {how}, and rearranged to fit {describe(kind)}.")
    return view
