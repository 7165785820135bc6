"""Each check that a result must pass refuses a model that fails it."""

import numpy as np
import onnx
import pytest
from cases import tiny
from graphs import Sketch, sqnr

import oxq
from oxq.data.reader import DataReader
from oxq.measure.checks.model import check_format, check_fusion, check_saturation
from oxq.models.runnable import Runnable
from oxq.models.source import load_model
from oxq.targets import TARGETS


def with_a_wrong_shape(model):
    wrong = onnx.ModelProto.FromString(model.SerializeToString())
    wrong.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 9
    return wrong


def test_a_result_that_fails_the_checker_is_refused():
    assert not check_format(tiny(), tiny())
    with pytest.raises(oxq.OxqError, match=r"fails the ONNX checker.*Nothing was written"):
        check_format(with_a_wrong_shape(tiny()), tiny())


def test_a_fault_that_the_original_has_too_is_only_a_warning():
    wrong = with_a_wrong_shape(tiny())
    assert "as the float model does" in check_format(wrong, wrong)


def test_a_fused_run_that_is_further_off_than_the_literal_one_is_refused():
    def off_by(error):
        s = Sketch("N", 8)
        return s.model(s.Add(s.x, error, name="y"))

    def check(error):
        def load(model, what):
            return Runnable(off_by(error), what)

        check_fusion(exact, off_by(0.01), load, load(None, "a model"), samples)

    s, config, exact = Sketch("N", 8), oxq.Config(), Runnable(off_by(0.0), "a model")
    source = load_model(s.model(s.Relu(s.x)), config)
    samples = DataReader(source, exact.run, config).read(s.normal(3, 8), capped=True)
    check(0.011)
    with pytest.raises(oxq.OxqError, match=r"node by node.*Nothing was written"):
        check(0.02)


def test_weights_that_can_saturate_are_refused_for_a_target_that_forbids_them():
    s = Sketch("N", 8)
    kernels = oxq.quantize(s.model(s.MatMul(s.x, np.ones((8, 4)))), s.feeds(4), target="vnni").report.kernels
    check_saturation(kernels, TARGETS["vnni"])
    with pytest.raises(oxq.OxqError, match="1 kernels of the result could saturate"):
        check_saturation(kernels, TARGETS["cpu"])


def test_an_input_that_holds_a_setting_is_not_varied():
    s = Sketch(1, 8, 4, 4)
    feed = s.feeds(1)[0] | {"scales": np.float32([1, 1, 2, 2])}
    model = s.model(s.Resize(s.conv(s.x, 8, 8), "", s.input("scales", 4), mode="linear"))
    assert sqnr(model, oxq.quantize(model, [feed]).model, [feed]) > 28
