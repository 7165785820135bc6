"""No one scale erases what matters."""

import numpy as np
import pytest
from graphs import Sketch, collect, quantized, reasons, sqnr
from onnx import numpy_helper

import oxq

IMAGE = ("N", 8, 6, 6)
BOTH = pytest.mark.parametrize("fast", [True, False])


@pytest.mark.parametrize(("fast", "integer"), [(False, 3), (True, 1)])
def test_a_loud_channel_is_equalized_or_else_kept_in_float(fast, integer):
    s = Sketch(*IMAGE)
    gain = np.array([300.0] + [1.0] * 7)
    x = s.swish(s.conv(s.conv(s.x, 8, 8), 8, 8, gain=gain))
    result = quantized(s, s.Conv(x, s.filters(8, 8, 1, 1) / gain[:, None, None]), fast=fast, least_db=25)
    assert result.report.kernels.integer == integer
    assert ("channels differ" in reasons(result.report)) == fast


@BOTH
def test_features_of_very_different_sizes_all_survive(fast):
    s = Sketch("N", 4)
    spread, centre = np.array([1000, 1, 0.01, 10]), np.array([0, 0, 0, 2000])
    model = s.model(s.dense(s.Relu(s.dense(s.Div(s.Sub(s.x, centre * 1.0), spread), 4, 16)), 16, 2))
    rows = (s.normal(400, 4) * spread + centre).astype(np.float32)
    result = oxq.quantize(model, rows[:300], fast=fast)
    assert sqnr(model, result.model, [{"x": rows[300:]}]) > 25
    assert result.report.kernels.integer == (1 if fast else 2)


@BOTH
@pytest.mark.parametrize("joined_by", ["Concat", "Conv"])
def test_scores_survive_beside_boxes(joined_by, fast):
    s = Sketch(*IMAGE)
    x = s.Relu(s.conv(s.x, 8, 8))
    if joined_by == "Conv":
        y = s.conv(x, 8, 6, gain=np.array([500.0] * 4 + [1.0] * 2))
    else:
        y = s.Concat(s.conv(x, 8, 4, gain=500.0), s.Sigmoid(s.conv(x, 8, 2)), axis=1)
    model = s.model(y)
    assert sqnr(model, oxq.quantize(model, s.feeds(), fast=fast).model, s.feeds(4), np.s_[:, 4:]) > 28


@BOTH
@pytest.mark.parametrize("fill", [-1e4, -1e9, -3.4e38, -np.inf])
@pytest.mark.parametrize("reader", ["Softmax", "MaxPool"])
def test_a_mask_never_sets_a_scale(reader, fill, fast):
    s = Sketch("N", 8, 20)
    x = s.Add(
        s.conv(s.x, 8, 8, rank=1),
        s.input("mask", "N", 1, 20) if fill > -np.inf else np.where(np.arange(20) % 2, fill, 0),
    )
    x = s.Softmax(x) if reader == "Softmax" else s.MaxPool(x, kernel_shape=[4])
    model = s.model(s.conv(x, 8, 8, rank=1))
    mask = np.tile(np.where(np.arange(20) % 2, fill, 0).astype(np.float32), (4, 1, 1))
    feeds = [feed | ({"mask": mask} if "mask" in feed else {}) for feed in s.feeds(30)]
    result = oxq.quantize(model, feeds[:24], fast=fast)
    assert sqnr(model, result.model, feeds[24:]) > 28
    assert result.report.kernels.integer == 2


@BOTH
def test_nan_and_infinity_inside_a_model_never_become_a_scale(fast):
    s = Sketch(*IMAGE)
    x = s.Mul(s.Log(s.x), s.conv(s.x, 8, 8))
    x = s.Where(s.Or(s.IsNaN(x), s.IsInf(x)), 0.0, s.Clip(x, -2.0, 2.0))
    result = quantized(s, s.conv(x, 8, 8), fast=fast)
    assert "NaN or infinite" in reasons(result.report)
    assert all(np.isfinite(numpy_helper.to_array(tensor)).all() for tensor in result.model.graph.initializer)


@BOTH
@pytest.mark.parametrize("threshold", [1.5, 99.0])
def test_tensors_that_are_sometimes_or_always_empty(threshold, fast):
    s = Sketch("N", 8)
    rows = s.Compress(s.x, s.Greater(s.ReduceMax(s.x, axes=[1], keepdims=0), threshold), axis=0)
    model = s.model(s.dense(s.Relu(s.dense(rows, 8, 8)), 8, 4), s.dense(s.x, 8, 4))
    result = oxq.quantize(model, s.feeds(40, N=2), fast=fast)
    assert result.report.kernels.integer == (3 if threshold < 2 else 1)
    assert ("no sample gave it any values" in reasons(result.report)) == (threshold > 2)
    feeds = s.feeds(20)
    assert [y.shape for y in collect(result.model, feeds)] == [y.shape for y in collect(model, feeds)]
    assert threshold > 2 or sqnr(model, result.model, feeds) > 22


@BOTH
def test_a_loud_channel_survives_a_float_op(fast):
    s = Sketch(*IMAGE)
    gain = np.array([200.0] + [1.0] * 7)
    x = s.Abs(s.conv(s.x, 8, 8, gain=gain))
    result = quantized(s, s.Conv(x, s.filters(8, 8, 1, 1) / gain[:, None, None]), fast=fast)
    assert result.report.kernels.integer == (0 if fast else 2)


@BOTH
def test_a_mask_that_is_computed_in_the_model_never_sets_a_scale(fast):
    s = Sketch("N", 8, 12)
    mask = s.Mul(s.Sub(1.0, s.Cast(s.input("keep", "N", 1, 12, dtype=np.int64), to=1)), -1e4)
    quantized(s, s.conv(s.Softmax(s.Add(s.conv(s.x, 8, 8, rank=1), mask)), 8, 8, rank=1), fast=fast)


def test_a_scalar_input_and_one_sample():
    s = Sketch("N", 8)
    model = s.model(s.Mul(s.dense(s.x, 8, 4), s.input("factor")))
    feeds = [{"x": s.normal(32, 8).astype(np.float32), "factor": np.array(0.5, np.float32)}]
    assert sqnr(model, oxq.quantize(model, feeds).model, feeds) > 28
