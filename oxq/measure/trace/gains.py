"""Other tools equalize channels too, and do not say so. Their gains show in the values."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from oxq.graph import Array

# A rescaled tensor is much further from float than the model's last, until uneven gains bring it close.
_FAR, _FURTHER, _CLOSE, _UNEVEN = 0.05, 4, 0.01, 1.5
_LEAST_VALUES = 8


def estimated_gains(values: Mapping[str, tuple[Array, Array]]) -> dict[str, Array]:
    """From each tensor's float and int8 values, the deepest last."""
    errors = {name: _error(*pair) for name, pair in values.items()}
    far = max(_FAR, _FURTHER * next(reversed(errors.values()), 0))
    found = {name: _fitted(*values[name]) for name, error in errors.items() if error > far}
    return {name: gains for name, gains in found.items() if gains is not None}


def _error(want: Array, got: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.square(want - got).sum() / np.square(want).sum())


def _fitted(want: Array, got: Array) -> Array | None:
    for axis in (1, want.ndim - 1) if want.ndim > 2 and np.isfinite(got).all() else ():
        others = tuple(a for a in range(want.ndim) if a != axis)
        product, power = (want * got).sum(others, keepdims=True), np.square(got).sum(others, keepdims=True)
        gains = np.divide(product, power, out=np.ones_like(power), where=product > 0)
        low, high = np.percentile(gains, [10, 90])
        if want.size > _LEAST_VALUES * gains.size and high > _UNEVEN * low and _error(want, gains * got) < _CLOSE:
            return np.asarray(gains)
    return None
