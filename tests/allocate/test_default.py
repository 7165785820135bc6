"""The roundings that the default spares, and the ones that it weighs by their harm to the outputs."""

import numpy as np
import pytest
from graphs import Sketch, kernels, quantized, reasons, sqnr

import oxq


def test_a_stem_that_holds_the_error_stays_float():
    """Faint detail on a level that varies: 8 bits of the input hold only the level."""
    s = Sketch("N", 1, 8, 8)
    edges = s.normal(16, 1, 3, 3)
    x = s.Relu(s.Conv(s.x, 30 * (edges - edges.mean(axis=(2, 3), keepdims=True))))
    for width in [16] + [64] * 10:
        x = s.Relu(s.conv(x, width, 64, 3, gain=1.4))
    model = s.model(x)
    feeds = [{"x": np.float32(s.rng.uniform(-1, 1) + s.normal(1, 1, 8, 8, spread=0.01))} for _ in range(56)]
    result, whole = (oxq.quantize(model, feeds[:48], skip=skip) for skip in ([], ["floats"]))
    assert (result.report.kernels.integer, whole.report.kernels.integer) == (11, 12)
    assert "float costs little time" in reasons(result.report)
    assert sqnr(model, result.model, feeds[48:]) > sqnr(model, whole.model, feeds[48:]) + 6


def test_a_head_with_far_flung_logits_gives_floats_from_integers(tmp_path):
    s = Sketch("N", 8, 12, 12)
    features = s.Relu(s.conv(s.x, 8, 32, 3))
    y = s.Conv(features, s.filters(1, 32, 1, 1), [400.0])
    result = quantized(s, y, task="values")
    assert (kernels(result.model)["QGemm"], result.report.kernels.integer) == (1, 2)
    feeds = s.feeds(4)
    assert sqnr(s.model(y), result.model, feeds) > sqnr(s.model(y), quantized(s, y, skip=["floats"]).model, feeds) + 15
    result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(s.model(y), plan=tmp_path / "plan.json").model == result.model


def test_tokens_of_any_size_get_a_scale_at_run_time(tmp_path):
    s = Sketch(1, 16, 32)
    model = s.model(s.dense(s.Softplus(s.Softplus(s.x)), 32, 32))

    def feeds(sizes):
        return [{"x": np.float32(s.normal(1, 16, 32, spread=size))} for size in sizes]

    result = oxq.quantize(model, feeds(np.geomspace(1, 4, 40)))
    assert kernels(result.model)["MatMulIntegerToFloat"] == result.report.kernels.integer == 1
    assert sqnr(model, result.model, feeds([40, 40])) > 30
    result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(model, plan=tmp_path / "plan.json").model == result.model


def test_gains_favour_the_channels_that_the_output_depends_on():
    """The next layer treats all channels alike. Only the one after it shows that the quiet ones are what counts."""
    s = Sketch("N", 8, 6, 6)
    loud = np.where(np.arange(16) < 8, 20.0, 1.0)
    x = s.Relu(s.Conv(s.Relu(s.conv(s.x, 8, 16, 3, gain=loud)), np.ones((16, 1, 1, 1)), group=16))
    y = s.Conv(x, s.filters(8, 16, 3, 3) / loud[:, None, None] ** 2)
    feeds = s.feeds(6)
    with_gains, without = (quantized(s, y, skip=skip, least_db=0).model for skip in ([], ["equalize", "gains"]))
    assert sqnr(s.model(y), with_gains, feeds) > sqnr(s.model(y), without, feeds) + 10


def test_a_front_end_stays_float_up_to_its_log():
    s = Sketch("N", 1, 256)
    parts = [s.Conv(s.x, s.filters(16, 1, 32), strides=[16]) for _ in range(2)]
    bands = s.Conv(s.Add(*(s.Mul(part, part) for part in parts)), np.abs(s.filters(8, 16, 1)))
    y = s.conv(s.Relu(s.conv(s.Log(s.Add(bands, 1e-6)), 8, 16, 3, rank=1)), 16, 4, 3, rank=1)
    result = quantized(s, y, fast=True)
    assert (result.report.kernels.integer, result.report.kernels.total) == (2, 5)
    assert "front end" in reasons(result.report)


GELUS = {
    "erf": lambda s, x: s.Mul(s.Mul(x, 0.5), s.Add(s.Erf(s.Div(x, 2**0.5)), 1.0)),
    "tanh": lambda s, x: s.Mul(
        s.Mul(x, s.Add(s.Tanh(s.Mul(s.Add(x, s.Mul(s.Pow(x, 3.0), 0.044715)), 0.79788)), 1.0)), 0.5
    ),
    "products": lambda s, x: s.Mul(
        x, s.Add(s.Mul(s.Tanh(s.Mul(x, s.Add(s.Mul(s.Mul(x, x), 0.035677), 0.79788))), 0.5), 0.5)
    ),
    "mish": lambda s, x: s.Mul(x, s.Tanh(s.Softplus(x))),
}


@pytest.mark.parametrize("spelling", GELUS)
def test_no_step_of_a_written_out_activation_is_rounded(spelling):
    s = Sketch("N", 8, 6, 6)
    result = quantized(s, s.conv(GELUS[spelling](s, s.conv(s.x, 8, 16, gain=3.0)), 16, 8, 3), fast=True, least_db=32)
    assert [op for op in kernels(result.model) if op.startswith("QLinear")] == ["QLinearConv"]


def test_no_step_of_a_norm_by_the_mean_of_squares_is_rounded():
    s = Sketch("N", 8, 6, 6)
    x = s.conv(s.x, 8, 16)
    mean = s.ReduceMean(x, axes=[1])
    variance = s.Max(s.Sub(s.ReduceMean(s.Mul(x, x), axes=[1]), s.Mul(mean, mean)), 0.0)
    y = s.conv(s.Mul(s.Sub(x, mean), s.Reciprocal(s.Sqrt(s.Add(variance, 1e-5)))), 16, 8, 3)
    assert [op for op in kernels(quantized(s, y, fast=True).model) if op.startswith("QLinear")] == ["QLinearConv"]
