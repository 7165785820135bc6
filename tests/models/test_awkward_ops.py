"""Valid ONNX on which onnx's own tools and onnxruntime part."""

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch, decibels, graph_of, quantized, run, sqnr

import oxq
from oxq.graph.shapes import infer_all
from oxq.targets.openvino import Compiled


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_resize_that_keeps_its_aspect_ratio(policy, mode):
    s = Sketch(1, 8, 9, 7, opset=19)
    y = s.Resize(s.conv(s.x, 8, 8), "", "", [20, 25], axes=[2, 3], keep_aspect_ratio_policy=policy, mode=mode)
    assert quantized(s, s.conv(y, 8, 8), fast=True).report.kernels.integer == 2


@pytest.mark.parametrize(("opset", "rounding"), [(11, "floor"), (12, "round_prefer_floor"), (13, "floor")])
def test_tensorflows_old_nearest_resize(opset, rounding):
    s = Sketch(1, 4, 6, 10, opset=opset)
    settings = {"nearest_mode": rounding, "coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    model = s.model(s.Resize(s.conv(s.x, 4, 4), np.zeros(0), [1, 1, 2.5, 0.5], **settings))
    result = oxq.quantize(model, s.feeds(4), keep_float=["*"])
    assert b"tf_half_pixel" not in result.model.SerializeToString() and sqnr(model, result.model, s.feeds(2)) > 100


def test_an_old_linear_upsample():
    s = Sketch(1, 4, 6, 6, opset=9)
    quantized(s, s.conv(s.Upsample(s.conv(s.x, 4, 4), [1.0, 1, 2, 2], mode="linear"), 4, 4), fast=True)


WINDOWS = {
    "MaxPool": {"kernel_shape": [3, 2], "strides": [2, 3], "dilations": [2, 2], "auto_pad": "SAME_UPPER"},
    "AveragePool": {"kernel_shape": [2, 2], "strides": [2, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    "ConvTranspose": {"strides": [3, 2], "auto_pad": "SAME_LOWER", "output_padding": [1, 1]},
}


@pytest.mark.parametrize("op", WINDOWS)
def test_a_windows_size_is_the_one_that_runs(op):
    s = Sketch(1, 2, 9, 11, opset=19)
    y = getattr(s, op)(s.x, *([s.normal(2, 2, 2, 2)] if op == "ConvTranspose" else []), **WINDOWS[op])
    model = s.model(y)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    infer_all(graph := graph_of(model))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    assert graph.shape(y) == run(model, s.feeds(1)[0])[0].shape


def test_an_inlined_fused_model_runs_where_overloads_are_not_known(fixture_result, tmp_path):
    fixture_result.save_plan(tmp_path / "plan.json")
    fused = oxq.quantize(FIXTURE, plan=tmp_path / "plan.json", fused_ops=True).model
    plain, feed = onnx.inliner.inline_local_functions(fused), {"image": np.load(SAMPLES)[:4]}
    assert fused.functions and not plain.functions
    assert decibels(run(fused, feed), list(Compiled(plain, "it", 1).run(feed).values())) > 25
