"""Each way of fitting earns its place on a model that needs it."""

import numpy as np
import pytest
from cases import gain_of
from graphs import Sketch


def test_range_search_clips_a_long_tail():
    s = Sketch("N", 4, 64, 64)
    model = s.model(s.conv(s.Tanh(s.Mul(s.conv(s.x, 4, 8), s.Exp(s.conv(s.x, 4, 8, gain=0.5)))), 8, 4))
    feeds = [{"x": s.rng.laplace(size=(1, 4, 64, 64)).clip(-4, 4).astype(np.float32)} for _ in range(64)]
    assert gain_of("range-search", model, feeds)[0] > 0.5


@pytest.mark.parametrize("kind", ["conv", "dense"])
def test_gptq_uses_correlated_inputs(kind):
    s = Sketch("N", 64, 6, 6) if kind == "conv" else Sketch("N", 36, 64)
    weights = s.filters(16, 64) * np.where(np.arange(64) == 0, 30, 1)
    model = s.model(s.Conv(s.x, weights[:, :, None, None]) if kind == "conv" else s.MatMul(s.x, weights.T))
    mixing = s.normal(4, 64) * (np.arange(64) > 0)
    rows = (s.normal(64, 1, 36, 4) @ mixing).astype(np.float32)
    feeds = [{"x": x.transpose(0, 2, 1).reshape(1, 64, 6, 6).copy() if kind == "conv" else x} for x in rows]
    gain, result = gain_of("rounding", model, feeds)
    assert gain > 3
    assert result.report.kernels.saturating == 0


def test_bias_correction_removes_the_mean_error():
    s = Sketch("N", 64)
    weights = s.filters(16, 64) * np.where(np.arange(64) == 0, 30, 1)
    model = s.model(s.dense(s.Relu(s.Gemm(s.x, weights, s.normal(16), transB=1)), 16, 4))
    feeds = [{"x": (s.rng.uniform(0.8, 1, (8, 64)) * (np.arange(64) > 0)).astype(np.float32)} for _ in range(64)]
    assert gain_of("bias-correction", model, feeds)[0] > 6
