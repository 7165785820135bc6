"""What a single scale, a 16-bit sum or a 32-bit accumulator must never do to a model."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch, collect, decibels, kernels, optimized, quantized, reasons, sqnr
from onnx import numpy_helper

import oxq

IMAGE = ("N", 8, 6, 6)
BOTH = pytest.mark.parametrize("fast", [True, False])


def kernel_rows(model):
    """Each kernel's int8 weights, a row per output, in the order in which neighbours share a 16-bit sum."""
    graph = optimized(model).graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        if node.op_type in ("QLinearConv", "QGemm"):
            weights = stored[node.input[3]].astype(int)
            assert node.op_type == "QLinearConv" or attributes["transB"]
            depthwise = weights.shape[:2] == (attributes.get("group"), 1)
            yield np.moveaxis(weights, 1, -1).reshape(len(weights), -1), depthwise


def largest_pair_sum(rows):
    """What two neighbours can add up to, over all inputs from 0 to 255."""
    pairs = rows[:, : rows.shape[1] // 2 * 2].reshape(len(rows), -1, 2)
    return 255 * max(np.maximum(pairs, 0).sum(axis=2).max(), np.maximum(-pairs, 0).sum(axis=2).max())


def one_signed(s):
    x = s.Relu(s.Conv(s.x, s.rng.uniform(0.7, 1, (6, 3, 3, 3))))
    x = s.Conv(x, -s.rng.uniform(0.7, 1, (12, 1, 3, 3)), group=6)
    x = s.Conv(x, s.rng.uniform(0.7, 1, (12, 1, 3, 3)), group=12)
    return s.MatMul(s.Flatten(x), s.rng.uniform(0.7, 1, (48, 5)))


@BOTH
def test_weights_are_pair_safe_and_depthwise_ones_use_the_full_range(fast):
    s = Sketch("N", 3, 8, 8)
    found = list(kernel_rows(quantized(s, one_signed(s), fast=fast).model))
    assert [largest_pair_sum(rows) < 2**15 for rows, _ in found] == [True, True, False, True]
    assert [depthwise for _, depthwise in found] == [False, False, True, False]


def test_pair_safe_weights_keep_eight_bits_where_signs_differ(fixture_result):
    dense = [rows for rows, depthwise in kernel_rows(fixture_result.model) if not depthwise]
    assert max(map(largest_pair_sum, dense)) < 2**15
    assert all(np.abs(rows).max() > 64 for rows in dense)
    assert max(np.abs(rows).max() for rows in dense) > 120


def test_the_vnni_target_uses_the_full_range_and_says_what_that_risks():
    s = Sketch("N", 3, 8, 8)
    result = oxq.quantize(s.model(one_signed(s)), s.feeds(), target="vnni")
    assert all(largest_pair_sum(rows) >= 2**15 for rows, _ in kernel_rows(result.model))
    assert result.report.sqnr_db > 30
    assert any("saturate" in warning for warning in result.report.warnings)


EMULATED = """
import sys, numpy, onnxruntime
for name in sys.argv[1:]:
    session = onnxruntime.InferenceSession(name + ".onnx", providers=["CPUExecutionProvider"])
    numpy.save(name + ".y.npy", session.run(None, {session.get_inputs()[0].name: numpy.load(name + ".x.npy")})[0])
"""


def test_one_file_is_right_on_an_emulated_cpu_without_vnni(tmp_path, fixture_result):
    if platform.machine() != "x86_64" or not (shutil.which("qemu-x86_64") or os.environ.get("CI")):
        pytest.skip("needs x86 and qemu-user")
    s = Sketch("N", 3, 8, 8)
    model, feeds, images = s.model(one_signed(s)), s.feeds(), np.load(SAMPLES)[:8]
    cases = {
        "cpu": (model, oxq.quantize(model, feeds).model, feeds[0]),
        "vnni": (model, oxq.quantize(model, feeds, target="vnni").model, feeds[0]),
        "fixture": (onnx.load(FIXTURE), fixture_result.model, {"image": images}),
    }
    for name, (_, result, feed) in cases.items():
        onnx.save(result, tmp_path / f"{name}.onnx")
        np.save(tmp_path / f"{name}.x.npy", *feed.values())
    emulator = ["qemu-x86_64", "-cpu", "Haswell"]
    subprocess.run([*emulator, sys.executable, "-c", EMULATED, *cases], cwd=tmp_path, check=True, capture_output=True)
    scores = {
        name: decibels(collect(original, [feed]), [np.load(tmp_path / f"{name}.y.npy")])
        for name, (original, _, feed) in cases.items()
    }
    assert scores["cpu"] > 30
    assert scores["fixture"] > 30
    assert scores["vnni"] < 20, "the emulator must really saturate, or this test proves nothing"


@BOTH
def test_a_large_bias_on_tiny_weights_does_not_overflow(fast):
    s = Sketch("N", 8)
    weights = s.filters(3, 8) * [[1e-12], [1], [0]]
    model = s.model(s.Gemm(s.x, weights, [-7.0, 0.1, 0.3], transB=1))
    result = oxq.quantize(model, s.feeds(), fast=fast)
    np.testing.assert_allclose(collect(result.model, s.feeds(1))[0][:, [0, 2]], [[-7, 0.3]] * 4, rtol=1e-3)


def test_a_very_long_sum_does_not_overflow():
    s = Sketch(1, 200_000)
    model = s.model(s.MatMul(s.x, np.ones((200_000, 2))))
    feeds = [{"x": s.rng.uniform(0.9, 1, (1, 200_000)).astype(np.float32)} for _ in range(3)]
    assert sqnr(model, oxq.quantize(model, feeds, fast=True).model, feeds) > 40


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
def test_dead_layers_keep_their_biases(fast):
    s = Sketch(*IMAGE)
    dead = s.Relu(s.Conv(s.x, s.filters(8, 8, 1, 1), [-50.0] * 8))
    quantized(s, s.conv(s.GlobalAveragePool(dead), 8, 8), s.Conv(s.x, np.zeros((2, 8, 1, 1)), [1.0, -2.0]), fast=fast)


def test_no_float_copy_of_a_weight_is_left(fixture_result):
    def elements(model, dtype):
        return [np.prod(t.dims) for t in model.graph.initializer if t.data_type == dtype and len(t.dims) > 1]

    original = onnx.load(FIXTURE)
    used = {node.input[1] for node in original.graph.node if node.op_type in ("Conv", "MatMul")}
    weights = sum(np.prod(tensor.dims) for tensor in original.graph.initializer if tensor.name in used)
    assert sum(elements(fixture_result.model, onnx.TensorProto.INT8)) >= weights
    assert not elements(fixture_result.model, onnx.TensorProto.FLOAT)
    assert kernels(fixture_result.model)["QuantizeLinear"] == 1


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
