"""Angles, sampling coordinates and what feeds a rounding stay float by rule."""

import numpy as np
import onnx
import pytest
from graphs import Sketch, quantized, reasons, sqnr

import oxq


def test_an_angle_is_right_far_beyond_the_samples():
    s = Sketch("N", 16)
    angles = s.MatMul(s.input("position", "N", 1), np.geomspace(1, 1e-3, 16)[None])
    model = s.model(s.dense(s.Mul(s.dense(s.x, 16, 16), s.Cos(angles)), 16, 8))

    def feeds(last):
        return [feed | {"position": np.float32(s.rng.integers(last, size=(4, 1)))} for feed in s.feeds()]

    result = oxq.quantize(model, feeds(30))
    assert "an angle" in reasons(result.report)
    assert result.report.kernels.integer == 2
    assert sqnr(model, result.model, feeds(3000)) > 30


def test_a_flow_is_added_to_its_grid_in_float():
    s = Sketch(1, 4, 48, 48)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 48)] * 2), axis=-1)[None]
    flow = s.Transpose(s.conv(s.Relu(s.conv(s.x, 4, 8, 3)), 8, 2, gain=0.003), perm=[0, 2, 3, 1])
    result = quantized(s, s.GridSample(s.x, s.Add(flow, grid), align_corners=1), least_db=40)
    assert "a sampling coordinate" in reasons(result.report)


@pytest.mark.parametrize("op", ["Ceil", "Round", "Cast"])
def test_what_is_rounded_to_whole_numbers_is_exact(op):
    s = Sketch("N", 8)
    lengths = s.Mul(s.Exp(s.dense(s.x, 8, 4)), 20.0)
    whole = s.Cast(lengths, to=onnx.TensorProto.INT64) if op == "Cast" else getattr(s, op)(lengths)
    model = s.model(whole, s.dense(s.x, 8, 8))
    result = oxq.quantize(model, s.feeds())
    assert result.report.kernels.integer == 1
    assert np.isinf(result.report.outputs[0].sqnr_db) or result.report.outputs[0].sqnr_db > 100


def test_an_activation_with_a_sine_leaves_its_layers_in_integers():
    s = Sketch("N", 8, 20)
    x = s.conv(s.x, 8, 16, 3, rank=1)
    result = quantized(s, s.conv(s.Add(x, s.Pow(s.Sin(x), 2.0)), 16, 8, 3, rank=1))
    assert result.report.kernels.integer == 2
