"""GPTQ on plain arrays."""

import numpy as np
import pytest

from oxq.fit.gptq import gptq
from oxq.plan.codes import Limits, round_rows, row_scales


def problem(length, groups=1, rank=6, positions=3000):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(groups, positions, rank)) @ rng.normal(size=(groups, rank, length))
    inputs += 0.1 * rng.normal(size=inputs.shape)
    return np.float32(rng.normal(size=(groups, 8, length))), np.float32(inputs)


def error(weights, codes, scales, exact, rough):
    fitted = (codes * scales[:, None]).reshape(weights.shape)
    return np.mean((exact @ weights.transpose(0, 2, 1) - rough @ fitted.transpose(0, 2, 1)) ** 2)


def nearest(weights, limits):
    rows = weights.reshape(-1, weights.shape[2])
    scales = row_scales(rows, limits)
    return round_rows(rows, scales, limits), scales


@pytest.mark.parametrize(("length", "groups"), [(48, 1), (25, 3), (2401, 1)])
def test_it_beats_rounding_to_nearest_on_correlated_inputs(length, groups):
    weights, x = problem(length, groups)
    fitted = gptq(weights, x, 0 * x, 1e6, Limits())
    assert error(weights, *fitted, x, x) < 0.5 * error(weights, *nearest(weights, Limits()), x, x)


def test_it_makes_up_for_part_of_the_earlier_layers_error():
    weights, x = problem(48)
    rough = 0.9 * x
    aware, blind = (gptq(weights, rough, drift, 1e6, Limits()) for drift in (x - rough, 0 * x))
    assert error(weights, *aware, x, rough) < 0.5 * error(weights, *blind, x, rough)


def test_with_little_evidence_the_weights_stay_near_their_own_values():
    weights, x = problem(200, positions=2)
    codes, scales = gptq(weights, x, 0 * x, 2, Limits())
    assert np.abs(codes - weights[0] / scales[:, None]).max() < 0.6


def test_no_pair_of_codes_can_saturate():
    weights, x = problem(64)
    codes, _ = gptq(np.abs(weights), x, 0 * x, 1e6, Limits(paired=True))
    pairs = codes.astype(int).reshape(8, -1, 2).sum(axis=2)
    assert 120 <= pairs.max() <= 128


def test_dead_inputs_and_dead_rows_give_finite_scales():
    weights, x = problem(16)
    weights[0, 0] = 0
    codes, scales = gptq(weights, 0 * x, 0 * x, 100, Limits())
    assert (scales > 0).all() and not codes[0].any()
    assert np.abs(codes * scales[:, None] - weights[0]).max() < scales.max()
