"""The noise model, held against roundings that are really done."""

import numpy as np
import pytest

from oxq import noise

RNG = np.random.default_rng(0)


def test_the_activation_error_is_that_of_real_rounding():
    x, gradients = RNG.uniform(-1, 3, (50_000, 4)), np.array([0.5, 1.0, 2.0, 0.0])
    step = noise.step_for(x.min(axis=0), x.max(axis=0))
    real = np.mean(((np.rint(x / step) * step - x) @ gradients) ** 2)
    assert noise.activation_error(gradients**2, step, 4.0) == pytest.approx(real, rel=0.03)


def test_a_grid_includes_zero():
    assert noise.step_for(np.array([2.0]), np.array([5.1])) == pytest.approx(0.02)


def test_a_flattened_channel_loses_no_more_than_its_variance():
    coarse, coarser = (noise.activation_error(np.ones(1), step, 0.04) for step in (1.0, 100.0))
    assert coarse == coarser == pytest.approx(0.01**2)


def test_the_weight_error_is_a_share_of_that_of_rounding_to_nearest():
    x, weights, steps = RNG.normal(0, 2, (2000, 300)), RNG.normal(size=(40, 300)), RNG.uniform(0.01, 0.03, (40, 1))
    nearest = np.mean((x @ (np.rint(weights / steps) * steps - weights).T) ** 2, axis=0).sum()
    assert 0.2 * nearest < noise.weight_error(np.ones(40), steps.ravel(), x.var(axis=0).sum()) < 0.6 * nearest


def test_time_is_paid_for_a_large_error_and_not_for_a_negligible_one():
    assert noise.loss(0.005, 5) < noise.loss(0.01, 0)
    assert noise.loss(noise.NEGLIGIBLE / 200, 5) > noise.loss(noise.NEGLIGIBLE / 100, 0)


def test_the_error_weight_is_the_slope_of_the_loss():
    error, change = 0.01, 1e-6
    paid = noise.error_weight(error) * change
    assert noise.loss(error - change, paid) == pytest.approx(noise.loss(error, 0), abs=1e-6)
