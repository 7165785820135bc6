"""Estimate per-channel gains from a tensor's values. Other tools equalize channels too, and do not say so."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from oxq.graph import Array

# A rescaled tensor has a noise-to-signal ratio over this, and several times that of the model's last tensor.
_MIN_ERROR = 0.05
_MIN_RATIO_TO_LAST = 4
# Gains are believed if they are uneven, rest on several values each, and bring the ratio under this.
_MAX_FITTED_ERROR = 0.01
_MIN_GAIN_RATIO = 1.5
_MIN_VALUES_PER_GAIN = 8


def estimated_gains(values: Mapping[str, tuple[Array, Array]]) -> dict[str, Array]:
    """Return the gains of the tensors that seem rescaled. `values` has each one's float and int8 values, in order."""
    errors = {name: _noise_ratio(want, got) for name, (want, got) in values.items()}
    last_error = next(reversed(errors.values()), 0)
    threshold = max(_MIN_ERROR, _MIN_RATIO_TO_LAST * last_error)
    found = {}
    for name, (want, got) in values.items():
        gains = _fit_gains(want, got) if errors[name] > threshold else None
        if gains is not None:
            found[name] = gains
    return found


def _noise_ratio(want: Array, got: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.square(want - got).sum() / np.square(want).sum())


def _fit_gains(want: Array, got: Array) -> Array | None:
    """Return the gains along the second or the last axis that take `got` to `want`, if any can be believed."""
    if want.ndim <= 2 or not np.isfinite(got).all():
        return None
    for axis in (1, want.ndim - 1):
        gains = _least_squares_gains(want, got, axis)
        low, high = np.percentile(gains, [10, 90])
        is_uneven = high > _MIN_GAIN_RATIO * low
        has_enough_values = want.size > _MIN_VALUES_PER_GAIN * gains.size
        if has_enough_values and is_uneven and _noise_ratio(want, gains * got) < _MAX_FITTED_ERROR:
            return gains
    return None


def _least_squares_gains(want: Array, got: Array, channel_axis: int) -> Array:
    """Fit a gain for each channel. Where that would not be positive, it is 1."""
    other_axes = tuple(axis for axis in range(want.ndim) if axis != channel_axis)
    products = (want * got).sum(other_axes, keepdims=True)
    powers = np.square(got).sum(other_axes, keepdims=True)
    return np.asarray(np.divide(products, powers, out=np.ones_like(powers), where=products > 0))
