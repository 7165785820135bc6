"""Weights that are stored in 8 bits for float ops, and those that layers share."""

import numpy as np
import onnx
import pytest
from graphs import Sketch, kernels, quantized, sqnr
from onnx import TensorProto, helper

import oxq


def recurrent(s, op="LSTM", gates=4):
    weights = (s.normal(1, 32 * gates, 32, spread=0.2) for _ in range(2))
    y = getattr(s, op)(s.x, *weights, hidden_size=32, outputs=2, name="cell")[1]
    s.nodes[-1].output[0] = ""
    return y


def branches(s):
    """One reads an outer weight, and the other holds its own."""
    outer, bodies = s.constant(s.filters(32, 64)), {}
    for key in ("then_branch", "else_branch"):
        own = s.Constant(value=onnx.numpy_helper.from_array(s.filters(32, 64).astype(np.float32)))
        y = s.MatMul(s.x, outer if key == "then_branch" else own, name=key)
        ends = [helper.make_tensor_value_info(y, TensorProto.FLOAT, None)]
        bodies[key], s.nodes = helper.make_graph(s.nodes, key, [], ends), []
    return s.If(s.Greater(s.ReduceSum(s.x), 0.0), name="cell", **bodies)


@pytest.mark.parametrize("build", [recurrent, lambda s: recurrent(s, "GRU", 3), branches], ids=["LSTM", "GRU", "If"])
def test_nested_layers_shrink_unless_they_are_to_stay_float(tmp_path, build):
    s = Sketch(5, 1, 32)
    model, feeds = s.model(build(s)), s.feeds(12)
    result = oxq.quantize(model, feeds)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.model.ByteSize() < 0.45 * model.ByteSize()
    assert 35 < sqnr(model, result.model, feeds) < 60
    assert not {"Cast", "Mul"} & kernels(result.model).keys()
    result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(model, plan=tmp_path / "plan.json").model == result.model
    assert sqnr(model, oxq.quantize(model, feeds, keep_float=["cell"]).model, feeds) > 100


@pytest.mark.parametrize(("bounded", "kernel"), [(True, "QGemm"), (False, "MatMulIntegerToFloat")])
def test_a_weight_that_layers_share_is_stored_once(bounded, kernel):
    s = Sketch("N", 64, bounded=bounded)
    weights, x = s.constant(s.filters(64, 64)), s.x
    for _ in range(4):
        x = s.Relu(s.MatMul(x, weights))
    result = quantized(s, x, least_db=24)
    assert kernels(result.model)[kernel] == 4
    assert sum(len(tensor.raw_data) == 64 * 64 for tensor in result.model.graph.initializer) == 1
    assert "the size of its source" not in " ".join(result.report.warnings)
    assert oxq.quantize(s.model(x), s.feeds(4), target="vnni").report.sqnr_db > 24


def test_a_result_that_grows_says_why():
    s = Sketch("N", 2)
    assert "the size of its source. Nodes" in " ".join(quantized(s, s.dense(s.x, 2, 2)).report.warnings)
