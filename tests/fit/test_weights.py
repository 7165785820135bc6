"""Weights neither saturate nor overflow."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch, collect, decibels, kernels, optimized, quantized, sqnr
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
    x = s.Conv(x, -s.rng.uniform(0.7, 1, (12, 3, 3, 3)), group=2)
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
