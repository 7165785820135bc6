"""Saved plans."""

import json
import shutil

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, FIXTURES, SAMPLES, Sketch, collect, decibels, kernels, sqnr

import oxq

FEW = np.load(SAMPLES)[:12]
KEPT = FIXTURES / "plan-1"


def test_a_replay_needs_no_samples_and_gives_the_same_bytes(command, tmp_path, fixture_result):
    fixture_result.save_plan(tmp_path / "plan.json")
    assert (
        command("quantize", FIXTURE, "--plan", "plan.json", "-o", "out.onnx", "--save-plan", "again.json").returncode
        == 0
    )
    assert (tmp_path / "out.onnx").read_bytes() == fixture_result.model.SerializeToString(deterministic=True)
    first, second = (json.loads((tmp_path / name).read_text()) for name in ("plan.json", "again.json"))
    assert (first["nodes"], first["tensors"]) == (second["nodes"], second["tensors"])


@pytest.mark.parametrize(
    "options",
    [
        {"io": "int8", "mean": 0, "std": 255},
        {"io": "uint8"},
        {
            "keep_float": ["squeeze-excite_1"],
            "overrides": [oxq.Override("conv-bn_3", "16-bit"), oxq.Override("Add", range=(-9, 9))],
        },
        {"target": "tensorrt"},
        {"target": "qnn", "activation_bits": 16},
    ],
    ids=str,
)
def test_a_plan_holds_every_decision(tmp_path, options):
    result = oxq.quantize(FIXTURE, FEW, **options)
    result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(FIXTURE, plan=tmp_path / "plan.json").model == result.model


def test_a_replay_is_held_to_its_limits_on_samples_that_have_drifted(tmp_path, fixture_result):
    fixture_result.save_plan(tmp_path / "plan.json")
    limit = {"plan": tmp_path / "plan.json", "min_sqnr": 15}
    assert oxq.quantize(FIXTURE, FEW, **limit).model == fixture_result.model
    with pytest.raises(oxq.BudgetError):
        oxq.quantize(FIXTURE, 20 * FEW, **limit)


def test_a_plan_for_token_ids_and_free_sizes(tmp_path):
    s = Sketch()
    model = s.model(s.dense(s.Gather(s.normal(200, 16), s.input("ids", "N", "T", dtype=np.int64)), 16, 4))
    result = oxq.quantize(model, s.rng.integers(0, 200, (20, 7)))
    result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(model, plan=tmp_path / "plan.json").model == result.model


@pytest.mark.parametrize("order", [1, -1])
def test_a_plan_for_an_input_with_several_readers(tmp_path, order):
    s = Sketch("N", 4, 6, 6)
    branches = [s.conv(s.x, 4, 4), s.Mul(s.conv(s.x, 4, 4), 2.0), s.conv(s.x, 4, 4)]
    result = oxq.quantize(model := s.model(s.Concat(*branches[::order], axis=1)), s.feeds(2))
    result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(model, plan=tmp_path / "plan.json").model == result.model


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
def test_a_plan_of_each_format_still_opens(version):
    """These fixtures must never be made again: they stand for the plans that users keep."""
    kept = FIXTURES / f"plan-{version}"
    assert json.loads((kept / "plan.json").read_text())["format"] == version
    result, saved = oxq.quantize(kept / "model.onnx", plan=kept / "plan.json"), onnx.load(kept / "result.onnx")
    feeds = [{"x": np.random.default_rng(0).uniform(-2, 2, (8, 4, 6, 6)).astype(np.float32)}]
    closeness = decibels(collect(saved, feeds), collect(result.model, feeds))
    if by_call := kernels(saved)["DynamicQuantizeMatMul"]:
        # Such a layer had one scale for each call, and gets one for each row. It rounds otherwise, on the same weights.
        assert closeness > 40 and kernels(result.model)["MatMulIntegerToFloat"] == by_call
    else:
        assert closeness > 100 and kernels(result.model) == kernels(saved)
    assert sqnr(onnx.load(kept / "model.onnx"), result.model, feeds) > 25


@pytest.fixture
def edited(tmp_path):
    def replay(edit, model=KEPT / "model.onnx", **options):
        shutil.copytree(KEPT, tmp_path, dirs_exist_ok=True)
        plan = json.loads((tmp_path / "plan.json").read_text())
        edit(plan)
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        return oxq.quantize(model, plan=tmp_path / "plan.json", **options)

    return replay


def test_edits_take_effect(edited):
    before = edited(lambda plan: None)
    floated = edited(lambda plan: plan["nodes"]["head/Gemm_2"].update(precision="float"))
    assert floated.report.kernels.integer == before.report.kernels.integer - 1
    coarse = edited(lambda plan: plan["tensors"]["x"].update(scale=1.0))
    assert coarse.report.sqnr_db < before.report.sqnr_db - 6
    assert coarse.report.kernels == before.report.kernels


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda plan: plan.update(format=99, novelty=1), "format 99.*Upgrade"),
        (lambda plan: plan["weights"].update(sha256="0"), "not the file that was saved"),
        (lambda plan: plan["weights"].update(name="gone.onnx"), "Cannot read .*gone.onnx"),
        (lambda plan: plan["tensors"]["x"].update(scale=-1), "not a valid plan.*scale"),
        (lambda plan: plan["tensors"]["x"].update(zero_point=300), "zero point over 255"),
        (lambda plan: plan["tensors"]["x"].update(sclae=1), "unknown field `sclae`"),
        (lambda plan: plan["tensors"]["x"].update(bits=16), "cannot become 16-bit"),
        (lambda plan: plan["tensors"].pop("x"), "no scale for 'x'"),
        (lambda plan: plan["nodes"].update(stme=plan["nodes"].pop("stem")), "Did you mean 'stem'"),
        (lambda plan: plan["nodes"]["delicate"].update(precision="integer"), "cannot become integer"),
        (lambda plan: plan["made"]["options"].update(target="abacus"), "abacus"),
    ],
)
def test_a_damaged_plan_is_refused(edited, edit, message):
    with pytest.raises(oxq.OxqError, match=message):
        edited(edit)


def test_a_plan_for_another_model_or_with_other_options_is_refused(edited):
    with pytest.raises(oxq.OxqError, match="for another model"):
        edited(lambda plan: None, FIXTURE)
    with pytest.raises(oxq.OxqError, match="settles target"):
        edited(lambda plan: None, target="vnni")
