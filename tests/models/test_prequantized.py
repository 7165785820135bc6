"""Models that are already quantized keep their scales and weights, and come to fuse."""

from functools import partial

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch, assert_integer, collect, kernels, optimized, reasons, sqnr
from onnx import numpy_helper
from onnxruntime import GraphOptimizationLevel, quantization

import oxq

LITERAL = {"graph_optimization_level": GraphOptimizationLevel.ORT_DISABLE_ALL}


class Quantized(Sketch):
    def rounded(self, x, scale=0.02, zero=0, code=np.int8, shape=()):
        grid = np.full(shape, scale, np.float32), np.full(shape, zero + 128 * (code is np.uint8), code)
        return self.DequantizeLinear(self.QuantizeLinear(x, *grid), *grid)

    def weights(self, *shape, per_axis=True, zeros=0, code=np.int8):
        self.codes = self.rng.integers(-127, 128, shape)
        count = shape[:1] if per_axis else ()
        self.scales = (self.rng.uniform(0.5, 1.5, count) / 127 / np.prod(shape[1:]) ** 0.5).astype(np.float32)
        shift = 128 * (code is np.uint8)
        points = (np.broadcast_to(zeros, count) + shift).astype(code)
        return self.DequantizeLinear((self.codes + shift).astype(code), self.scales, points, axis=0)


def steps_apart(model, other, feeds, step):
    """The largest difference from what the model means, in steps of its output."""
    pairs = zip(collect(model, feeds, **LITERAL), collect(other, feeds), strict=True)
    return max(np.abs(want * 1.0 - got).max() for want, got in pairs) / step


def stored_weights(model):
    """Of the last Conv kernel: its codes less their zero points, its scales, and their type."""
    model = optimized(model)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    codes, scales, zeros = (
        stored[n] for n in [n for n in model.graph.node if n.op_type == "QLinearConv"][-1].input[3:6]
    )
    return codes.astype(int) - zeros.reshape(-1, 1, 1, 1), scales, codes.dtype


@pytest.mark.parametrize("code", [np.int8, np.uint8])
@pytest.mark.parametrize(("per_axis", "shape"), [(True, ()), (False, (1,))])
def test_scales_and_weights_are_kept_and_a_residual_block_fuses_with_no_data(code, per_axis, shape):
    s = Quantized(1, 8, 6, 6)
    x = s.rounded(s.x, 0.016, code=code, shape=shape)
    y = s.rounded(
        s.Relu(s.Conv(x, s.weights(8, 8, 3, 3, per_axis=per_axis, code=code), pads=[1] * 4)), 0.01, -128, code, shape
    )
    model = s.model(s.rounded(s.Add(x, y), 0.03, -7, code, shape))
    result = oxq.quantize(model)
    assert_integer(result)
    assert not result.report.samples.calibrated
    codes, scales, _ = stored_weights(result.model)
    assert (codes == s.codes).all() and (scales == s.scales).all()
    assert result.report.kernels.saturating == 0
    assert steps_apart(model, result.model, s.feeds(4), 0.03) < 1.01
    scalars = {
        float(numpy_helper.to_array(t)) for t in result.model.graph.initializer if t.data_type == 1 and not t.dims
    }
    assert {float(np.float32(scale)) for scale in (0.016, 0.01, 0.03)} <= scalars


def test_full_range_weights_become_uint8_unless_the_target_takes_them():
    s = Quantized(1, 8, 6, 6)
    model = s.model(s.rounded(s.Conv(s.rounded(s.x), s.weights(16, 8, 1, 1))))
    safe, given = oxq.quantize(model), oxq.quantize(model, target="vnni")
    assert [stored_weights(result.model)[2] for result in (safe, given)] == [np.uint8, np.int8]
    assert (stored_weights(safe.model)[0] == stored_weights(given.model)[0]).all()
    assert "× the time" in safe.report.notices[0]


@pytest.mark.parametrize("code", [np.int8, np.uint8])
def test_integer_inputs_and_outputs_cost_no_conversion(code):
    s = Quantized(opset=13)
    x = s.DequantizeLinear(s.Transpose(s.input("x", 1, 6, 6, 8, dtype=code), perm=[0, 3, 1, 2]), 0.01, code(5))
    codes = s.QuantizeLinear(s.Conv(x, s.weights(8, 8, 1, 1)), 0.02, code(9))
    model = s.model(s.Flatten(codes))
    result = oxq.quantize(model)
    assert_integer(result, most_conversions=0)
    assert (result.model.graph.input, result.model.graph.output) == (model.graph.input, model.graph.output)
    feeds = [{"x": s.rng.integers(0, 256, (1, 6, 6, 8)).astype(code)} for _ in range(3)]
    assert steps_apart(model, result.model, feeds, 1) <= 1


def test_a_second_quantize_is_a_requantize():
    s = Quantized(1, 8, 6, 6)
    coarse = s.rounded(s.Conv(s.rounded(s.x), s.weights(8, 8, 1, 1)), 0.25)
    model = s.model(s.rounded(coarse, 0.005))
    result = oxq.quantize(model)
    assert_integer(result)
    values = np.unique(np.concatenate(collect(result.model, s.feeds(4))).round(4))
    assert values.tolist() == pytest.approx([-0.64, -0.5, -0.25, 0, 0.25, 0.5, 0.635])


def test_only_parts_with_no_scales_are_calibrated():
    s = Quantized("N", 8, 6, 6)
    x = s.Relu(s.conv(s.x, 8, 8, 3))
    model = s.model(s.rounded(s.Conv(s.rounded(x, 0.02, -128), s.weights(8, 8, 1, 1))))
    result = oxq.quantize(model, s.feeds(8))
    assert_integer(result)
    assert result.report.samples.calibrated
    assert (stored_weights(result.model)[0] == s.codes).all()
    assert steps_apart(model, result.model, s.feeds(4), 0.02) < 3


@pytest.mark.parametrize("per_axis", [False, True])
def test_a_grid_that_was_folded_into_float_weights_is_recovered(per_axis):
    s = Quantized(1, 8, 6, 6)
    codes = s.rng.integers(-100, 100, (8, 8, 3, 3))
    codes[: 8 if per_axis else 1, 0, 0, 0] = 127 if per_axis else 150
    scales = s.rng.uniform(0.001, 0.002, (8, 1, 1, 1) if per_axis else ())
    model = s.model(s.rounded(s.Conv(s.rounded(s.x), codes * scales)))
    found, steps, _ = stored_weights(oxq.quantize(model).model)
    assert (found == codes).all()
    assert steps.ravel() == pytest.approx(scales.ravel())


@pytest.mark.parametrize(("top", "per_axis"), [(127, False), (7, True)])
def test_float_weights_whose_codes_are_clipped_are_integer_weights(top, per_axis):
    """Brevitas writes a narrow range, or fewer bits, as a Clip between Q and DQ."""
    s = Quantized(1, 8, 6, 6)
    weights = s.filters(16, 8, 1, 1)
    scales = np.float32(0.8 * np.abs(weights).max(axis=(1, 2, 3) if per_axis else None) / top)
    grid = scales, np.zeros(scales.shape, np.int8)
    codes = s.Clip(s.QuantizeLinear(weights, *grid, axis=0), np.int8(-top), np.int8(top))
    model = s.model(s.rounded(s.Conv(s.rounded(s.x), s.DequantizeLinear(codes, *grid, axis=0))))
    result = oxq.quantize(model)
    assert_integer(result)
    expected = np.rint(np.float32(weights) / scales.reshape(-1, 1, 1, 1)).clip(-top, top)
    assert (stored_weights(result.model)[0] == expected).all()


def test_dynamic_quantization_is_calibrated_and_keeps_its_weights():
    s = Quantized("N", 8, 6, 6)
    model = s.model(s.Conv(s.DequantizeLinear(*s.DynamicQuantizeLinear(s.x, outputs=3)), s.weights(8, 8, 1, 1)))
    result = oxq.quantize(model, s.feeds(8))
    assert_integer(result)
    assert "DynamicQuantizeLinear" not in kernels(result.model)
    assert (stored_weights(result.model)[0] == s.codes).all()


@pytest.mark.parametrize("depthwise", [True, False])
def test_activations_with_a_scale_per_channel(depthwise):
    s = Quantized(1, 4, 6, 6)
    grid = np.float32([0.01, 0.02, 0.04, 0.08]), np.full(4, 3, np.int8)
    x = s.DequantizeLinear(s.QuantizeLinear(s.Conv(s.rounded(s.x), s.weights(4, 4, 1, 1)), *grid), *grid)
    y = s.Conv(x, s.weights(4, 1, 3, 3), group=4) if depthwise else s.Conv(x, s.weights(4, 4, 1, 1))
    model = s.model(s.rounded(y))
    result = oxq.quantize(model)
    assert result.report.kernels.integer == 1 + depthwise
    assert ("scale per channel" in reasons(result.report)) != depthwise
    assert steps_apart(model, result.model, s.feeds(4), 0.02) < 2.01


def test_weights_with_a_zero_point_per_channel():
    s = Quantized(1, 4, 6, 6)
    model = s.model(s.rounded(s.Conv(s.rounded(s.x), s.weights(4, 4, 1, 1, zeros=[0, 3, -9, 40]))))
    assert steps_apart(model, oxq.quantize(model).model, s.feeds(4), 0.02) < 1.01
    with pytest.raises(oxq.OxqError, match=r"weights of 'conv\d' have the zero points \[0, 3, -9, 40\].*TensorRT"):
        oxq.quantize(model, target="tensorrt")


@pytest.mark.parametrize(
    ("scales", "zeros", "message"),
    [
        (0.0, 0, r"scale \[0\]"),
        (-1.0, 0, r"scale \[-1\]"),
        ([1, np.nan, 1, np.inf], [0] * 4, r"scale \[nan, inf\]"),
        ([1, 2, 3], [0] * 3, r"3 scales \[1, 2, 3\].*axis 1.*or 4"),
        ([1] * 4, [0, 1, 2, 3], r"zero point per channel, \[0, 1, 2, 3\]"),
    ],
)
def test_bad_parameters_are_named(scales, zeros, message):
    s = Sketch(1, 4, 6, 6)
    grid = np.float32(scales), np.uint8(zeros)
    with pytest.raises(oxq.OxqError, match=f"Tensor 'x'.*{message}"):
        oxq.quantize(s.model(s.conv(s.DequantizeLinear(s.QuantizeLinear(s.x, *grid), *grid), 4, 4)))


@pytest.mark.parametrize(("code", "zero"), [(np.int8, 0), (np.int8, -5), (np.uint8, 0), (np.uint8, -28)])
def test_an_embedding_table_keeps_its_zero_point(code, zero):
    s = Quantized()
    rows = s.Gather(s.weights(50, 32, per_axis=False, zeros=zero, code=code), s.input("x", 1, 5, dtype=np.int64))
    model = s.model(s.rounded(s.MatMul(s.rounded(rows, 0.004), s.weights(32, 8, per_axis=False)), 0.004))
    feeds = [{"x": s.rng.integers(0, 50, (1, 5))} for _ in range(6)]
    assert steps_apart(model, oxq.quantize(model, feeds).model, feeds, 0.004) < 1.01


def test_kernels_that_round_ties_another_way_are_no_fault():
    s = Quantized(1, 8, 6, 6)
    pooled = s.rounded(s.AveragePool(s.rounded(s.x, zero=9), kernel_shape=[2, 2]), zero=9)
    model = s.model(s.rounded(s.Conv(pooled, s.weights(8, 8, 1, 1))))
    result = oxq.quantize(model, s.feeds(6))
    assert_integer(result)
    assert 0 < steps_apart(model, result.model, s.feeds(4), 0.02) < 2.01
    assert not [text for text in oxq.diff(model, result.model, s.feeds(6)).warnings if "fusion" in text]


def test_a_linear_resize_does_not_start_to_truncate():
    s = Quantized(1, 8, 6, 6)
    x = s.rounded(s.Conv(s.rounded(s.x), s.weights(8, 8, 1, 1)))
    model, feeds = s.model(s.rounded(s.Resize(x, "", [1.0, 1, 2, 2], mode="linear"))), s.feeds(4)
    errors = np.subtract(collect(oxq.quantize(model).model, feeds), collect(model, feeds, **LITERAL))
    assert abs(errors.mean()) < 0.05 * 0.02


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_onnxruntimes_own_results_become_safe_and_can_be_traced(form, tmp_path):
    images = np.load(SAMPLES)[:16]
    reader = type("Reader", (), {"get_next": partial(next, ({"image": x[None]} for x in images), None)})()
    settings = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(
        onnx.load(FIXTURE), tmp_path / "theirs.onnx", reader, quantization.QuantFormat[form], **settings
    )
    theirs, result = oxq.inspect(tmp_path / "theirs.onnx"), oxq.quantize(tmp_path / "theirs.onnx", images)
    assert theirs.kernels.saturating > result.report.kernels.saturating == 0
    assert result.report.kernels.integer == 14
    assert result.report.sqnr_db > 28
    assert len(oxq.diff(FIXTURE, tmp_path / "theirs.onnx", images, layers=True).layers.rows) > 8


def test_options_that_cannot_change_what_the_model_came_with_get_a_notice():
    s = Quantized()
    x = s.DequantizeLinear(s.input("x", 1, 8, 6, 6, dtype=np.uint8), 0.01, np.uint8(5))
    model = s.model(s.rounded(s.Conv(x, s.weights(8, 8, 1, 1))))
    result = oxq.quantize(model, io="int8", overrides=[oxq.Override("Conv", per_tensor_weights=True)])
    assert ["keep their types" in text or "are kept" in text for text in result.report.notices[:2]] == [True, True]


def test_openvino_runs_imported_weights_in_int8():
    s = Quantized(1, 8, 6, 6)
    model = s.model(s.rounded(s.Conv(s.rounded(s.x, code=np.uint8), s.weights(16, 8, 3, 3))))
    assert oxq.quantize(model, target="openvino").report.kernels.integer == 1


def test_quantizing_a_result_again_changes_next_to_nothing(fixture_result):
    again = oxq.quantize(fixture_result.model)
    assert_integer(again, most_conversions=1)
    assert not again.report.samples.calibrated
    images = [{"image": np.load(SAMPLES)}]
    assert sqnr(fixture_result.model, again.model, images) > sqnr(onnx.load(FIXTURE), fixture_result.model, images) + 10


def test_dynamically_quantized_convs_become_static(tmp_path):
    s = Sketch("N", 4, 6, 6)
    onnx.save(model := s.model(s.conv(s.Relu(s.conv(s.x, 4, 8, 3)), 8, 4)), tmp_path / "float.onnx")
    quantization.quantize_dynamic(
        tmp_path / "float.onnx", tmp_path / "dynamic.onnx", weight_type=quantization.QuantType.QUInt8
    )
    result = oxq.quantize(tmp_path / "dynamic.onnx", s.feeds())
    assert (kernels(result.model)["QLinearConv"], kernels(result.model)["ConvInteger"]) == (2, 0)
    assert sqnr(model, result.model, s.feeds(4)) > 28
