"""Estimate the share of something that int8 loses, with a 95% confidence interval.

Each interval comes from a Bayesian bootstrap: every draw gives each sample an exponential weight. A bootstrap knows
only the samples that it has, so one unseen sample is added: a perfect one for the low end, and a bad one for the high.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.task import TINY

LOW_QUANTILE = 0.025
HIGH_QUANTILE = 0.975
_DRAWS = 2000
# More samples than this are pooled, which changes the interval little.
_MAX_POOLS = 200
# An error of more than this multiple of the median is an outlier.
_OUTLIER_RATIO = 3
# How much worse the bad unseen sample is than the worst that was seen: in its loss, or in the error of its margins.
_UNSEEN_LOSS_RATIO = 2
_UNSEEN_CLASS_ERROR_RATIO = 1.5
_UNSEEN_THRESHOLD_ERROR_RATIO = 2
#: The edges of a histogram of distances from a threshold, in log-odds. Its bins are finest near the threshold.
MARGIN_EDGES = np.linspace(0, 2, 41) ** 2
_MARGIN_CENTRES = (MARGIN_EDGES[1:] + MARGIN_EDGES[:-1]) / 2


@dataclass(frozen=True)
class Estimate:
    """The share that is lost, with the ends of its 95% interval."""

    value: float
    low: float
    high: float


def _with_interval(value: float, optimistic_draws: Array, pessimistic_draws: Array) -> Estimate:
    low = float(np.quantile(optimistic_draws, LOW_QUANTILE))
    high = float(np.quantile(pessimistic_draws, HIGH_QUANTILE))
    return Estimate(value, max(min(low, value), 0), max(high, value))


def _bootstrap_weights(rng: np.random.Generator, samples: int) -> Array:
    return rng.exponential(size=(_DRAWS, samples))


def estimate_loss(lost: Array, totals: Array, *, counted: bool) -> Estimate:
    """Estimate the share that is lost, from what each sample lost and out of how much.

    If decisions are `counted`, the bad unseen sample loses one more of them. With one decision a sample, that gives the
    exact binomial interval.
    """
    value = float(lost.sum() / totals.sum())
    lost = lost[totals > 0]
    totals = totals[totals > 0]

    unseen_total = totals.mean()
    worst_share = (lost / np.maximum(totals, unseen_total)).max()
    unseen_lost = _UNSEEN_LOSS_RATIO * worst_share * unseen_total
    if counted:
        unseen_lost = min(unseen_lost + 1, unseen_total)

    pools = np.arange(len(lost)) % _MAX_POOLS
    lost = np.bincount(pools, weights=lost)
    totals = np.bincount(pools, weights=totals)

    rng = np.random.default_rng(0)
    weights = _bootstrap_weights(rng, len(lost))
    unseen_weights = rng.exponential(size=_DRAWS)
    drawn_lost = weights @ lost
    drawn_totals = weights @ totals + unseen_weights * unseen_total
    optimistic = drawn_lost / drawn_totals
    pessimistic = (drawn_lost + unseen_weights * unseen_lost) / drawn_totals
    return _with_interval(value, optimistic, pessimistic)


def estimate_flips(margins: Array, error_stds: Array, flips: Array) -> Estimate:
    """Estimate the share of a classifier's choices that flip, from margins as well as counts.

    `margins` is `(samples, runners-up)`: by how much float's choice leads, on the samples that int8 was fitted to. For
    each held-out sample, `error_stds` is how far int8 moved such margins, and `flips` whether its choice changed.
    """
    rng = np.random.default_rng(0)

    def draw(probabilities: Array, unseen_flip: int) -> Array:
        expected, fitted_weights = _draw_expected_losses(probabilities, rng)
        held_out_weights = _bootstrap_weights(rng, len(flips) + 1)
        flipped = expected + held_out_weights @ np.append(flips, unseen_flip)
        return np.asarray(flipped / (fitted_weights.sum(axis=1) + held_out_weights.sum(axis=1)))

    # A sample with a larger error than the others may have larger margins too, or may not. The low end assumes so, the
    # estimate does for outliers only, and the high end does not.
    usual_std = np.median(error_stds)
    capped_stds = np.minimum(error_stds, _OUTLIER_RATIO * usual_std)
    expected_flips = _flip_probabilities(margins, capped_stds).mean(axis=1).sum()
    value = float((expected_flips + flips.sum()) / (len(margins) + len(flips)))

    # The runners-up share the error of the top class, so together they flip it less often than independent ones
    # would. The low end therefore counts only two of them.
    best_case = _flip_probabilities(margins[:, :2], np.append(np.minimum(error_stds, usual_std), 0))
    worst_case = _flip_probabilities(margins, np.append(error_stds, _UNSEEN_CLASS_ERROR_RATIO * error_stds.max()))
    optimistic = draw(best_case, unseen_flip=0)
    pessimistic = draw(worst_case, unseen_flip=1)
    return _with_interval(value, optimistic, pessimistic)


def _flip_probabilities(margins: Array, error_stds: Array) -> Array:
    """Return the chance that a normal error lets any runner-up win, as `(samples of margins, errors)`."""
    z_scores = margins[:, None, :] / np.maximum(error_stds, TINY)[:, None]
    return np.asarray(1 - _normal_cdf(z_scores).prod(axis=2))


def estimate_crossings(
    histograms: Array, fitted_totals: Array, error_stds: Array, lost: Array, totals: Array
) -> Estimate:
    """Estimate the share of decisions that are lost by crossing a threshold, from margins as well as counts.

    For each sample that int8 was fitted to, `histograms` counts float's scores between the `MARGIN_EDGES`, and
    `fitted_totals` its decisions. For each held-out sample, `error_stds` is how far int8 moved such scores, and `lost`
    and `totals` count its decisions.
    """
    rng = np.random.default_rng(0)
    unseen_total = np.concatenate([fitted_totals, totals]).mean() or 1

    def draw(stds: Array, unseen_lost: float) -> Array:
        crossing_probabilities = _normal_cdf(-_MARGIN_CENTRES[:, None] / np.maximum(stds, TINY))
        expected, fitted_weights = _draw_expected_losses(histograms @ crossing_probabilities, rng)
        held_out_weights = _bootstrap_weights(rng, len(lost) + 1)
        drawn_lost = expected + held_out_weights @ np.append(lost, unseen_lost)
        drawn_totals = fitted_weights @ fitted_totals + held_out_weights @ np.append(totals, unseen_total)
        return np.asarray(drawn_lost / drawn_totals)

    value = float(np.median(draw(error_stds, unseen_lost=0)))
    optimistic = draw(np.append(error_stds, 0), unseen_lost=0)
    worst_std = _UNSEEN_THRESHOLD_ERROR_RATIO * error_stds.max()
    pessimistic = draw(np.append(error_stds, worst_std), unseen_lost=max(unseen_total, 1))
    return _with_interval(value, optimistic, pessimistic)


def _draw_expected_losses(table: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Bootstrap both axes of a table of expected losses, `(fitted samples, errors)`.

    Return each draw's sum over the samples of the mean over the errors, and the weights that the samples had.
    """
    sample_weights = _bootstrap_weights(rng, table.shape[0])
    error_weights = _bootstrap_weights(rng, table.shape[1])
    by_error = sample_weights @ table
    expected = (by_error * error_weights).sum(axis=1) / error_weights.sum(axis=1)
    return expected, sample_weights


def _normal_cdf(z_scores: Array) -> Array:
    from scipy.special import ndtr  # It is slow to import, and only margins need it.

    return np.asarray(ndtr(z_scores))
