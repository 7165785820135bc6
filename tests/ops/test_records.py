"""Each op runs in the integer form that its record gives."""

import numpy as np
import pytest
from graphs import Sketch, assert_integer, conversions, kernels, optimized, quantized, reasons, sqnr
from onnx import TensorProto, helper

import oxq

IMAGE = ("N", 8, 6, 6)


@pytest.mark.parametrize("activation", ["swish", "HardSwish", "Sigmoid", "HardSigmoid"])
def test_no_codes_are_spent_where_an_activation_is_flat(activation):
    s = Sketch(*IMAGE)
    x = s.Conv(s.x, s.filters(8, 8, 1, 1), [-200.0] + [0.0] * 7)
    quantized(s, s.conv(getattr(s, activation)(x), 8, 8), fast=True, least_db=30)


@pytest.mark.parametrize("bias", [None, (), (1,), (5,), (1, 5), (3, 1), (3, 5)])
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm_in_every_form(trans_a, trans_b, bias):
    s = Sketch(*((8, 3) if trans_a else (3, 8)), bounded=True)
    weights = s.filters(5, 8)
    operands = [weights if trans_b else weights.T, *([] if bias is None else [s.normal(*bias)])]
    result = quantized(s, s.Gemm(s.x, *operands, alpha=1.7, beta=-0.6, transA=trans_a, transB=trans_b), fast=True)
    assert kernels(result.model)["QGemm"] == 1
    assert_integer(result)


@pytest.mark.parametrize(("bias", "kept"), [(0.0, False), (0.5, True)])
def test_gemm_has_a_scale_per_output_and_an_int32_bias_unless_that_is_zero(bias, kept):
    s = Sketch("N", 8, bounded=True)
    result = quantized(s, s.Gemm(s.x, s.filters(8, 8) * np.geomspace(1, 1e-3, 8), np.full(8, bias)))
    graph = optimized(result.model).graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    (gemm,) = (node for node in graph.node if node.op_type == "QGemm")
    assert list(stored[gemm.input[4]].dims) == [8]
    assert [stored[name].data_type for name in gemm.input[6:7] if name] == [TensorProto.INT32] * kept


@pytest.mark.parametrize("shape", [(8,), ("N", 8), ("N", 5, 8), ("N", "T", 8), (2, 3, 4, 8)])
def test_matmul_and_add_at_any_rank(shape):
    s = Sketch(*shape, bounded=True)
    result = quantized(s, s.dense(s.Relu(s.dense(s.x, 8, 16)), 16, 4))
    assert kernels(result.model)["QGemm"] == 2
    assert_integer(result, most_conversions=1)


def test_matmul_with_the_constant_on_the_left_or_with_none():
    s = Sketch("N", 8, 6, bounded=True)
    y = s.MatMul(s.filters(5, 8), s.x)
    assert_integer(quantized(s, s.MatMul(y, s.Transpose(y, perm=[0, 2, 1]))))


BETWEEN_CONVS = {
    "transpose": lambda s, x: s.Transpose(x, perm=[0, 1, 3, 2]),
    "slice": lambda s, x: s.Slice(x, [1], [5], [2]),
    "reversed channels": lambda s, x: s.Slice(x, [-1], [-9], [1], [-1]),
    "max pool": lambda s, x: s.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]),
    "global max pool": lambda s, x: s.GlobalMaxPool(x),
    "shuffle": lambda s, x: s.Reshape(s.Transpose(s.Reshape(x, [0, 2, 4, 6, 6]), perm=[0, 2, 1, 3, 4]), [0, 8, 6, 6]),
    "unsqueeze": lambda s, x: s.Squeeze(s.Tile(s.Unsqueeze(x, [2]), [1, 1, 1, 2, 1]), [2]),
    "space": lambda s, x: s.DepthToSpace(s.SpaceToDepth(x, blocksize=2), blocksize=2),
    "gather": lambda s, x: s.Gather(x, [3, 1, 1], axis=2),
    "split": lambda s, x: s.Concat(*s.Split(x, [3, 5], axis=1, outputs=2)[::-1], axis=1),
    "split with an unused part": lambda s, x: s.Split(x, [2, 4], axis=2, outputs=2)[1],
    "reflect": lambda s, x: s.Pad(x, [0, 0, 1, 1] * 2, mode="reflect"),
    "pad": lambda s, x: s.MaxPool(s.Pad(x, [0, 0, 2, 2] * 2), kernel_shape=[2, 2]),
    "clip": lambda s, x: s.Clip(x, 0.25, 1.5),
    "average": lambda s, x: s.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "leaky": lambda s, x: s.LeakyRelu(x, alpha=0.1),
    "prelu": lambda s, x: s.PRelu(x, [0.2]),
    "sigmoid": lambda s, x: s.Sigmoid(x),
    "tanh": lambda s, x: s.Tanh(x),
    "softmax": lambda s, x: s.Softmax(x, axis=1),
    "add": lambda s, x: s.Add(x, s.conv(x, 8, 8)),
    "sub": lambda s, x: s.Sub(x, s.conv(x, 8, 8)),
    "one minus": lambda s, x: s.Sub(1.0, s.Sigmoid(x)),
    "mean": lambda s, x: s.Mean(x, s.Relu(x), s.conv(x, 8, 8)),
    "concat": lambda s, x: s.Concat(x, s.Relu(x), axis=2),
    "where": lambda s, x: s.Where(s.rng.random((6, 6)) < 0.5, x, s.conv(x, 8, 8)),
    "nearest": lambda s, x: s.Resize(x, "", [1.0, 1.0, 1.5, 2.0]),
    "doubled": lambda s, x: s.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear"),
    "batch norm": lambda s, x: s.Relu(s.BatchNormalization(s.Relu(x), *s.rng.uniform(0.5, 1.5, (4, 8)))),
}


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("name", BETWEEN_CONVS)
def test_ops_between_convs_cause_no_round_trip(name, fast):
    s = Sketch(*IMAGE)
    assert_integer(quantized(s, s.conv(BETWEEN_CONVS[name](s, s.conv(s.x, 8, 8)), 8, 8, 3), fast=fast, least_db=26))


@pytest.mark.parametrize("fast", [True, False])
def test_an_uneven_linear_resize_alone_computes_in_float(fast):
    """onnxruntime's 8-bit kernel for it rounds down."""
    s = Sketch(*IMAGE)
    larger = s.Resize(s.conv(s.x, 8, 8), "", [1.0, 1.0, 1.5, 3.0], mode="linear")
    result = quantized(s, s.conv(larger, 8, 8, 3), fast=fast, least_db=26)
    assert kernels(result.model)["QLinearConv"] == 2 and conversions(result.model) == 4


def test_conv_flatten_gemm_never_visits_float():
    s = Sketch(*IMAGE)
    x = s.Flatten(s.Transpose(s.MaxPool(s.Relu(s.conv(s.x, 8, 4, 3)), kernel_shape=[2, 2]), perm=[0, 2, 3, 1]))
    assert_integer(quantized(s, s.dense(x, 100, 10)), most_conversions=1)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("group", "outputs"), [(1, 8), (2, 8), (8, 8), (8, 16)])
def test_convs_fuse_with_their_activation(rank, group, outputs):
    s = Sketch("N", 8, *[7] * rank)
    x = s.Clip(s.conv(s.x, 8, outputs, 3, rank, gain=3.0, group=group), 0.0, 6.0)
    result = quantized(s, s.Relu(s.conv(x, outputs, 4, 3, rank, auto_pad="SAME_UPPER", strides=[2] * rank)))
    assert kernels(result.model)["QLinearConv"] == 2
    assert not {"Relu", "Clip"} & kernels(result.model).keys()


def test_a_global_pool_has_a_scale_of_its_own():
    s = Sketch("N", 8, 24, 24)
    model = s.model(s.conv(s.GlobalAveragePool(s.conv(s.x, 8, 8)), 8, 8))
    noise = [{"x": s.normal(4, 8, 24, 24).astype(np.float32)} for _ in range(30)]
    assert sqnr(model, oxq.quantize(model, noise[:24], fast=True).model, noise[24:]) > 33


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        (lambda s, x: s.Atan(x), "Atan: onnxruntime has no integer kernel"),
        (lambda s, x: s.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="cubic"), "cubic"),
        (lambda s, x: s.AveragePool(x, kernel_shape=[2, 2], dilations=[2, 2]), "dilations"),
        (lambda s, x: s.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1), "ceil"),
        (lambda s, x: s.ConvTranspose(x, s.filters(8, 4, 2, 2), group=2), "cannot be written as an integer Conv"),
    ],
)
def test_other_ops_stay_float_with_a_reason(op, reason):
    s = Sketch(*IMAGE, opset=19)
    result = quantized(s, s.conv(op(s, s.conv(s.x, 8, 8)), 8, 8, 3))
    assert reason in reasons(result.report)
    assert kernels(result.model)["QLinearConv"] == 2
    assert conversions(result.model) == 4


def test_an_op_of_another_domain_is_no_error():
    s = Sketch("N", 8)
    model = s.model(s.dense(s.Relu(s.dense(s.x, 8, 8)), 8, 4))
    (node,) = (node for node in model.graph.node if node.op_type == "Relu")
    node.op_type, node.domain = "Gelu", "com.microsoft"
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    result = oxq.quantize(model, s.feeds())
    assert result.report.kernels.integer == 2
    assert sqnr(model, result.model, s.feeds(4)) > 28


@pytest.mark.parametrize("clamp", [lambda s, y: s.Relu(y), lambda s, y: s.Clip(y, -0.5, 0.5)])
def test_a_gemm_stays_integer_before_a_float_clamp(clamp):
    s = Sketch("N", 8)
    assert_integer(quantized(s, s.Atan(clamp(s, s.dense(s.x, 8, 16)))))
