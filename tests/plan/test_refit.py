"""Plans that live side by side, and that outlive the weights they were made for."""

import json

import pytest
from graphs import Sketch, kernels, sqnr

import oxq


def network(seed, depth=3):
    s = Sketch("N", 8, 8, 8, seed=seed)
    x = s.x
    for _ in range(depth):
        x = s.swish(s.conv(x, 8, 8, 3))
    return s.model(s.dense(s.Flatten(x), 512, 10)), s.feeds(16)


def floats(result):
    return {(node.name, node.reason) for node in result.report.float_nodes}


def test_plans_of_like_names_keep_their_own_weights(tmp_path):
    model, feeds = network(0)
    names = ["plan.fast", "plan.full", "plan.json", "plan", "plan.fast.json"]
    results = [oxq.quantize(model, feeds[: 2 + index], fast=True) for index in range(len(names))]
    for name, result in zip(names, results, strict=True):
        result.save_plan(tmp_path / name)
    assert [oxq.quantize(model, plan=tmp_path / name).model for name in names] == [each.model for each in results]


def test_a_stored_plan_opens_and_is_protected_whatever_its_weights_are_called(tmp_path):
    model, feeds = network(0)
    (result := oxq.quantize(model, feeds, fast=True)).save_plan(tmp_path / "plan.json")
    (tmp_path / "plan.json").rename(tmp_path / "plan.fast")
    with pytest.raises(oxq.OxqError, match=r"belongs to the plan .*plan\.fast"):
        result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(model, plan=tmp_path / "plan.fast").model == result.model


def test_refit_keeps_what_a_budget_and_overrides_chose_and_searches_nothing(tmp_path):
    (model, feeds), (retrained, others) = network(0), network(1)
    options = {"target": "vnni", "keep_float": ["conv3"], "overrides": [oxq.Override("conv0", per_tensor_weights=True)]}
    least = oxq.quantize(model, feeds, **options).report.sqnr_db + 1.5
    first = oxq.quantize(model, feeds, min_sqnr=least, **options)
    first.save_plan(tmp_path / "plan.json")
    assert first.report.budget.floated
    with pytest.raises(oxq.OxqError, match="--refit"):
        oxq.quantize(retrained, others, plan=tmp_path / "plan.json")

    stages = set()
    settings = {"plan": tmp_path / "plan.json", "refit": True, "progress": lambda stage, *_: stages.add(stage)}
    again = oxq.quantize(retrained, others, min_sqnr=least - 4, **settings)
    assert floats(again) == floats(first) and again.report.kernels.integer == first.report.kernels.integer
    assert (again.report.target, again.report.steps) == ("vnni", first.report.steps)
    assert "per_tensor_weights" in {entry.key: entry.value for entry in again.model.metadata_props}["oxq.options"]
    assert sqnr(retrained, again.model, others) > least - 4
    assert not [stage for stage in stages if stage.startswith(("Ranking", "Trying", "Comparing candidates"))]
    with pytest.raises(oxq.BudgetError):
        oxq.quantize(retrained, others, min_sqnr=least + 30, **settings)


def test_refit_keeps_run_time_scales(tmp_path):
    (model, feeds), (retrained, others) = network(0), network(1)
    oxq.quantize(model, feeds, fast=True).save_plan(path := tmp_path / "plan.json")
    plan = json.loads(path.read_text())
    next(node for node in plan["nodes"].values() if node["op"] == "Gemm")["precision"] = "dynamic"
    path.write_text(json.dumps(plan))
    again = oxq.quantize(retrained, others, plan=path, refit=True)
    assert kernels(again.model)["MatMulIntegerToFloat"] == 1
    assert sqnr(retrained, again.model, others) > 25


def test_refit_refuses_what_it_cannot_do(tmp_path):
    model, feeds = network(0)
    oxq.quantize(model, feeds, fast=True).save_plan(path := tmp_path / "plan.json")
    with pytest.raises(oxq.OxqError, match="the plan lacks the layer"):
        oxq.quantize(*network(1, depth=4), plan=path, refit=True)
    with pytest.raises(oxq.OxqError, match="needs samples"):
        oxq.quantize(model, plan=path, refit=True)
    with pytest.raises(oxq.OxqError, match="Give one with --plan"):
        oxq.quantize(model, feeds, refit=True)


def test_a_default_that_a_plan_overrules_is_a_warning_if_it_was_asked_for(tmp_path):
    model, feeds = network(0)
    oxq.quantize(model, feeds, fast=True, target="vnni").save_plan(path := tmp_path / "plan.json")
    warning = "The plan settles target as 'vnni', so 'cpu' has no effect."
    assert warning in oxq.quantize(model, plan=path, target="cpu").report.warnings
    assert warning not in oxq.quantize(model, plan=path).report.warnings
