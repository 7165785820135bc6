"""The accuracy steps together, and a transformer that needs none of them."""

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch, kernels, reasons, sqnr

import oxq
from oxq.config import STEPS


def test_fast_is_every_step_skipped():
    images = np.load(SAMPLES)[:16]
    fast, skipped = oxq.quantize(FIXTURE, images, fast=True), oxq.quantize(FIXTURE, images, skip=STEPS)
    assert fast.report.steps == []
    assert fast.model.graph == skipped.model.graph


@pytest.mark.slow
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
    products = found["QGemm"] + found["MatMulIntegerToFloat"]
    assert (products, found["Softmax"], found["QLinearAdd"], found["Erf"]) == (6, 1, 0, 0)
    assert found["LayerNormalization"] + found["SkipLayerNormalization"] == 2
    assert all(word in reasons(result.report) for word in ("attention", "normalization", "table is stored in 8 bits"))
    assert sqnr(model, result.model, feeds[64:]) > 32
