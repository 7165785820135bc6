"""The verdict rests only on real evidence, and its interval covers the truth."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from graphs import Sketch, run

import oxq


def network(seed, ending="Softmax", classes=5, closeness=1.0, bounded=False):
    """The lower the `closeness`, the more alike the classes' weights, and the more decisions 8 bits lose."""
    s = Sketch("N", 12, seed=seed, bounded=bounded)
    hidden = s.Relu(s.dense(s.x, 12, 24))
    weights = s.filters(classes, 24) + s.filters(1, 24) / closeness * (ending == "Softmax")
    logits = s.Gemm(hidden, 3 * weights, transB=1)
    if ending == "Sigmoid":
        logits = s.Conv(s.Reshape(s.Add(logits, 0.0), [-1, classes, 1]), np.eye(classes)[:, :, None])
    return s.model(getattr(s, ending)(s.Flatten(logits)))


def rows(seed, count, tails=30):
    return np.random.default_rng(seed).standard_t(tails, (count, 12)).astype(np.float32)


def trial(seed):
    """What `quantize` says from a few samples, and the agreement on twenty thousand others."""
    rng = np.random.default_rng(seed)
    ending, tails = rng.choice(["Softmax", "Softmax", "Sigmoid"]), rng.choice([2, 4, 30])
    model = network(seed, ending, rng.choice([2, 5, 40]), rng.choice([1, 0.1, 0.02]))
    result = oxq.quantize(model, rows(seed, rng.choice([64, 128, 256]), tails), fast=True)
    want, got = (run(m, {"x": rows(seed + 10_000, 20_000, tails)})[0] for m in (model, result.model))
    if ending == "Softmax":
        return result.report, 100 * np.mean(want.argmax(1) == got.argmax(1))
    return result.report, 100 * ((want > 0.5) & (got > 0.5)).sum() / ((want > 0.5) | (got > 0.5)).sum()


@pytest.mark.slow
def test_the_interval_covers_the_truth_about_95_times_in_100():
    trials = [(report, truth) for report, truth in map(trial, range(80)) if report.agreement_interval]
    intervals, truths = np.array([report.agreement_interval for report, _ in trials]), np.array([t for _, t in trials])
    assert len(trials) > 70 and np.ptp(truths) > 10
    assert np.mean((intervals[:, 0] <= truths) & (truths <= intervals[:, 1])) >= 0.92
    assert np.median(np.ptp(intervals, axis=1)) < 15
    assert all(truth >= 90 for report, truth in trials if report.verdict == "faithful")
    assert all(truth < 97 for report, truth in trials if report.verdict == "degraded")


def test_128_samples_settle_a_good_classifier_and_the_verdict_comes_first():
    report = oxq.quantize(network(0), rows(0, 128), require_faithful=True).report
    assert (report.verdict, report.task, report.outputs[0].agreement_basis) == ("faithful", "classes", "margins")
    assert str(report).startswith("Verdict     faithful (classes)")
    assert list(report.to_dict())[:4] == ["verdict", "task", "agreement", "agreement_interval"]


def top_class(outputs, feed):
    return {"top": next(iter(outputs.values())).argmax(axis=1)}


def test_a_hundred_samples_settle_decisions_that_can_only_be_counted():
    report = oxq.quantize(network(0), rows(0, 100), postprocess=top_class).report
    output, use = report.outputs[0], report.samples
    assert (report.verdict, output.agreement_basis, use.report) == ("faithful", "counted", 12)
    assert output.distinct_samples == use.report + use.cross_fitted > 36
    assert oxq.quantize(network(0), rows(0, 100), postprocess=top_class, fast=True).report.verdict == "unproven"


def test_a_sample_is_no_evidence_on_a_twin_that_was_fitted_to_its_copy():
    """Each row comes twice, so only those whose copies fall in one half can judge."""
    use = oxq.quantize(network(0), np.tile(rows(0, 50), (2, 1)), postprocess=top_class).report
    assert use.outputs[0].distinct_samples < 36 and use.verdict == "unproven"


def test_a_hundred_texts_settle_a_tagger():
    s = Sketch()
    hidden = s.Tanh(s.dense(s.Gather(s.normal(300, 16), s.input("input_ids", "N", 12, dtype=np.int64)), 16, 32))
    model = s.model(s.Add(s.Mul(s.dense(hidden, 32, 5), 4.0), 5 * np.eye(5)[0], name="logits"))
    ids = np.random.default_rng(0).integers(300, size=(1100, 12))
    result = oxq.quantize(model, ids[:100], fast=True)
    want, got = (run(each, {"input_ids": ids[100:]})[0].argmax(2) for each in (model, result.model))
    kept = 100 * np.mean((want == got)[want + got > 0])
    assert (result.report.verdict, result.report.outputs[0].agreement_basis) == ("faithful", "margins")
    assert np.mean(want > 0) < 0.3 and result.report.agreement == pytest.approx(kept, abs=2)


def test_with_one_decision_a_sample_the_interval_is_the_exact_binomial_one():
    found = oxq.diff(network(0), network(0), rows(0, 30))
    assert found.agreement_interval == (pytest.approx(100 * 0.025 ** (1 / 30), abs=1), 100)
    assert (found.verdict, "About 60 samples" in found.warnings[0]) == ("unproven", True)


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        (np.ones((200, 12)) * np.linspace(-3, 3, 200)[:, None], "one value throughout"),
        (np.tile(rows(0, 5), (40, 1)), "repeat others"),
        (rows(0, 1) + 1e-4 * rows(1, 200), "repeat others"),
        (rows(0, 20), "cannot also judge"),
        (None, "generated"),
    ],
    ids=["flat", "repeated", "nearly alike", "few", "none"],
)
def test_samples_that_prove_nothing(samples, reason):
    with pytest.raises(oxq.BudgetError, match="The verdict is unproven") as caught:
        oxq.quantize(network(0, bounded=True), samples, fast=True, require_faithful=True)
    assert reason in " ".join(caught.value.result.report.warnings)


def test_where_no_sample_shapes_the_model_all_of_a_few_judge_it():
    report = oxq.quantize(network(0), rows(0, 20), fast=True).report
    assert (report.outputs[0].distinct_samples, report.outputs[0].agreement_basis) == (20, "counted")
    assert "About 50 samples" in report.warnings[0]


def test_evaluation_samples_that_set_the_scales_are_no_evidence():
    samples = rows(0, 200)
    assert oxq.quantize(network(0), samples, eval_data=samples, fast=True).report.verdict == "unproven"
    assert oxq.quantize(network(0), samples, eval_data=rows(1, 200), fast=True).report.verdict == "faithful"


def test_an_output_of_nan_says_nothing():
    s = Sketch("N", 12)
    report = oxq.quantize(s.model(s.Sqrt(s.Sub(s.dense(s.x, 12, 3), 1e3))), rows(0, 100), fast=True).report
    assert (report.verdict, "only NaN" in " ".join(report.warnings)) == ("unproven", True)


def test_the_gates_on_the_command_line(command, tmp_path):
    onnx.save(model := network(0, bounded=True), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", rows(0, 128))
    np.save(tmp_path / "loud.npy", 30 * rows(1, 128))
    oxq.quantize(tmp_path / "model.onnx", rows(0, 128), min_agreement=95).save_plan(tmp_path / "plan.json")
    replay = "quantize", "model.onnx", "--plan", "plan.json", "--json", "-"
    done = command(*replay, "--data", "loud.npy", "--require-faithful")
    found = json.loads(done.stdout)
    assert (done.returncode, found["verdict"], "agrees on" in found["budget"]["shortfalls"][0]) == (1, "degraded", True)
    assert not (tmp_path / "model.int8.onnx").exists()
    name = model.graph.output[0].name
    done = command(
        *replay, "--data", "x.npy", "--min-sqnr", "5", "--min-sqnr", f"{name}=99", "--task", f"{name}=classes"
    )
    assert (done.returncode, "not 99" in done.stderr) == (1, True)


def test_labels_go_to_the_output_that_they_fit_and_a_metric_gates_a_diff():
    s = Sketch("N", 12)
    hidden = s.Relu(s.dense(s.x, 12, 8))
    model, x = s.model(s.dense(hidden, 8, 6), s.Softmax(s.dense(hidden, 8, 4), name="right")), rows(0, 64)
    result = oxq.quantize(model, x, labels=run(model, {"x": x})[1].argmax(1), fast=True)
    assert (result.report.labels.output, result.report.labels.float_value) == ("right:0", 100)
    found = oxq.diff(model, result.model, x, metric=lambda proto: float(proto == model), max_drop=0.5)
    assert found.shortfalls == ["the metric drops by 1, not at most 0.5"]


def test_the_speed_ratio_is_that_of_the_times_and_the_kernels_add_up_to_them():
    report = oxq.quantize(network(0), rows(0, 4), layers=True).report
    speed, (low, high) = report.speed, report.speed.speedup_interval
    assert low < speed.speedup == speed.float_ms / speed.int8_ms < high
    assert sum(report.layers.int8_kernel_ms.values()) == pytest.approx(speed.int8_ms)


@pytest.mark.parametrize(
    ("interval", "said"),
    [
        ((1.2, 1.3), "1.23× float (1.20 to 1.30)"),
        ((0.9, 1.3), "1.23× float (0.90 to 1.30, a tie)"),
        ((0.5, 8.8), "too busy to time it beside float"),
    ],
)
def test_a_speed_that_the_load_made_meaningless_is_shown_nowhere(fixture_result, interval, said):
    speed = replace(fixture_result.report.speed, speedup=1.23, speedup_interval=interval)
    report = replace(fixture_result.report, speed=speed)
    assert said in " ".join(str(report).split())
    assert {"1.23×" in text for text in (str(report), repr(report), report.to_html())} == {"busy" not in said}


def test_kernel_counts_include_recurrent_layers_and_tell_products_apart():
    s = Sketch(5, 1, 8)
    x = s.Squeeze(s.GRU(s.dense(s.x, 8, 8), s.filters(1, 24, 8), s.filters(1, 24, 8), hidden_size=8), [1, 2])
    report = oxq.quantize(s.model(s.Softmax(s.MatMul(x, s.Transpose(x)))), s.feeds(4), fast=True).report
    assert "1 of 2 weight kernels (1 recurrent) and 0 of 1 products" in str(report)


def test_integer_io_leaves_a_mixed_output_in_float(tmp_path):
    s = Sketch("N", 12)
    mixed = s.Concat(s.Mul(s.dense(s.x, 12, 4), 300.0), s.Sigmoid(s.dense(s.x, 12, 2)), axis=1, name="mixed")
    model = s.model(mixed, s.Softmax(s.dense(s.x, 12, 3), name="plain"))
    result = oxq.quantize(model, rows(0, 64), io="uint8", fast=True)
    assert set(result.report.io) == {"x", "plain:0"}
    assert "'mixed:0' stays float" in " ".join(result.report.warnings)
    result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(model, plan=tmp_path / "plan.json").model == result.model


def test_a_mirrored_picture_is_no_repeat():
    s = Sketch("N", 1, 256, 16)
    model, x = s.model(s.conv(s.x, 1, 1)), s.normal(10, 1, 256, 16) + 200
    mirrored, alike = (np.concatenate([x, other]) for other in (x[..., ::-1], x + 1e-4 * s.normal(*x.shape)))
    assert [oxq.diff(model, model, both).outputs[0].distinct_samples for both in (mirrored, alike)] == [20, 10]
