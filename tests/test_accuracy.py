"""Each accuracy step earns its place on a model that needs it, and a budget is met."""

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch, assert_integer, collect, decibels, kernels, reasons, sqnr

import oxq
from oxq.config import STEPS

IMAGE = ("N", 8, 8, 8)
LOUD = np.array([14.0] + [1.0] * 7)


def alone(step):
    return [other for other in STEPS if other != step]


def gain_of(step, model, feeds):
    """dB over plain ranges on fresh samples, and the result."""
    results = [oxq.quantize(model, feeds[:-16], skip=skip) for skip in (alone(step), STEPS)]
    assert results[0].report.steps == [step]
    with_step, plain = (sqnr(model, result.model, feeds[-16:]) for result in results)
    return with_step - plain, results[0]


@pytest.mark.parametrize("kind", ["conv", "dense"])
def test_equalization_is_free(kind):
    s = Sketch(*IMAGE) if kind == "conv" else Sketch("N", "T", 8)
    if kind == "conv":
        y = s.Conv(
            s.MaxPool(s.Relu(s.conv(s.x, 8, 8, gain=LOUD)), kernel_shape=[2, 2]),
            s.filters(8, 8, 1, 1) / LOUD[:, None, None],
        )
    else:
        y = s.MatMul(s.Relu(s.MatMul(s.x, s.filters(8, 8) * LOUD)), s.filters(8, 8) / LOUD[:, None])
    gain, result = gain_of("equalize", s.model(y), s.feeds(64))
    assert gain > 6
    assert not {"Mul", "QLinearMul"} & kernels(result.model).keys()


@pytest.mark.parametrize("activation", ["swish", "HardSwish"])
def test_gains_pass_through_a_gated_activation_and_se(activation):
    s = Sketch(*IMAGE)
    x = getattr(s, activation)(s.conv(s.x, 8, 8, gain=LOUD))
    quiet = s.filters(8, 8, 1, 1) / LOUD[:, None, None]
    x = s.Mul(x, s.Sigmoid(s.Conv(s.GlobalAveragePool(x), quiet)))
    gain, result = gain_of("gains", s.model(s.Conv(x, quiet)), s.feeds(64))
    assert gain > 4
    assert kernels(result.model)["QLinearMul"] == 3
    assert_integer(result)


def test_a_skip_connection_does_not_tie_down_the_gains_before_it():
    s = Sketch(1, 32, 24, 24)
    loud = np.array([20.0, 1.0] * 16)
    skip = s.Relu(s.conv(s.x, 32, 32, gain=loud))
    deep = s.Conv(skip, 20 * s.filters(32, 32, 5, 5) / loud[:, None, None], pads=[2] * 4)
    model, feeds = s.model(s.conv(s.Add(skip, deep), 32, 32)), s.feeds(64)
    untied, tied = (oxq.quantize(model, feeds[:48], skip=skip) for skip in ((), ["gains"]))
    assert (untied.report.kernels.integer, tied.report.kernels.integer) == (4, 3)
    assert sqnr(model, untied.model, feeds[48:]) > sqnr(model, tied.model, feeds[48:]) + 3


def test_gains_are_not_spent_where_channels_are_alike():
    s = Sketch(*IMAGE)
    model = s.model(s.conv(s.swish(s.Conv(s.x, 3 * np.eye(8)[:, :, None, None])), 8, 8))
    assert kernels(oxq.quantize(model, s.feeds(48)).model)["QLinearMul"] == 1


def test_range_search_clips_a_long_tail():
    s = Sketch("N", 4, 64, 64)
    model = s.model(s.conv(s.Tanh(s.Mul(s.conv(s.x, 4, 8), s.Exp(s.conv(s.x, 4, 8, gain=0.5)))), 8, 4))
    feeds = [{"x": s.rng.laplace(size=(1, 4, 64, 64)).clip(-4, 4).astype(np.float32)} for _ in range(64)]
    assert gain_of("range-search", model, feeds)[0] > 0.5


@pytest.mark.parametrize("kind", ["conv", "dense"])
def test_compensated_rounding_uses_correlated_inputs(kind):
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


def test_fast_is_every_step_skipped():
    images = np.load(SAMPLES)[:16]
    fast, skipped = oxq.quantize(FIXTURE, images, fast=True), oxq.quantize(FIXTURE, images, skip=STEPS)
    assert fast.report.steps == []
    assert fast.model.graph == skipped.model.graph


@pytest.mark.parametrize(("count", "draws"), [(1, 4), (16, 2), (200, 1)])
def test_the_default_beats_plain_ranges_with_any_number_of_samples(count, draws):
    images, model = np.load(SAMPLES), onnx.load(FIXTURE)

    def mean_sqnr(**options):
        results = [oxq.quantize(model, part, **options) for part in np.split(images[: count * draws], draws)]
        return np.mean([sqnr(model, result.model, [{"image": images[200:]}]) for result in results])

    assert mean_sqnr() > mean_sqnr(fast=True) + 0.5


def transformer(s, written_out):
    def norm(x):
        gamma, beta = np.where(np.arange(32) == 3, 12.0, 1.0), np.where(np.arange(32) == 5, 9.0, 0.0)
        if not written_out:
            return s.LayerNormalization(x, gamma, beta)
        centred = s.Sub(x, s.ReduceMean(x, axes=[-1]))
        spread = s.Sqrt(s.Add(s.ReduceMean(s.Pow(centred, 2.0), axes=[-1]), 1e-5))
        return s.Add(s.Mul(s.Div(centred, spread), gamma), beta)

    def project(x, outputs):
        return s.Add(
            s.MatMul(x, s.filters(outputs, 32).T * np.where(np.isin(np.arange(32), [3, 5]), 0.05, 1)[:, None]),
            s.normal(outputs),
        )

    x = norm(s.Gather(s.normal(100, 32), s.input("ids", "N", "T", dtype=np.int64)))
    scores = s.Div(s.MatMul(project(x, 32), s.Transpose(project(x, 32), perm=[0, 2, 1])), 32**0.5)
    x = norm(s.Add(x, s.dense(s.MatMul(s.Softmax(scores), project(x, 32)), 32, 32)))
    wide = project(x, 64)
    return s.dense(s.Mul(s.Mul(wide, s.Add(s.Erf(s.Div(wide, 2**0.5)), 1.0)), 0.5), 64, 32)


@pytest.mark.parametrize("written_out", [False, True])
def test_a_transformer_keeps_its_weights_integer_and_its_norms_float(written_out):
    s = Sketch()
    model = s.model(transformer(s, written_out))
    feeds = [{"ids": s.rng.integers(0, 100, (1, length))} for length in s.rng.integers(3, 40, 80)]
    result = oxq.quantize(model, feeds[:64])
    found = kernels(result.model)
    assert (found["QGemm"], found["Softmax"], found["QLinearAdd"], found["Erf"]) == (6, 1, 0, 0)
    assert found["LayerNormalization"] + found["SkipLayerNormalization"] == 2
    assert all(word in reasons(result.report) for word in ("attention", "normalization", "table is stored in 8 bits"))
    assert sqnr(model, result.model, feeds[64:]) > 32


def fragile():
    """Two outputs. The small one is the difference of nearly equal features, which 8 bits cannot give well."""
    s = Sketch(*IMAGE)
    x = s.Relu(s.conv(s.x, 8, 8, name="stem"))
    base = s.filters(4, 8, 1, 1)
    twins = s.Conv(x, np.concatenate([base, base + 0.03 * s.filters(4, 8, 1, 1)]), name="twins")
    small = s.Conv(twins, np.concatenate([np.eye(4), -np.eye(4)], axis=1)[:, :, None, None], name="difference")
    return s, s.model(s.conv(s.Relu(s.conv(x, 8, 8, 3)), 8, 8, gain=50.0), small)


@pytest.mark.parametrize("fast", [True, False])
def test_a_budget_floats_only_the_harmful_blocks_and_holds_for_every_output(fast):
    s, model = fragile()
    feeds = s.feeds(48)
    assert oxq.quantize(model, feeds, fast=fast).report.sqnr_db > 28, "pooled, the outputs would already pass"
    result = oxq.quantize(model, feeds, fast=fast, min_sqnr=28)
    assert sorted(block.name for block in result.report.budget.floated) == ["difference", "twins"]
    assert min(output.sqnr_db for output in result.report.outputs) >= 28
    assert sqnr(model, result.model, s.feeds(4)) > 27
    assert (result.report.kernels.integer, result.report.kernels.total) == (3, 5)


def test_onnxruntime_does_not_quantize_a_floated_layer_again():
    s = Sketch(*IMAGE)
    weights = s.filters(8, 8, 1, 1)
    weights[:, 0] = 300
    dead = s.Conv(s.x, s.filters(8, 8, 1, 1) * (np.arange(8) > 0)[:, None, None, None])
    model = s.model(s.conv(s.Relu(s.Conv(dead, weights, name="lopsided")), 8, 8))
    result = oxq.quantize(model, s.feeds(), fast=True, min_sqnr=28)
    assert [block.name for block in result.report.budget.floated] == ["lopsided"]
    assert kernels(result.model)["QLinearConv"] == 2


def test_a_budget_that_is_already_met_changes_nothing():
    s, model = fragile()
    feeds = s.feeds()
    assert oxq.quantize(model, feeds, min_sqnr=1).model.graph == oxq.quantize(model, feeds).model.graph


def test_an_impossible_budget_carries_the_best_result():
    s, model = fragile()
    with pytest.raises(oxq.BudgetError, match="Only an all-float model") as caught:
        oxq.quantize(model, s.feeds(), min_sqnr=120)
    assert isinstance(caught.value, oxq.OxqError)
    assert caught.value.result.report.kernels.integer == 1
    assert not caught.value.result.report.budget.met


def test_an_agreement_budget():
    s = Sketch("N", 16)
    shared = s.filters(1, 16)
    close = s.Gemm(s.Relu(s.dense(s.x, 16, 16)), shared + 0.005 * s.filters(6, 16), transB=1)
    model, rows = s.model(close), s.normal(400, 16).astype(np.float32)
    assert oxq.diff(model, oxq.quantize(model, rows, fast=True).model, rows).outputs[0].agreement < 90
    result = oxq.quantize(model, rows, fast=True, min_agreement=94)
    assert result.report.outputs[0].agreement >= 94
    assert oxq.diff(model, result.model, rows).outputs[0].agreement >= 94
    with pytest.raises(oxq.OxqError, match="class scores"):
        oxq.quantize(fragile()[1], fragile()[0].feeds(), min_agreement=90)


def test_a_metric_of_the_users_own():
    s, model = fragile()
    feeds = s.feeds(4)
    truth = collect(model, feeds, 1)

    def metric(candidate):
        return min(decibels(truth, collect(candidate, feeds, 1)), 30)

    result = oxq.quantize(model, s.feeds(), metric=metric, max_drop=4)
    assert metric(result.model) >= 26
    assert len(result.report.budget.floated) == 2
