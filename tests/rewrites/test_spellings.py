"""Layers, Pads and Resizes in the less usual ways that exporters write them."""

import numpy as np
import onnx
import pytest
from graphs import Sketch, assert_integer, kernels, quantized, sqnr
from onnx import helper, numpy_helper

import oxq


@pytest.mark.parametrize(
    ("equation", "shape", "weights"),
    [
        ("abc,cde->abde", ("N", "T", 8), (8, 2, 3)),
        ("abcd,cde->abe", ("N", "T", 2, 4), (2, 4, 5)),
        ("...c,dc->...d", ("N", 3, 8), (5, 8)),
        ("bchw,oc->bohw", ("N", 4, 3, 5), (6, 4)),
        ("oc,bct->tbo", ("N", 4, 3), (6, 4)),
    ],
)
def test_an_einsum_by_a_constant_is_a_gemm(equation, shape, weights):
    s = Sketch(*shape, bounded=True)
    operands = [s.x, s.normal(*weights)][:: -1 if equation.startswith("oc") else 1]
    assert kernels(quantized(s, s.Einsum(*operands, equation=equation)).model)["QGemm"] == 1


def test_an_einsum_with_weights_for_each_head_stays_as_it_is():
    s = Sketch("N", 2, 4)
    y = s.Einsum(s.dense(s.x, 4, 4), s.normal(2, 4, 3), equation="bhc,hcd->bhd")
    assert kernels(quantized(s, y).model)["Einsum"] == 1


@pytest.mark.parametrize(
    ("activation", "values"), [("Relu", []), ("Clip", [0.0, 0.5]), ("LeakyRelu", [0.3]), ("HardSigmoid", [0.4, 0.3])]
)
def test_fused_layers_are_plain_ones(activation, values):
    s = Sketch("N", 4, 5, 5)
    fused = {"domain": "com.microsoft", "activation": activation} | ({"activation_params": values} if values else {})
    x = s.Flatten(s.FusedConv(s.x, s.filters(4, 4, 1, 1), s.normal(4, spread=0.1), **fused))
    y = s.FusedGemm(
        x, s.filters(3, 100), domain="com.microsoft", transB=1, activation="LeakyRelu", activation_alpha=0.4
    )
    ends = [helper.make_tensor_value_info(name, 1, shape) for name, shape in (("x", ["N", 4, 5, 5]), (y, ["N", 3]))]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph(s.nodes, "g", ends[:1], ends[1:], s.constants), opset_imports=opsets, ir_version=10
    )
    result = oxq.quantize(model, s.feeds())
    assert_integer(result)
    assert sqnr(model, result.model, s.feeds(4)) > 28


BETWEEN = {
    "pad": lambda s, x: s.Pad(x, [1, 0, 2, 1], "", [-1, 2], mode="reflect"),
    "scales": lambda s, x: s.Resize(x, "", [2.0, 3.0], axes=[3, 2]),
    "sizes": lambda s, x: s.Resize(x, "", "", [7, 20], axes=[2, 3], mode="linear"),
    "cubic": lambda s, x: s.Resize(x, "", [1, 1, 0.5, 0.5], mode="cubic"),
    "antialias": lambda s, x: s.Resize(x, "", [1, 1, 0.5, 0.5], mode="linear", antialias=1),
    "inexact": lambda s, x: s.Resize(s.Resize(x, "", [1, 1, 1.3, 1.3]), "", [1.0, 1, 2, 2], mode="linear"),
    "one size kept": lambda s, x: s.Resize(x, "", [1, 1, 1.05, 2], nearest_mode="floor"),
    "ceil mode": lambda s, x: s.MaxPool(x, kernel_shape=[2, 2], strides=[5, 5], ceil_mode=1),
}


@pytest.mark.parametrize("kind", BETWEEN)
def test_between_integer_convs(kind):
    s = Sketch("N", 4, 10, 10, opset=18)
    model = s.model(s.conv(s.Relu(s.conv(BETWEEN[kind](s, s.Relu(s.conv(s.x, 4, 8))), 8, 8, 3)), 8, 4))
    for dim in model.graph.output[0].type.tensor_type.shape.dim[2:]:
        dim.Clear()
    result = oxq.quantize(model, s.feeds(8))
    assert result.report.kernels.integer == 3
    assert "left out" not in " ".join(result.report.warnings)
    assert sqnr(model, result.model, s.feeds(4)) > 26


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats_are_quantized_and_keep_their_ends(dtype):
    s = Sketch()
    x = s.input("x", "N", 8, dtype=dtype)
    s.constants += [numpy_helper.from_array(s.filters(8, 8).astype(dtype), name) for name in ("first", "second")]
    hidden = s.Relu(s.MatMul(x, "first"))
    model = s.model(s.MatMul(hidden, "second"), hidden)
    result = oxq.quantize(model, s.feeds())
    onnx.checker.check_model(result.model, full_check=True)
    assert (result.model.graph.input, result.model.graph.output) == (model.graph.input, model.graph.output)
    assert (kernels(result.model)["QGemm"], sqnr(model, result.model, s.feeds(4)) > 28) == (2, True)


def test_a_domain_that_is_imported_twice():
    s = Sketch("N", 8, opset=12)
    model = s.model(s.Unsqueeze(s.dense(s.x, 8, 4), axes=[1]))
    model.opset_import.append(helper.make_opsetid("", 12))
    assert_integer(oxq.quantize(model, s.feeds(4)))


@pytest.mark.parametrize(("axis", "is_flattened"), [(2, False), (1, True)])
def test_an_old_softmax_is_flattened_only_where_it_spans_several_axes(axis, is_flattened):
    s = Sketch(1, 8, 4, 4, opset=11)
    # A computed shape hides the rank from the converter.
    shape = s.Concat(s.Gather(s.Shape(s.x), [0]), [-1, 2], axis=0)
    scores = s.Concat(*(s.Reshape(s.conv(s.x, 8, 4), shape) for _ in range(2)), axis=1)
    result = quantized(s, s.Softmax(scores, axis=axis), fast=True)
    assert ("Flatten" in kernels(result.model)) == is_flattened
