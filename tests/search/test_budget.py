"""A budget is met with the fewest blocks in float."""

import re

import numpy as np
import pytest
from graphs import Sketch, collect, decibels, kernels, sqnr

import oxq

IMAGE = ("N", 8, 8, 8)


def fragile():
    """Two outputs. The small one is the difference of nearly equal features, which 8 bits cannot give well."""
    s = Sketch(*IMAGE)
    x = s.Relu(s.conv(s.x, 8, 8, name="stem"))
    base = s.filters(4, 8, 1, 1)
    twins = s.Conv(x, np.concatenate([base, base + 0.03 * s.filters(4, 8, 1, 1)]), name="twins")
    small = s.Conv(twins, np.concatenate([np.eye(4), -np.eye(4)], axis=1)[:, :, None, None], name="difference")
    return s, s.model(s.conv(s.Relu(s.conv(x, 8, 8, 3)), 8, 8, gain=50.0), small)


# With all steps, the default itself would not leave the small output degraded.
@pytest.mark.parametrize("options", [{"fast": True}, {"skip": ["floats"]}])
def test_a_budget_floats_only_the_harmful_blocks_and_holds_for_every_output(options):
    s, model = fragile()
    feeds = s.feeds(48)
    assert oxq.quantize(model, feeds, **options).report.sqnr_db > 28, "pooled, the outputs would already pass"
    result = oxq.quantize(model, feeds, min_sqnr=28, **options)
    assert [node.name for node in result.report.float_nodes] == ["twins", "difference"]
    assert "twins" in [block.name for block in result.report.budget.floated]
    assert min(output.sqnr_db for output in result.report.outputs) >= 28
    assert sqnr(model, result.model, s.feeds(4)) > 27
    assert (result.report.kernels.integer, result.report.kernels.total) == (3, 5)


def test_onnxruntime_does_not_quantize_a_floated_layer_again():
    s = Sketch(*IMAGE)
    weights = s.filters(8, 8, 1, 1)
    weights[:, 0] = 300
    dead = s.Conv(s.x, s.filters(8, 8, 1, 1) * (np.arange(8) > 0)[:, None, None, None])
    model = s.model(s.conv(s.Relu(s.Conv(dead, weights, name="lopsided")), 8, 8))
    result = oxq.quantize(model, s.feeds(), fast=True, min_sqnr=28)
    assert [block.name for block in result.report.budget.floated] == ["lopsided"]
    assert kernels(result.model)["QLinearConv"] == 2


def test_a_budget_that_is_already_met_changes_nothing():
    s, model = fragile()
    feeds = s.feeds()
    assert oxq.quantize(model, feeds, min_sqnr=1).model.graph == oxq.quantize(model, feeds).model.graph


def test_an_impossible_budget_carries_the_best_result():
    s, model = fragile()
    with pytest.raises(oxq.BudgetError, match="Only an all-float model") as caught:
        oxq.quantize(model, s.feeds(), min_sqnr=120)
    assert isinstance(caught.value, oxq.OxqError)
    assert caught.value.result.report.kernels.integer == 1
    assert not caught.value.result.report.budget.met


def test_an_agreement_budget():
    s = Sketch("N", 16)
    shared = s.filters(1, 16)
    close = s.Gemm(s.Relu(s.dense(s.x, 16, 16)), shared + 0.005 * s.filters(6, 16), transB=1)
    model, rows = s.model(close), s.normal(400, 16).astype(np.float32)
    assert oxq.diff(model, oxq.quantize(model, rows, fast=True).model, rows).outputs[0].agreement < 90
    result = oxq.quantize(model, rows, fast=True, min_agreement=94)
    assert result.report.outputs[0].agreement >= 94
    assert oxq.diff(model, result.model, rows).outputs[0].agreement >= 94
    with pytest.raises(oxq.OxqError, match="class scores"):
        oxq.quantize(fragile()[1], fragile()[0].feeds(), min_agreement=90)


def test_a_metric_of_the_users_own():
    s, model = fragile()
    feeds = s.feeds(4)
    truth = collect(model, feeds, 1)

    def metric(candidate):
        return min(decibels(truth, collect(candidate, feeds, 1)), 30)

    result = oxq.quantize(model, s.feeds(), metric=metric, max_drop=4)
    assert metric(result.model) >= 26
    assert [node.name for node in result.report.float_nodes] == ["twins", "difference"]


def close_classes(count):
    s = Sketch("N", 16)
    hidden = s.Relu(s.dense(s.Relu(s.dense(s.x, 16, 32)), 32, 32))
    model = s.model(s.Gemm(hidden, s.filters(1, 32) + 0.05 * s.filters(6, 32), transB=1))
    return model, np.float32(s.normal(count, 16)), np.float32(s.normal(4000, 16))


def test_a_budget_holds_on_new_samples():
    model, rows, fresh = close_classes(2000)
    result = oxq.quantize(model, rows, fast=True, min_agreement=96)
    want, got = (collect(each, [{"x": fresh}])[0].argmax(axis=1) for each in (model, result.model))
    assert result.report.budget.floated and np.mean(want == got) >= 0.96


def test_a_limit_that_the_samples_cannot_show_is_a_warning_with_the_number_that_would():
    model, rows, _ = close_classes(64)
    warnings = oxq.quantize(model, rows, fast=True, min_agreement=97).report.warnings
    (warning,) = [each for each in warnings if "cannot show" in each]
    assert int(re.search(r"About (\d+) new ones", warning)[1]) > 64
