"""Every op that oxq can write, on Qualcomm's simulator and on OpenVINO."""

import json
import sys

import numpy as np
import onnx
import pytest
from graphs import Sketch, collect, decibels
from middles import MIDDLES, around
from onnxruntime import GraphOptimizationLevel

import oxq
from oxq.targets import TARGETS

FORMS = [("qnn", 8), ("qnn", 16), ("openvino", 8)]
# What oxq cannot spell otherwise, and the op that it must then name.
ON_THE_CPU = {"Erf": "Erf", "dilated max": "MaxPool", "padded dilated max": "MaxPool"}
REFUSED = [("LSTM", 8), ("LSTM", 16), ("GRU", 8), ("GRU", 16), ("LRN", 16)]
WRONG = [("Log", 16)]


def quantized(kind, target, bits=8):
    model, fit, fresh = around(kind)
    return oxq.quantize(model, fit[:8], eval_data=fresh, target=target, activation_bits=bits, fast=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "target", "bits"),
    [(kind, *form) for kind in MIDDLES for form in FORMS if form[0] != "qnn" or (kind, form[1]) not in REFUSED + WRONG],
)
def test_the_runtime_gives_what_the_graph_means(kind, target, bits):
    (model, _, fresh), result = around(kind), quantized(kind, target, bits)
    loaded, want = TARGETS[target].runtime.load(result.model, "the result"), collect(model, fresh)
    reached = decibels(want, [next(iter(loaded.run(feed).values())) for feed in fresh])
    meant = decibels(
        want, collect(result.model, fresh, graph_optimization_level=GraphOptimizationLevel.ORT_DISABLE_ALL)
    )
    assert reached == pytest.approx(result.report.sqnr_db, abs=0.01)
    assert reached > min(meant - 2.5, 38) and meant > 23
    assert "Please report" not in " ".join(
        line for line in result.report.warnings if "tracing" in line or "rewrite" in line
    )
    if target == "qnn":
        left = [node.op_type for node in result.model.graph.node if node.name in result.report.kernels.off_npu]
        assert left == ([ON_THE_CPU[kind]] if kind in ON_THE_CPU else [])
        assert result.report.kernels.on_npu >= 2 and result.report.speed is None


@pytest.mark.parametrize(
    "kind", ["Relu", "Relu6", "two-sided Clip", "depthwise", "MaxPool", "Concat", "LayerNormalization"]
)
def test_the_npu_is_right_between_layers_that_stay_float(kind):
    """A budget leaves such layers. Spelled plainly, each of these came out at under 7 dB."""
    model, fit, fresh = around(kind)
    first, *_, last = (node.name for node in model.graph.node if node.op_type == "Conv")
    result = oxq.quantize(model, fit[:4], eval_data=fresh[:2], target="qnn", fast=True, keep_float=[first, last])
    assert result.report.sqnr_db > 26


@pytest.mark.parametrize(("op", "bits"), REFUSED)
def test_a_node_that_the_npu_refuses_is_named(op, bits):
    with pytest.raises(oxq.OxqError, match=f"QNN refuses {op} '{op.lower()}"):
        quantized(op, "qnn", bits)


@pytest.mark.parametrize(("op", "bits"), WRONG)
def test_a_node_that_the_npu_gets_wrong_is_found_and_spoils_the_verdict(op, bits):
    report = quantized(op, "qnn", bits).report
    assert f"They first part at {op} " in " ".join(report.warnings)
    assert report.verdict != "faithful" and report.sqnr_db < 10


@pytest.mark.parametrize(("kind", "bits"), [*REFUSED, *WRONG, *((kind, 8) for kind in ON_THE_CPU)])
def test_without_the_extra_the_known_faults_are_named(kind, bits, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)
    report = quantized(kind, "qnn", bits).report
    assert f"For QNN: {ON_THE_CPU.get(kind, kind)} " in " ".join(report.warnings)
    assert "not run on QNN" in report.proof and '".[qnn]"' in report.proof


def test_the_model_is_the_same_without_the_extra(monkeypatch):
    with_it = quantized("written-out Gelus", "qnn")
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)
    assert quantized("written-out Gelus", "qnn").model == with_it.model
    assert [node.op_type for node in with_it.model.graph.node].count("Gelu") == 2


@pytest.mark.parametrize(("target", "kind"), [("openvino", "average with its padding"), ("qnn", "ceil average")])
def test_diff_finds_where_a_runtime_gets_another_model_wrong(target, kind):
    model, fit, fresh = around(kind)
    plain = oxq.quantize(model, fit, fast=True).model
    assert oxq.diff(model, plain, fresh).sqnr_db > 30
    found = oxq.diff(model, plain, fresh, target=target)
    assert found.sqnr_db < 20 and found.verdict != "faithful" and found.target == target
    assert "They first part at AveragePool" in " ".join(found.warnings)


@pytest.mark.parametrize("target", ["openvino", "qnn"])
def test_layers_are_measured_on_the_runtime(target):
    model, fit, _ = around("squeeze-excite")
    found = oxq.diff(model, quantized("squeeze-excite", target).model, fit[:4], target=target, layers=True)
    assert any(notice.startswith("The layers' errors come from") for notice in found.notices)
    assert found.layers.rows[-1].sqnr_db == pytest.approx(found.sqnr_db, abs=1)


def test_the_simulator_prints_nothing_into_a_report(command, tmp_path):
    model, fit, _ = around("Relu")
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.concatenate([feed["x"] for feed in fit]))
    done = command("quantize", "model.onnx", "--data", "x.npy", "--target", "qnn", "--fast", "--json", "-")
    assert (json.loads(done.stdout)["kernels"]["off_npu"], done.stderr) == ([], "")


@pytest.mark.parametrize("io", ["float", "int8"])
def test_the_default_model_leans_on_no_habit_of_onnxruntime(io):
    s = Sketch(1, 8, 8, 8)
    wide = s.Resize(s.Relu(s.conv(s.x, 8, 32)), "", "", [1, 32, 21, 21], mode="linear")
    model = s.model(s.Conv(wide, np.abs(s.normal(8, 32, 3, 3, spread=0.1)), pads=[1] * 4))
    result, fresh = oxq.quantize(model, s.feeds(32), io=io), s.feeds(4)
    here, there = (oxq.diff(model, result.model, fresh, target=target).sqnr_db for target in ("cpu", "openvino"))
    assert there > here - 3 > 25
