"""Normalizing, lowering and conditioning must keep a float graph's result. Each is run before and after."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from graphs import FIXTURE, SAMPLES, Sketch, assert_integer, collect, decibels, graph_of, kernels, quantized, sqnr
from onnx import helper

import oxq
from oxq.graph.protos import write_model
from oxq.rewrites.lower import as_layers, lower
from oxq.rewrites.normalize import normalize

EXACT_DB = 100
FIRST, LAST = {"perm": [0, 3, 1, 2]}, {"perm": [0, 2, 3, 1]}


def normalized(s, *outputs):
    model = s.model(*outputs)
    graph = normalize(graph_of(model))
    assert sqnr(model, write_model(graph), s.feeds(2)) > EXACT_DB
    return graph


def ops(graph):
    return Counter(node.op for node in graph.nodes)


def lowered(s, output):
    """Which rewrites apply. They must keep the result, at other sizes of the free axes too."""
    graph, applied = as_layers(normalized(s, output))
    fast = lower(graph, s.feeds(1, H=32, W=32)[0])
    assert sqnr(s.model(output), write_model(fast.graph), s.feeds(1) + s.feeds(1, N=1, H=7, W=9)) > EXACT_DB
    return applied + fast.rewrites


def test_batch_norm_pad_and_transposes_vanish_into_convs():
    s = Sketch("N", 7, 9, 3)
    x = s.Transpose(s.conv(s.Transpose(s.Mul(s.x, 1 / 255), **FIRST), 3, 8, 3), **LAST)
    x = s.Pad(s.Relu(s.Add(s.Mul(x, s.normal(8)), s.normal(8))), [0, 0, 1, 0, 0, 1, 2, 0])
    x = s.conv(s.Transpose(x, **FIRST), 8, 8, 3, group=8, pads=[0] * 4, strides=[2, 2])
    graph = normalized(s, s.Dropout(s.BatchNormalization(x, *s.rng.uniform(0.5, 1.5, (4, 8)))))
    assert ops(graph) == {"Transpose": 1, "Conv": 2, "Relu": 1}
    assert {"conv2", "mul4", "add5", "mul0"} <= set(graph.nodes[1].origins)
    assert {"pad7", "conv9", "batchnormalization10"} <= set(graph.nodes[3].origins)


@pytest.mark.parametrize(("size", "left"), [(1, {}), (3, {"Add": 1})])
def test_an_input_offset_folds_only_where_there_is_no_padding(size, left):
    s = Sketch("N", 3, 6, 6)
    x = s.Add(s.Mul(s.x, s.rng.uniform(1, 2, (3, 1, 1))), s.normal(3, 1, 1))
    assert ops(normalized(s, s.conv(x, 3, 8, size))) == {"Conv": 1, **left}


def test_nothing_folds_past_another_reader():
    s = Sketch("N", 4, 6, 6)
    x = s.conv(s.x, 4, 4)
    scaled = s.Mul(x, s.normal(4, 1, 1))
    assert ops(normalized(s, x, scaled, s.conv(scaled, 4, 4)))["Mul"] == 1


PADDED = {
    "zeros after a Relu": (lambda s, x: s.Relu(x), {}, 0.0),
    "zeros after joined Relus": (lambda s, x: s.Concat(s.Relu(x), s.Sigmoid(x), axis=1), {}, 0.0),
    "minus infinity": (lambda s, x: x, {}, -np.inf),
    "a stand-in for it": (lambda s, x: x, {}, -1e9),
    "edges": (lambda s, x: x, {"mode": "edge"}, ""),
    "mirror": (lambda s, x: x, {"mode": "reflect"}, ""),
    "zeros": (lambda s, x: x, {}, ""),
    "ones after a Relu": (lambda s, x: s.Relu(x), {}, 1.0),
}


@pytest.mark.parametrize(
    ("kind", "pool", "settings", "pads_left"),
    [
        *((kind, "MaxPool", {}, 0) for kind in list(PADDED)[:6]),
        ("minus infinity", "MaxPool", {"ceil_mode": 1}, 0),
        ("zeros", "AveragePool", {}, 0),
        ("zeros", "AveragePool", {"pads": [1, 0, 0, 1], "count_include_pad": 1}, 0),
        ("zeros", "MaxPool", {}, 1),
        ("ones after a Relu", "MaxPool", {}, 1),
        ("mirror", "MaxPool", {"kernel_shape": [2, 2]}, 1),
        ("edges", "MaxPool", {"dilations": [2, 2]}, 1),
        ("edges", "MaxPool", {"kernel_shape": [2, 2], "ceil_mode": 1}, 1),
        ("edges", "AveragePool", {}, 1),
        ("zeros", "AveragePool", {"pads": [1, 0, 0, 1]}, 1),
    ],
)
def test_a_pad_becomes_a_pools_padding_only_where_they_mean_the_same(kind, pool, settings, pads_left):
    before, mode, fill = PADDED[kind]
    s = Sketch("N", 4, 6, 7)
    x = s.Pad(before(s, s.conv(s.x, 4, 4)), [0, 0, 1, 1] * 2, fill, **mode)
    y = getattr(s, pool)(x, **{"kernel_shape": [3, 3], "strides": [2, 2]} | settings)
    assert ops(normalized(s, y))["Pad"] == pads_left


def test_a_max_pool_whose_padding_is_computed_stays_on_the_codes():
    s = Sketch("N", 4, "H", "W")
    odd = s.Mod(s.Slice(s.Shape(s.x), [2], [4]), [2])
    x = s.Pad(s.conv(s.x, 4, 8), s.Concat([0, 0], odd, [0, 0, 1, 1], axis=0), -np.inf)
    y = s.conv(s.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2]), 8, 4)
    assert sqnr(s.model(y), write_model(normalized(s, y)), s.feeds(1, H=7, W=9)) > EXACT_DB
    assert_integer(quantized(s, y, fast=True))


@pytest.mark.parametrize(("axis", "keepdims"), [(0, 0), (-1, 0), (1, 1)])
@pytest.mark.parametrize("reduction", ["ReduceSum", "ReduceMean"])
def test_a_weighted_stack_is_summed_by_integer_adds(reduction, axis, keepdims):
    s = Sketch("N", 4, 5, 6, opset=18)
    stack = s.Concat(*(s.Unsqueeze(s.Relu(s.conv(s.x, 4, 8)), [axis]) for _ in range(3)), axis=axis)
    weights = np.moveaxis(np.reshape([1.3, 0.6, 0.4], (3, 1, 1, 1, 1)), 0, axis)
    y = getattr(s, reduction)(s.Div(s.Mul(weights, stack), 2.3), [axis], keepdims=keepdims)
    y = s.conv(s.Squeeze(y, [axis]) if keepdims else y, 8, 4)
    assert not ops(normalized(s, y)).keys() & {"Concat", reduction}
    assert_integer(quantized(s, y, fast=True))


@pytest.mark.parametrize(("joined", "summed"), [(1, 1), (0, 2)])
def test_a_sum_over_more_than_a_stacks_axis_stays(joined, summed):
    s = Sketch(1, 4, 5, 6)
    parts = (s.conv(s.x, 4, 8) for _ in range(2))
    assert ops(normalized(s, s.ReduceSum(s.Concat(*parts, axis=joined), [summed])))["ReduceSum"] == 1


@pytest.mark.parametrize(("added", "resizes"), [((2, 3), 1), ((1, 2), 0)], ids=["each-pixel", "whole-picture"])
def test_repeated_pixels_become_one_resize(added, resizes):
    s = Sketch("N", 3, 5, 4)
    x = s.x
    for axis, times, shape in zip(added, (2, 3), ([-1, 6, 5, 4], [-1, 6, 15, 4]), strict=True):
        x = s.Reshape(s.Tile(s.Unsqueeze(x, [axis]), np.where(np.arange(5) == axis, times, 1)), shape)
    assert ops(normalized(s, x))["Resize"] == resizes


def test_pixels_repeated_along_two_axes_at_once_are_left_alone():
    s = Sketch("N", 3, 5, 4)
    y = s.Reshape(s.Tile(s.Unsqueeze(s.x, [2, 4]), [1, 1, 2, 1, 3, 1]), [-1, 6, 15, 4])
    assert ops(normalized(s, y)) == {"Unsqueeze": 1, "Tile": 1, "Reshape": 1}


def test_constants_fold_but_random_numbers_do_not():
    s = Sketch("N", 4)
    y = s.MatMul(s.x, s.Transpose(s.Reshape(s.normal(12), [3, 4])))
    graph = normalize(graph_of(s.model(s.Add(y, s.RandomNormal(shape=[3])))))
    assert ops(graph) == {"Gemm": 1, "RandomNormal": 1, "Add": 1}


def test_functions_are_inlined():
    s = Sketch("N", 8, opset=12)
    model = s.model(s.dense(s.Relu(s.dense(s.x, 8, 8)), 8, 4))
    (node,) = (node for node in model.graph.node if node.op_type == "Relu")
    node.op_type, node.domain = "Swish", "mine"
    body = [helper.make_node("Sigmoid", ["a"], ["b"]), helper.make_node("Mul", ["a", "b"], ["c"])]
    model.functions.append(helper.make_function("mine", "Swish", ["a"], ["c"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("mine", 1))
    result = oxq.quantize(model, s.feeds())
    assert result.report.patterns["swish"] == 1
    assert sqnr(model, result.model, s.feeds(4)) > 28


@pytest.mark.parametrize(("own", "asked", "expected"), [(9, None, 13), (13, None, 13), (18, None, 18), (15, 21, 21)])
def test_the_opset_is_raised_no_further_than_needed(own, asked, expected):
    s = Sketch("N", 4, 6, 6, opset=own)
    result = quantized(s, s.Softmax(s.Flatten(s.conv(s.x, 4, 2))), opset=asked)
    assert [entry.version for entry in result.model.opset_import] == [expected]


@pytest.mark.parametrize(
    ("height", "width", "settings", "applies"),
    [
        (64, 64, {"size": 3, "strides": [2, 2], "pads": [0, 0, 1, 1]}, True),
        (63, 64, {"size": 3, "strides": [2, 2]}, True),
        ("H", 64, {"size": 3}, True),
        (64, 64, {"size": 5, "strides": [1, 2], "auto_pad": "SAME_LOWER"}, True),
        (64, 61, {"size": 3, "strides": [2, 2]}, False),
        ("H", "W", {"size": 3, "strides": [2, 2]}, False),
        (64, 64, {"size": 3, "dilations": [2, 2]}, False),
    ],
)
def test_a_stem_is_packed_where_its_rows_divide(height, width, settings, applies):
    s = Sketch("N", height, width, 3)
    y = s.conv(s.Relu(s.conv(s.Transpose(s.x, **FIRST), 3, 8, **settings)), 8, 16)
    assert lowered(s, y)["pack_pixels"] == applies
    result = quantized(s, s.Transpose(y, **LAST), fast=True)
    assert set(kernels(result.model)) <= {"QuantizeLinear", "Reshape", "QLinearConv", "DequantizeLinear"}


def test_a_narrow_depthwise_conv_is_packed():
    s = Sketch("N", 8, 64, 64)
    assert lowered(s, s.conv(s.x, 8, 8, 3, group=8))["pack_pixels"] == 1


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(("size", "exposed"), [((15, 17), False), (("H", "W"), False), ((15, 17), True)])
def test_channels_are_padded_through_swish_and_se(size, exposed, dense):
    s = Sketch("N", 16, *size)
    x = s.swish(s.conv(s.swish(s.conv(s.x, 16, 72)), 72, 72, 5, group=72))
    pooled = s.GlobalAveragePool(x)
    scores = s.Reshape(s.dense(s.Flatten(pooled), 72, 72), [-1, 72, 1, 1]) if dense else s.conv(pooled, 72, 72)
    x = s.Mul(x, s.Sigmoid(scores))
    y = x if exposed else s.conv(x, 72, 16)
    assert lowered(s, y)["pad_channels"] == (not exposed)
    assert_integer(quantized(s, y, least_db=24))


@pytest.mark.parametrize(
    ("size", "kernel", "settings", "applies"),
    [
        ((5, 7), (4, 4), {"strides": [2, 2], "pads": [1] * 4}, True),
        (("H", "W"), (4, 4), {"strides": [2, 2], "pads": [1] * 4}, True),
        (("H", 7), (3, 5), {"strides": [2, 3], "pads": [1, 4, 0, 2], "output_padding": [1, 2]}, True),
        ((5, 7), (2, 2), {"strides": [2, 2]}, True),
        ((5, 7), (1, 2), {"strides": [3, 3], "output_padding": [2, 0]}, True),
        ((5, 7), (3, 3), {}, True),
        ((5, 7), (3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}, True),
        ((5, 7), (3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}, True),
        ((5, 7), (3, 3), {"strides": [2, 2], "output_shape": [10, 14]}, True),
        (("T",), (8,), {"strides": [4], "pads": [2, 2]}, True),
        ((3, 4, 5), (3, 2, 3), {"strides": [2, 2, 1]}, True),
        (("H", "W"), (3, 3), {"strides": [2, 3]}, False),
        ((5, 7), (3, 3), {"strides": [2, 2], "dilations": [2, 2]}, False),
    ],
)
def test_conv_transpose_becomes_an_integer_conv(size, kernel, settings, applies):
    s = Sketch("N", 4, *size)
    y = s.Relu(s.Mul(s.ConvTranspose(s.x, s.filters(4, 6, *kernel), s.normal(6, spread=0.1), **settings), 1.5))
    assert lowered(s, y)["conv_transpose_as_conv"] == applies
    assert kernels(quantized(s, y).model)["QLinearConv"] == applies


@pytest.mark.parametrize(
    ("size", "scales", "settings", "applies"),
    [
        ((5, 7), [2, 2], {"mode": "linear"}, True),
        ((5, 7), [1, 2], {"mode": "linear"}, True),
        ((5, 7), [2, 2], {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}, True),
        ((5, 7), [1.5, 3], {"nearest_mode": "floor"}, True),
        ((5, 7), [2, 2], {"mode": "linear", "coordinate_transformation_mode": "align_corners"}, False),
        (("H", "W"), [2, 2], {"mode": "linear"}, False),
    ],
)
def test_a_resize_rounds_to_nearest(size, scales, settings, applies):
    s = Sketch("N", 8, *size)
    y = s.conv(s.Resize(s.conv(s.x, 8, 8), "", [1.0, 1.0, *scales], **settings), 8, 8, 3)
    assert lowered(s, y)["resize_as_gathers"] == applies
    result = quantized(s, y)
    assert_integer(result, 2 if applies else 4)
    assert ("Resize" in [node.op for node in result.report.float_nodes]) != applies

    s = Sketch("N", 8, *size)
    x = s.Resize(s.conv(s.x, 8, 8), "", [1.0, 1.0, *scales], **settings)
    model, feeds = s.model(s.Conv(x, np.full((16, 8, 1, 1), 1 / 8), np.full(16, 0.1))), s.feeds(40)
    errors = np.array(collect(oxq.quantize(model, feeds, fast=True).model, feeds)) - collect(model, feeds)
    # A quarter of the blends are ties, which a scale's last bit may tip one way. Rounding down loses 3/8 of a step.
    step = np.ptp(collect(s.model(x), feeds)) / 255
    assert abs(errors.mean()) < step / 8


@pytest.mark.parametrize("size", [(5, 7), ("H", "W")])
def test_a_pointwise_conv_moves_before_a_resize(size):
    s = Sketch("N", 16, *size)
    y = s.conv(s.Resize(s.Relu(s.x), "", [1.0, 1.0, 3.0, 2.0], mode="linear"), 16, 4)
    assert lowered(s, y)["conv_before_resize"] == 1


@pytest.mark.parametrize(("size", "applies"), [((19, 21), True), (("H", "W"), False), ((5, 5), False)])
def test_a_gate_is_spread_along_a_long_row(size, applies):
    s = Sketch("N", 16, *size)
    x = s.conv(s.x, 16, 16)
    y = s.conv(s.Mul(s.Sigmoid(s.conv(s.GlobalAveragePool(x), 16, 16)), x), 16, 16)
    assert lowered(s, y)["spread_gate"] == applies
    assert kernels(quantized(s, y).model)["Transpose"] == 2


def test_a_linear_resize_before_the_last_activation_takes_the_range_of_its_input():
    s = Sketch("N", 4, 6, 6)
    y = s.Sigmoid(s.Resize(s.conv(s.x, 4, 4), "", [1.0, 1, 2, 2], mode="linear"))
    assert quantized(s, y, fast=True).report.rewrites["resize_as_gathers"] == 1


def test_a_batch_norm_that_cannot_fold_is_one_kernel():
    s = Sketch("N", 8, "H", "W")
    y = s.conv(s.Relu(s.BatchNormalization(s.Relu(s.conv(s.x, 8, 8)), *s.rng.uniform(0.5, 1.5, (4, 8)))), 8, 8)
    assert lowered(s, y)["scale_and_shift_as_conv"] == 1
    assert not {"QLinearMul", "QLinearAdd"} & kernels(quantized(s, y).model).keys()


def test_hard_swish_is_a_clip_and_a_mul_and_the_body_stays_channels_last():
    s = Sketch("N", 9, 9, 4)
    x = s.MaxPool(s.HardSwish(s.conv(s.Transpose(s.x, **FIRST), 4, 16, gain=3.0)), kernel_shape=[2, 2])
    y = s.dense(s.Flatten(s.GlobalAveragePool(x)), 16, 4)
    assert lowered(s, y)["pool_channels_last"] == 1
    found = kernels(quantized(s, y, fast=True).model)
    assert (found["Clip"], found["QLinearMul"], found["QLinearAdd"], found["NhwcMaxPool"]) == (1, 1, 0, 1)


def test_the_fused_and_the_literal_run_agree(fixture_result):
    feeds = [{"image": np.load(SAMPLES)}]
    expected = collect(onnx.load(FIXTURE), feeds)
    literal = collect(fixture_result.model, feeds, graph_optimization_level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    assert abs(decibels(expected, collect(fixture_result.model, feeds)) - decibels(expected, literal)) < 1


@pytest.mark.parametrize(("channels", "tiles"), [(8, 2), (64, 0)])
def test_per_channel_factors_are_spread_along_rows_of_any_length(channels, tiles):
    s = Sketch("N", 4, "H", "W")
    x = s.LeakyRelu(s.conv(s.x, 4, channels))
    x = s.Mul(s.Sigmoid(s.conv(s.GlobalAveragePool(x), channels, channels)), x)
    x = s.LeakyRelu(s.Mul(s.LeakyRelu(x), s.rng.uniform(1, 4, (1, channels, 1, 1))))
    result = quantized(s, y := s.conv(x, channels, 4), fast=True)
    assert_integer(result)
    assert (kernels(result.model)["Tile"], kernels(result.model)["Transpose"]) == (tiles, 2)
    assert sqnr(s.model(y), result.model, s.feeds(2, N=3, H=5, W=17) + s.feeds(1, N=1, H=9, W=1)) > 28


def test_a_sum_of_single_pixels_in_two_layouts_settles():
    s = Sketch("N", 1, 1, 8)
    y = s.Add(s.Transpose(s.conv(s.Transpose(s.x, perm=[0, 3, 1, 2]), 8, 8), perm=[0, 2, 3, 1]), s.Tanh(s.x))
    assert quantized(s, y).report.kernels.integer == 1


def test_the_tensor_between_two_packed_convs_keeps_its_own_range():
    s = Sketch("N", 8, 64, 64)
    result = quantized(s, s.conv(s.conv(s.x, 8, 8, 3, gain=30.0), 8, 8, 3), fast=True, least_db=30)
    assert result.report.rewrites["pack_pixels"] == 2
