"""Products in integers, on scales that are found at run time."""

import json

import numpy as np
import onnx
import pytest
from graphs import Sketch, kernels, optimized, quantized, run, sqnr

import oxq
from oxq.graph.protos import all_nodes


def inner_kernels(result):
    return [node.op_type for node in all_nodes(optimized(result.model))]


def branching(s, x):
    weights = s.constant(s.filters(64, 64))
    yes = s.body(lambda: [s.Relu(s.Gemm(x, weights, s.normal(64), transB=1))])
    no = s.body(lambda: [s.Gemm(s.Tanh(x), weights, transB=1)])
    return s.If(s.input("flag", 1, dtype=bool), then_branch=yes, else_branch=no)


def test_products_inside_an_if_are_integer_and_share_their_weights(tmp_path):
    s = Sketch("N", 64)
    y = branching(s, s.x)
    result = quantized(s, y)
    assert inner_kernels(result).count("MatMulIntegerToFloat") == 2
    assert result.model.ByteSize() < 0.45 * s.model(y).ByteSize()
    result.save_plan(tmp_path / "plan.json")
    assert json.loads((tmp_path / "plan.json").read_text())["nodes"][y.removesuffix(":0")]["precision"] == "dynamic"
    assert oxq.quantize(s.model(y), plan=tmp_path / "plan.json").model == result.model


def tokens(s):
    return s.dense(s.Softplus(s.dense(s.Softplus(s.x), 64, 64)), 64, 64)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize(("build", "shape"), [(tokens, ("N", 16, 64)), (lambda s: branching(s, s.x), ("N", 64))])
def test_no_row_depends_on_another(build, shape, opset):
    s = Sketch(*shape, opset=opset)
    result = quantized(s, build(s))
    assert inner_kernels(result).count("MatMulIntegerToFloat") == 2
    feed = s.feeds(1)[0]
    beside_others = feed | {"x": feed["x"].copy()}
    beside_others["x"].reshape(-1, 64)[1:] *= 50
    beside_others["x"].reshape(-1, 64)[-1] = 0
    first, second = (run(result.model, each)[0].reshape(-1, 64) for each in (feed, beside_others))
    assert (first[0] == second[0]).all() and np.isfinite(second).all()


def test_they_stay_float_where_one_scale_would_ruin_them():
    s = Sketch("N", 64)
    sizes = np.geomspace(1, 1e4, 64)
    branch = s.body(lambda: [s.MatMul(s.Mul(s.x, sizes), s.filters(64, 64) / sizes[:, None])])
    other = s.body(lambda: [s.Identity(s.x)])
    result = quantized(s, s.If(s.input("flag", 1, dtype=bool), then_branch=branch, else_branch=other))
    assert result.report.kernels.integer == 0


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_product_that_ends_both_branches_is_a_layer_after_the_if(is_shared):
    """Only there can it have the gains that one loud channel needs. Inside, it must stay float."""
    s = Sketch("N", 64)
    loud = np.where(np.arange(64) == 5, 300.0, 1.0)
    head = s.filters(32, 64).T / loud[:, None]
    heads = [s.constant(head)] * 2 if is_shared else [head, -head]
    yes = s.body(lambda: [s.MatMul(s.Mul(s.Tanh(s.x), loud), heads[0])])
    no = s.body(lambda: [s.MatMul(s.Mul(s.Sin(s.x), loud), heads[1])])
    result = quantized(s, s.If(s.input("flag", 1, dtype=bool), then_branch=yes, else_branch=no), weight_bits=8)
    assert result.report.kernels.integer == is_shared


@pytest.mark.parametrize(("width", "is_integer"), [(320, True), (200, False)])
def test_weights_that_a_loop_carries_are_integer_where_a_step_is_large_enough_to_gain(width, is_integer):
    s = Sketch("N", width)
    body = s.body(
        lambda: [s.Identity("more"), s.Tanh(s.MatMul(s.Tanh(s.MatMul("h", "w")), "w")), s.Identity("w")],
        {"count": np.int64, "more": bool, "h": np.float32, "w": np.float32},
    )
    y = s.Loop(3, True, s.x, s.filters(width, width), body=body, outputs=2)[0]
    result = quantized(s, y)
    assert ("MatMulIntegerToFloat" in inner_kernels(result)) == is_integer
    assert result.model.ByteSize() < 0.45 * s.model(y).ByteSize()


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_an_integer_lstm_is_an_option(direction, count):
    s = Sketch("T", "N", 32)
    weights = [s.normal(count, 128, 32, spread=0.15) for _ in range(2)]
    y = s.LSTM(s.x, *weights, s.normal(count, 256, spread=0.1), hidden_size=32, direction=direction)
    assert {node.domain for node in quantized(s, y).model.graph.node} == {""}
    result = quantized(s, y, integer_lstm=True)
    assert "DynamicQuantizeLSTM" in inner_kernels(result)
    assert (result.report.kernels.integer, result.report.float_nodes) == (1, [])
    assert any("depends a little on its batch" in notice for notice in result.report.notices)
    onnx.checker.check_model(result.model)


def test_that_option_needs_an_lstm():
    s = Sketch("N", 64)
    with pytest.raises(oxq.OxqError, match="finds no LSTM"):
        quantized(s, s.dense(s.x, 64, 8), integer_lstm=True)


def test_a_layer_of_tokens_that_needs_more_than_8_bits_keeps_16(tmp_path):
    s = Sketch("N", 16, 64)
    x = s.Elu(s.dense(s.LayerNormalization(s.x, np.ones(64)), 64, 64))
    # Two huge weights cancel on two equal channels, and leave the others of their rows no codes.
    twice, weights = s.Gather(x, [0, *range(63)], axis=2), s.filters(64, 64)
    weights[:2] += np.array([[30], [-30]])
    model = s.model(s.Elu(s.MatMul(twice, weights)))
    result = oxq.quantize(model, s.feeds())
    halves = [list(t.dims) for t in result.model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT16]
    assert halves == [[64, 64]] and sqnr(model, result.model, s.feeds(4)) > 28
    result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(model, plan=tmp_path / "plan.json").model == result.model


def test_dynamic_layers_read_their_tokens_with_no_reshapes_around_them():
    """The second reads heads that a Reshape has joined, as the end of an attention does."""
    s = Sketch("N", "T", 32)
    heads = s.Softplus(s.Reshape(s.dense(s.Softplus(s.Softplus(s.x)), 32, 32), [0, 0, 4, 8]))
    model = s.model(s.dense(s.Reshape(s.Softplus(heads), [0, 0, 32]), 32, 32))
    feeds = [{"x": np.float32(s.normal(1, 16, 32, spread=size))} for size in np.geomspace(1, 4, 40)]
    result = oxq.quantize(model, feeds, layers=True)
    found = kernels(result.model)
    assert (found["MatMulIntegerToFloat"], found["Reshape"], found["Shape"]) == (2, 2, 0)
    assert sqnr(model, result.model, [{"x": np.float32(s.normal(3, 5, 32))}]) > 30
    assert min(row.sqnr_db for row in result.report.layers.rows) > 25
