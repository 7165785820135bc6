"""Scores near a threshold, measured in log-odds. A margin is a score's log-odds less those of the threshold."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.task import Loss, power

#: With a larger margin than this, a score is as good as certain.
CERTAIN_MARGIN = 6.0
# Nearer to 1 than this, a float32 probability has no digits left.
_MIN_PROBABILITY = 1e-7
_MIN_SIGMOID_SLOPE = 1e-5


def log_odds(probabilities: Array | float) -> Array:
    """Return the logit of each probability. It is finite even for 0 and 1."""
    p = np.clip(np.asarray(probabilities, np.float64), _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return np.asarray(np.log(p / (1 - p)))


def log_odds_slope(probabilities: Array) -> Array:
    """Return the derivative of the log-odds by the probability, capped near 0 and 1."""
    sigmoid_slope = probabilities * (1 - probabilities)
    return np.asarray(1 / np.maximum(sigmoid_slope, _MIN_SIGMOID_SLOPE))


def margin_loss(want: Array, got: Array) -> Loss:
    """Return the noise and the signal of two models' margins.

    The many scores that are certainly under the threshold add to neither.
    """
    want = want.clip(-CERTAIN_MARGIN, CERTAIN_MARGIN)
    got = got.clip(-CERTAIN_MARGIN, CERTAIN_MARGIN)
    return power(want - got), power(want + CERTAIN_MARGIN)


def margin_weights(margins: Array) -> Array:
    """Return how much a small error matters at each margin.

    The weight is 1 up to half of a certain margin, and falls to 0 at one and a half times it.
    """
    return np.asarray(np.clip(1.5 - np.abs(margins) / CERTAIN_MARGIN, 0, 1))
