"""Tuning keeps the fastest alternative."""

import numpy as np
import onnx
from graphs import FIXTURE, SAMPLES, kernels, reasons, sqnr

import oxq


def test_a_tuned_model_is_small_faithful_and_explained(fixture_result):
    result = oxq.quantize(FIXTURE, SAMPLES, tune=True, batch=2)
    model, images = onnx.load(FIXTURE), [{"image": np.load(SAMPLES)}]
    assert sqnr(model, result.model, images) > sqnr(model, fixture_result.model, images) - 0.7
    assert result.model.ByteSize() < 1.25 * fixture_result.model.ByteSize()
    tuning = result.report.tuning
    assert tuning.alternatives > 5
    assert f"{tuning.chosen}: {tuning.speedup_over_default:.2f}×" in " ".join(str(result.report).split())
    assert ("float is faster" in reasons(result.report)) == ("float" in tuning.chosen)


def test_a_float_region_stores_8_bits_that_onnxruntime_folds_at_load():
    stored = oxq.pattern("stored", "Conv", "Gemm")(lambda graph, node: oxq.Claim([node], oxq.Need.STORED))
    model = oxq.quantize(FIXTURE, SAMPLES, fast=True, patterns=[stored], keep_float=["Mul", "Sigmoid", "*Pool"]).model
    assert model.ByteSize() < 0.33 * FIXTURE.stat().st_size
    assert not {"Cast", "QuantizeLinear", "DequantizeLinear"} & kernels(model).keys()
    assert sqnr(onnx.load(FIXTURE), model, [{"image": np.load(SAMPLES)}]) > 38
