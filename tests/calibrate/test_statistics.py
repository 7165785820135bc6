"""The statistics of two sets of samples merge into those of their union."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oxq.calibrate import Stats
from oxq.plan.windows import EVERYTHING


def stats(values):
    return Stats.of(values.astype(np.float32), 1, EVERYTHING, 1 << 20)


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(1, 7), st.sampled_from([1e-6, 1, 1e6]))
def test_merged_statistics_are_those_of_the_union(seed, cut, loudness):
    values = np.random.default_rng(seed).normal(size=(8, 3, 5))
    values[:cut] *= loudness
    whole, first, second = stats(values), stats(values[:cut]), stats(values[cut:])
    for merged in (first | second, second | first):
        assert (merged.rows, merged.values) == (8, 40)
        assert np.array_equal(merged.channel_ranges, whole.channel_ranges)
        assert np.array_equal(merged.runners_up, whole.runners_up)
        assert merged.variance == pytest.approx(values.var(axis=(0, 2)), rel=1e-4)
        assert np.array_equal(merged.distribution()[1][2:], whole.distribution()[1][2:])
        assert merged.distribution()[1].sum() == values.size


def test_values_that_are_not_finite_are_noted_and_set_no_range():
    merged = stats(np.array([[1.0, np.nan], [-2, np.inf]])) | stats(np.array([[0.5, 3]]))
    assert merged.wild
    assert np.array_equal(merged.channel_ranges, [[-2, 3], [1, 3]])
