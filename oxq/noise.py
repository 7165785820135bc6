"""The noise model: the error that a rounding is expected to cause in the outputs.

Rounding adds noise, and a tensor's sensitivity says how much of that reaches the outputs. Errors are powers over the
outputs' signal, so they add up, and 0.001 is an SQNR of 30 dB.
"""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from oxq.graph import Array
from oxq.graph.grid import TOP_CODE

#: An error of -35 dB. Less than this changes few decisions, so little is spent to go below it.
NEGLIGIBLE = 10**-3.5
#: How many dB of SQNR one percent of the run time must buy.
PRICE = 1 / 6
#: The default keeps nine layers in ten in integers, and is no slower than a plain int8 model. A percent beyond either
#: limit costs as much as this many within it, and so must buy a dB more.
EXCESS_COST = 6
# Of the error of weights that are rounded to nearest, GPTQ leaves about this share.
_LEFT_BY_GPTQ = 0.4


def step_for(low: Array, high: Array) -> float:
    """The step of an 8-bit grid that spans all these ranges."""
    return float(max(high.max(), 0) - min(low.min(), 0)) / TOP_CODE


def rounding_variance(step: npt.ArrayLike) -> Array:
    return np.asarray(np.square(step, dtype=np.float64) / 12)


def activation_error(sensitivity: Array, step: npt.ArrayLike, span: npt.ArrayLike) -> float:
    """Estimate the error from rounding a tensor's channels. At worst a channel is flattened, and loses its variance."""
    variance = np.square(np.divide(span, 4))
    return float(np.sum(sensitivity * np.minimum(rounding_variance(step), variance)))


def weight_error(sensitivity: Array, step: Array, input_power: npt.ArrayLike) -> float:
    """Estimate the error from rounding a layer's rows. `input_power` is the summed variance of what each row reads."""
    return _LEFT_BY_GPTQ * float(np.sum(sensitivity * rounding_variance(step) * input_power))


def error_weight(error: float) -> float:
    """The percent of the run time that `loss` pays for one unit of error, at that error."""
    return float(10 / np.log(10) / PRICE / (error + NEGLIGIBLE))


def loss(error: npt.ArrayLike, percent: npt.ArrayLike) -> Array:
    """Put an error and a cost, in percent of the run time, on one scale in dB. Lower is better."""
    return np.asarray(10 * np.log10(np.maximum(error, 0) + NEGLIGIBLE) + np.multiply(PRICE, percent))
