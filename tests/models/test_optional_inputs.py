"""An input that has an initializer can be fed, unless an old exporter has only listed its weights so."""

import numpy as np
import onnx
import pytest
from graphs import Sketch, assert_integer, sqnr

import oxq


def with_defaults(model, defaults):
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(x), name) for name, x in defaults.items())
    return model


@pytest.mark.parametrize("is_in_the_samples", [False, True])
def test_an_adapter_can_still_be_fed(is_in_the_samples, tmp_path):
    s = Sketch("N", 64)
    hidden = s.Relu(s.dense(s.x, 64, 64))
    adapted = s.MatMul(s.MatMul(hidden, s.input("down", 64, "R")), s.input("up", "R", 64))
    model = s.model(s.dense(s.Relu(s.dense(s.Add(s.dense(hidden, 64, 64), adapted), 64, 64)), 64, 8))
    model = with_defaults(model, {"down": np.zeros((64, 0)), "up": np.zeros((0, 64))})
    adapter = {"down": np.float32(s.normal(64, 4, spread=0.1)), "up": np.float32(s.normal(4, 64, spread=0.2))}
    plain = [{"x": np.float32(s.normal(1, 64))} for _ in range(48)]
    fed = [feed | adapter for feed in plain]
    result = oxq.quantize(model, fed if is_in_the_samples else plain)
    assert result.model.graph.input == model.graph.input and result.report.kernels.integer >= 3
    assert min(sqnr(model, result.model, feeds) for feeds in (plain, fed)) > 25
    result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(model, plan=tmp_path / "plan.json").model == result.model
    assert oxq.diff(model, result.model, plain).sqnr_db > 25 and oxq.inspect(model).blocks


def test_weights_that_are_all_listed_as_inputs_are_quantized():
    s = Sketch("N", 32)
    model = s.model(s.dense(s.Relu(s.dense(s.x, 32, 32)), 32, 8))
    model.graph.input.extend(onnx.helper.make_tensor_value_info(t.name, 1, t.dims) for t in model.graph.initializer)
    result = oxq.quantize(model, s.feeds(), fast=True)
    assert_integer(result)
    assert [value.name for value in result.model.graph.input] == ["x"]
    assert "4 inputs had stored values" in " ".join(result.report.notices)
