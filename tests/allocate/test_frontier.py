"""The frontier in the report, and the points that can be asked for."""

import numpy as np
import pytest
from graphs import Sketch, kernels, sqnr

import oxq


@pytest.fixture(scope="module")
def case():
    s = Sketch("N", 8, 8, 8)
    x = s.x
    for spread in (0, 1, 0, 0.5, 0):
        x = s.swish(s.conv(x, 8, 8, 3, gain=np.exp(s.normal(8, spread=spread))))
    model, feeds = s.model(x), s.feeds(48)
    return model, feeds[:40], feeds[40:], oxq.quantize(model, feeds[:40], task="values")


def test_it_runs_from_integers_to_float_and_says_what_was_measured(case):
    points = case[3].report.frontier
    assert (points[0].integer_layers, points[-1].integer_layers, points[-1].float_weights) == (5, 0, 100)
    estimates = [point.estimated_db for point in points]
    assert len(points) > 3 and estimates == sorted(estimates)
    assert [point.measured_db is not None for point in points] == [point.chosen for point in points]
    assert sum(point.chosen for point in points) == 1


def test_each_flag_gives_its_point_about_as_faithful_as_estimated(case):
    model, feeds, _, default = case
    for number, point in list(enumerate(default.report.frontier, 1))[:-1:3]:
        result = oxq.quantize(model, feeds, point=number, task="values")
        assert point.flag == f"--point {number}"
        assert result.report.kernels.integer == point.integer_layers
        # With a single integer layer, no errors of the estimate cancel.
        leeway = 4 if point.integer_layers > 1 else 5
        assert result.report.frontier[number - 1].measured_db == pytest.approx(point.estimated_db, abs=leeway)


def test_the_last_point_is_the_float_model_with_no_trace_of_integers(case):
    model, feeds, fresh, default = case
    result = oxq.quantize(model, feeds, point=len(default.report.frontier), task="values")
    assert sqnr(model, result.model, fresh) > 100
    assert kernels(result.model) == kernels(model)


def test_a_point_past_the_end_is_refused(case):
    model, feeds, _, default = case
    with pytest.raises(oxq.OxqError, match=f"from 1 to {len(default.report.frontier)}"):
        oxq.quantize(model, feeds, point=99, task="values")


@pytest.mark.parametrize("depth", [2, 6])
def test_a_model_of_few_layers_may_keep_one_in_float(depth):
    s = Sketch("N", 6)
    x = s.LayerNormalization(s.MatMul(s.x, s.normal(6, 192)), np.ones(192), epsilon=1e-12)
    for _ in range(depth):
        x = s.Relu(s.dense(x, 192, 192))
    model, rows = s.model(x), np.float32(s.normal(300, 6) * 10 ** s.normal(300, 1))
    result = oxq.quantize(model, rows[:200])
    assert result.report.kernels.integer == depth
    assert sqnr(model, result.model, [{"x": rows[200:]}]) > 25
