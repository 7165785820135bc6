"""Models with fused ops give the default model's results, with their library and without it."""

from importlib import import_module

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch, collect, decibels, kernels, reasons

import oxq

LOUD = np.geomspace(0.03, 3, 16)


def squeeze_excite(s, x):
    return s.Mul(x, s.Sigmoid(s.conv(s.Relu(s.conv(s.GlobalAveragePool(x), 16, 16)), 16, 16)))


def gelu(s, x):
    return s.Mul(s.Mul(x, 0.5), s.Add(s.Erf(s.Div(x, 2**0.5)), 1.0))


MIDDLES = {
    "swish": (Sketch.swish, {"Table": 1}),
    "hard-swish": (lambda s, x: s.HardSwish(x), {"Table": 1}),
    "tanh": (lambda s, x: s.Tanh(x), {"Table": 1}),
    "leaky": (lambda s, x: s.LeakyRelu(x), {"Table": 1}),
    "written-out gelu": (gelu, {"Table": 1}),
    "elu": (lambda s, x: s.Elu(x), {"Table": 1}),
    "prelu": (lambda s, x: s.PRelu(x, s.rng.random((16, 1, 1))), {"Table": 1}),
    "squeeze-excite": (lambda s, x: squeeze_excite(s, s.swish(x)), {"Table": 2, "Gate": 1}),
}


def check(model, feeds, tmp_path, **options):
    """The library's kernels that run."""
    plain = oxq.quantize(model, feeds, **options)
    plain.save_plan(tmp_path / "plan.json")
    fused = oxq.quantize(model, feeds, plan=tmp_path / "plan.json", fused_ops=True)
    onnx.checker.check_model(fused.model, full_check=True)
    stock, own = kernels(fused.model), kernels(fused.model, fused=True)
    assert stock == kernels(plain.model)
    assert own["Transpose"] <= stock["Transpose"] and own["QLinearConv"] == stock["QLinearConv"]
    for index in range(len(model.graph.output)):
        expected = collect(plain.model, feeds[:3], index)
        assert decibels(expected, collect(fused.model, feeds[:3], index)) > 100
        assert decibels(expected, collect(fused.model, feeds[:3], index, fused=True)) > 55
    found = {op: own[op] for op in ("Table", "Gate", "SelfGate", "Blend") if own[op]}
    assert not found or fused.report.fused.kernels == sum(found.values())
    return found


@pytest.mark.parametrize("options", [{}, {"io": "uint8"}], ids=["floats", "codes"])
def test_a_model_that_int8_would_slow_down_stays_in_float_and_gets_blocks(options):
    s = Sketch(1, 24, 96, 96)
    x = s.x
    for _ in range(4):
        x = s.swish(s.Conv(x, s.filters(24, 1, 5, 5), group=24, pads=[2] * 4))
    model, feeds = s.model(x), s.feeds(8)
    plain, fused = (oxq.quantize(model, feeds, fused_ops=wanted, **options) for wanted in (False, True))
    assert "float is as fast or faster" in reasons(plain.report)
    assert kernels(fused.model, fused=True)["Block"] == fused.report.fused.blocks == 4
    assert fused.report.fused.sqnr_db == pytest.approx(plain.report.sqnr_db, abs=0.1)


@pytest.mark.parametrize("size", [(17, 19), ("H", "W")], ids=["fixed", "free"])
@pytest.mark.parametrize("kind", MIDDLES)
def test_activations_and_gates(kind, size, tmp_path):
    s, (middle, expected) = Sketch("N", 8, *size), MIDDLES[kind]
    model = s.model(s.conv(middle(s, s.conv(s.x, 8, 16)), 16, 16))
    assert check(model, s.feeds(8), tmp_path, fast=True) == expected


@pytest.mark.parametrize("size", [(17, 19), ("H", "W"), (40,)], ids=["fixed", "free", "1-d"])
@pytest.mark.parametrize("kind", ["swish", "hard-swish"])
def test_a_swish_with_gains(kind, size, tmp_path):
    s, rank = Sketch("N", 8, *size), len(size)
    x = MIDDLES[kind][0](s, s.conv(s.x, 8, 16, rank=rank, gain=LOUD))
    model = s.model(s.Conv(x, s.filters(16, 16, *[1] * rank) / LOUD.reshape(-1, *[1] * rank)))
    assert check(model, s.feeds(), tmp_path, skip=["floats"]) == {"SelfGate": 1}


@pytest.mark.parametrize(("scales", "blends"), [([2, 2], 2), ([1, 2], 1)])
def test_a_linear_resize(scales, blends, tmp_path):
    s = Sketch("N", 8, 17, 19)
    larger = s.Resize(s.Relu(s.conv(s.x, 8, 16)), "", [1.0, 1, *scales], mode="linear")
    assert check(s.model(s.conv(larger, 16, 16, 3)), s.feeds(8), tmp_path, fast=True) == {"Blend": blends}


def test_rows_of_features_and_a_tensor_that_is_an_output_too(tmp_path):
    s = Sketch("N", 8, bounded=True)
    hidden = s.swish(s.dense(s.x, 8, 32))
    assert (
        check(s.model(hidden, s.dense(s.Tanh(s.dense(hidden, 32, 32)), 32, 4)), s.feeds(), tmp_path, fast=True)["Table"]
        == 2
    )


def test_floats_that_are_read_elsewhere_are_not_computed_twice(tmp_path):
    s = Sketch("N", 8, 6, 6)
    x = s.Elu(s.conv(s.x, 8, 16))
    assert check(s.model(x, s.conv(x, 16, 8)), s.feeds(8), tmp_path, fast=True) == {}


@pytest.fixture(scope="module")
def fused():
    return oxq.quantize(FIXTURE, np.load(SAMPLES)[:40], fused_ops=True, fast=True, io="uint8")


def test_every_command_runs_it_both_ways(fused):
    samples = np.load(SAMPLES)[40:60]
    diff, inspection = oxq.diff(FIXTURE, fused.model, samples, layers=True), oxq.inspect(fused.model)
    assert (
        fused.report.fused.kernels == diff.fused.kernels == inspection.fused.kernels >= len(fused.model.functions) > 3
    )
    assert diff.fused.sqnr_db == pytest.approx(diff.sqnr_db, abs=0.1)
    for facts in (fused.report, diff, inspection):
        assert "the same file without it" in " ".join(str(facts).split())
    plain = oxq.quantize(FIXTURE, np.load(SAMPLES)[:40], fast=True, io="uint8")
    rows = oxq.diff(FIXTURE, plain.model, samples, layers=True).layers.rows
    assert [row.name for row in diff.layers.rows] == [row.name for row in rows]
    assert "--fused-" not in " ".join(fused.report.notices)


def test_the_default_says_where_the_library_would_help():
    s = Sketch("N", 8, 48, 48)  # Large enough that the call's own overhead hides no gain.
    model = s.model(s.conv(s.swish(s.conv(s.x, 8, 32)), 32, 16))
    assert "--fused-blocks" in " ".join(oxq.quantize(model, s.feeds(8), fast=True).report.notices)


def test_a_library_that_gave_other_results_would_decide_the_verdict():
    result = oxq.quantize(FIXTURE, SAMPLES, fused_ops=True, fast=True)
    tables = {node.input[1] for node in result.model.graph.node if node.op_type.startswith("Table")}
    for tensor in result.model.graph.initializer:
        if tensor.name in tables:
            tensor.raw_data = tensor.raw_data[::-1]
    diff = oxq.diff(FIXTURE, result.model, SAMPLES)
    assert diff.verdict == "degraded" and "With its library" in " ".join(diff.warnings)


def test_a_budget_holds_with_the_library_too():
    samples = np.load(SAMPLES)[:40]
    least = oxq.quantize(FIXTURE, samples, fast=True).report.sqnr_db + 1
    report = oxq.quantize(FIXTURE, samples, fast=True, fused_ops=True, min_sqnr=least).report
    assert report.budget.floated and report.fused.sqnr_db >= least - 0.1


def test_with_no_library_the_model_is_still_written(without_library):
    result = oxq.quantize(FIXTURE, np.load(SAMPLES)[:8], fused_ops=True, fast=True)
    assert result.model.functions and result.report.fused is None
    assert "only without its library" in " ".join(result.report.warnings)
    with pytest.raises(oxq.OxqError, match="Install oxq again"):
        oxq.quantize(FIXTURE, SAMPLES, fused_ops=True, tune=True)


def test_other_runtimes_have_none():
    with pytest.raises(oxq.OxqError, match="fused_ops"):
        oxq.quantize(FIXTURE, SAMPLES, fused_ops=True, target="openvino")


def test_tuning_times_its_alternatives_with_the_library(monkeypatch):
    for seconds in ("_HEAT_SECONDS", "_FINAL_SECONDS"):
        monkeypatch.setattr(import_module("oxq.search.tune"), seconds, 0)
    s = Sketch("N", 8, 12, 12)
    model, feeds = s.model(s.conv(s.swish(s.conv(s.x, 8, 32)), 32, 16)), s.feeds(8)
    result = oxq.quantize(model, feeds, fast=True, fused_ops=True, tune=True)
    assert result.report.tuning.alternatives >= 2
    assert decibels(collect(model, feeds), collect(result.model, feeds, fused=True)) > 28


def test_one_picture_is_repeated_for_a_batch_of_gates():
    s = Sketch("N", 16, 8, 8)
    gate = s.Sigmoid(s.conv(s.input("z", "M", 16, 1, 1), 16, 16))
    model = s.model(s.conv(s.Mul(s.conv(s.x, 16, 16), gate), 16, 16))
    fused, feeds = oxq.quantize(model, s.feeds(6, N=1, M=1), fast=True, fused_ops=True).model, s.feeds(1, N=1, M=3)
    assert kernels(fused, fused=True)["Gate"] == 1
    assert decibels(collect(fused, feeds), collect(fused, feeds, fused=True)) > 55
