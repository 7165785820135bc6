"""What lies beyond the samples: values that nothing bounds are not clipped, and the last ops do not round."""

import numpy as np
import pytest
from graphs import Sketch, collect, kernels, quantized, reasons, sqnr

import oxq


def louder(feeds, factor):
    return [{"x": feed["x"] * np.float32(factor)} for feed in feeds]


@pytest.mark.parametrize("fast", [False, True])
def test_a_row_far_beyond_the_samples_keeps_its_result(fast):
    s = Sketch("N", 32)
    y = s.dense(s.Relu(s.dense(s.Relu(s.dense(s.x, 32, 64)), 64, 64)), 64, 4)
    result = quantized(s, y, fast=fast)
    assert result.report.kernels.integer >= 2
    assert sqnr(s.model(y), result.model, louder(s.feeds(4), 100)) > 28


def test_layers_after_a_bound_keep_fixed_scales():
    s = Sketch("N", 32)
    y = s.dense(s.Relu(s.dense(s.Tanh(s.dense(s.x, 32, 64)), 64, 64)), 64, 64)
    found = kernels(quantized(s, y, fast=True).model)
    assert (found["MatMulIntegerToFloat"], found["QGemm"]) == (1, 2)


def features(s):
    return s.Relu(s.conv(s.Relu(s.conv(s.x, 8, 16, 3)), 16, 16, 3))


def written_out(s, x):
    rows = s.Reshape(s.Transpose(x, perm=[0, 2, 3, 1]), [-1, 16])
    bank = s.normal(16, 8)
    return s.Add(s.Sub(s.ReduceSum(s.Pow(rows, 2.0), [1]), s.MatMul(rows, 2 * bank)), np.square(bank).sum(axis=0))


def blurred(s, x):
    difference = s.Sub(x, s.normal(1, 16, 6, 6))
    return s.Conv(s.Sqrt(s.ReduceMean(s.Mul(difference, difference), axes=[1])), np.full((1, 1, 3, 3), 1 / 9))


DISTANCES = {
    "norm": lambda s, x: s.ReduceL2(s.Sub(x, s.normal(1, 16, 6, 6)), axes=[1]),
    "magnitudes": lambda s, x: s.ReduceMean(s.Abs(s.Sub(s.conv(x, 16, 8), s.x)), axes=[1, 2, 3]),
    "written out": written_out,
    "blurred": blurred,
}


@pytest.mark.parametrize("spelling", DISTANCES)
def test_a_distance_grows_beyond_the_samples(spelling):
    s = Sketch("N", 8, 6, 6)
    y = DISTANCES[spelling](s, features(s))
    result = quantized(s, y, fast=True)
    assert "an output is a distance" in reasons(result.report)
    assert sqnr(s.model(y), result.model, louder(s.feeds(4), 5)) > 28


def spread_before_a_layer(s, x):
    centred = s.Sub(x, s.ReduceMean(x, axes=[2, 3]))
    return s.conv(s.Sqrt(s.ReduceMean(s.Mul(centred, centred), axes=[2, 3])), 16, 8)


NO_DISTANCES = {
    "a length": lambda s, x: s.ReduceL2(x, axes=[1]),
    "unit vectors": lambda s, x: s.Div(x, s.ReduceL2(s.Add(x, 1.0), axes=[1])),
    "a pooled spread": spread_before_a_layer,
}


@pytest.mark.parametrize("spelling", NO_DISTANCES)
def test_other_norms_leave_the_layers_integer(spelling):
    s = Sketch("N", 8, 6, 6)
    result = quantized(s, NO_DISTANCES[spelling](s, features(s)), fast=True, least_db=20)
    assert result.report.kernels.integer == result.report.kernels.total


def test_the_tail_of_a_sigmoid_is_kept_before_a_constant():
    """Depth is 1 over a scaled Sigmoid, so all that is far lies in its tail."""
    s = Sketch("N", 8, 6, 6)
    logits = s.Conv(features(s), 3 * s.filters(1, 16, 1, 1), [-7.0])
    model = s.model(s.Reciprocal(s.Add(s.Mul(s.Sigmoid(logits), 10.0), 1e-3)))
    result = oxq.quantize(model, s.feeds(), fast=True)
    feeds = s.feeds(4)
    want, got = (np.concatenate(collect(each, feeds)) for each in (model, result.model))
    assert np.mean(np.abs(got / want - 1)) < 0.03


def test_the_arithmetic_that_decodes_a_result_does_not_round():
    s = Sketch("N", 8, 6, 6)
    near, far = s.Split(s.conv(features(s), 16, 4), axis=1, outputs=2)
    y = s.Concat(s.Mul(s.Add(near, far), 0.5), s.Sub(far, near), axis=1)
    assert {op for op in kernels(quantized(s, y, fast=True).model) if op.startswith("QLinear")} <= {"QLinearConv"}
