"""`oxq.quantize` as a caller sees it."""

import json
import tracemalloc

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, LABELS, SAMPLES, Sketch, collect, kernels, quantized, reasons, sqnr
from onnx import TensorProto, helper

import oxq


def small():
    s = Sketch("N", 4, 6, 6)
    return s, s.model(s.conv(s.swish(s.conv(s.x, 4, 8, 3)), 8, 2))


def test_the_fixture_runs_in_integers_and_keeps_its_accuracy(fixture_result):
    report, images = fixture_result.report, [{"image": np.load(SAMPLES)}]
    assert report.patterns["squeeze-excite"] == 2
    assert report.kernels.integer == report.kernels.total == 14
    assert report.kernels.by_op == kernels(fixture_result.model)
    assert report.size.int8_bytes == fixture_result.model.ByteSize() < 0.36 * FIXTURE.stat().st_size
    assert sqnr(onnx.load(FIXTURE), fixture_result.model, images) > 34
    assert (collect(fixture_result.model, images)[0].argmax(axis=1) == np.load(LABELS)).mean() > 0.92
    assert {node.domain for node in fixture_result.model.graph.node} == {""}


def test_the_interface_and_the_metadata_survive_and_the_input_is_untouched():
    s = Sketch()
    b, a = s.input("b", "N", 8), s.input("a", "N", 4, "H", "W")
    s.input("unused", 1, dtype=np.int64)
    scores = s.dense(b, 8, 3)
    model = s.model(s.conv(a, 4, 4), s.ArgMax(scores, axis=1), scores)
    model.doc_string, model.domain, model.model_version, model.producer_name = "About", "org.example", 7, "maker"
    model.graph.input[0].doc_string = "features"
    helper.set_model_props(model, {"labels": "cat,dog"})
    before = model.SerializeToString()
    result = oxq.quantize(model, s.feeds()).model
    assert model.SerializeToString() == before
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    for name in ("doc_string", "domain", "model_version", "producer_name"):
        assert getattr(result, name) == getattr(model, name)
    assert [(e.key, e.value) for e in result.metadata_props if not e.key.startswith("oxq.")] == [("labels", "cat,dog")]


def test_every_form_of_the_same_samples_gives_the_same_bytes(tmp_path):
    s, model = small()
    x = s.feeds(1, N=40)[0]["x"]
    np.save(tmp_path / "x.npy", np.asfortranarray(x.astype(">f8")))
    np.savez_compressed(tmp_path / "x.npz", x=x)
    onnx.save(model, tmp_path / "model.onnx")

    def reused_buffer():
        buffer = np.empty_like(x[:1])
        for sample in x:
            buffer[0] = sample
            yield {"x": buffer}

    forms = [
        tmp_path / "x.npy",
        str(tmp_path / "x.npz"),
        {"x": x},
        list(x),
        x[:, None],
        iter(x[:, None]),
        reused_buffer(),
    ]
    expected = oxq.quantize(model, x).model.SerializeToString()
    for data in forms:
        assert oxq.quantize(tmp_path / "model.onnx", data).model.SerializeToString() == expected


def test_another_process_gives_the_same_bytes(command, tmp_path, fixture_result):
    assert command("quantize", FIXTURE, "--data", SAMPLES, "-o", "out.onnx").returncode == 0
    fixture_result.save(tmp_path / "here.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "here.onnx").read_bytes()


@pytest.mark.parametrize(
    ("count", "fit", "choose", "report", "source"),
    [
        (1, 1, 0, 1, "in-sample"),
        (16, 16, 0, 16, "in-sample"),
        (64, 48, 8, 8, "held-out"),
        (10_000, 240, 40, 40, "held-out"),
    ],
)
def test_samples_are_split_by_use(count, fit, choose, report, source):
    s, model = small()
    result = oxq.quantize(model, s.feeds(1, N=count)[0]["x"])
    use = result.report.samples
    assert (use.given, use.fit, use.choose, use.report, use.report_source) == (count, fit, choose, report, source)
    assert source in str(result.report)
    assert sqnr(model, result.model, s.feeds(4)) > (12 if count == 1 else 28)


def test_eval_data_gives_the_fidelity_figure():
    s, model = small()
    evaluation = s.feeds(3)
    result = oxq.quantize(model, s.feeds(), eval_data=evaluation)
    assert (result.report.samples.report_source, result.report.samples.report) == ("eval-data", 12)
    assert result.report.sqnr_db == pytest.approx(sqnr(model, result.model, evaluation), abs=0.01)


def test_poor_fidelity_is_said_plainly():
    s, model = small()
    louder = [{"x": 20 * feed["x"]} for feed in s.feeds(2)]
    assert "Fidelity is poor" in str(oxq.quantize(model, s.feeds(), eval_data=louder).report)


def test_a_stream_of_samples_is_not_held_in_memory():
    s = Sketch("N", 4, 64, 64)
    model = s.model(s.conv(s.x, 4, 2))
    tracemalloc.start()
    oxq.quantize(model, (s.rng.random((4, 64, 64), np.float32) for _ in range(1000)), fast=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * 1000 * 4 * 64 * 64 * 4


def test_a_fixed_batch_is_filled():
    s = Sketch(4, 8)
    model = s.model(s.dense(s.x, 8, 3))
    rows = s.normal(10, 8)
    result = oxq.quantize(model, rows)
    assert oxq.diff(model, result.model, rows, labels=np.zeros(10, int)).samples == result.report.samples.fit == 10


def test_without_data_inputs_are_generated_and_the_report_says_so():
    result = oxq.quantize(FIXTURE, input_range=(0, 1))
    assert result.report.samples.generated
    assert not {"equalize", "gains", "range-search"} & set(result.report.steps)
    assert result.report.warnings[0].startswith("The scales come from generated data")
    assert result.report.warnings[1].startswith("Fidelity is unproven: the samples are generated")
    assert oxq.diff(FIXTURE, result.model, SAMPLES).outputs[0].agreement > 95


def test_input_shape_settles_free_sizes_and_the_result_stays_symbolic():
    s = Sketch("N", 3, "H", "W")
    model = s.model(s.conv(s.Relu(s.conv(s.x, 3, 8, 3)), 8, 2))
    with pytest.raises(oxq.OxqError, match="--input-shape x=1,3,224,224"):
        oxq.quantize(model)
    result = oxq.quantize(model, input_shape={"x": (1, 3, 16, 32)}, input_range=(-2, 2))
    assert sqnr(model, result.model, s.feeds(2, H=9, W=5)) > 20


def test_threads_and_batch_set_how_speed_is_measured():
    s, model = small()
    speed = oxq.quantize(model, s.feeds(), config=oxq.Config(fast=True, threads=2), batch=5).report.speed
    assert (speed.threads, speed.batch) == (2, 5)


def test_subgraphs_keep_what_they_capture():
    s = Sketch("N", 8)
    flag, hidden = s.input("flag", 1, dtype=bool), s.Relu(s.dense(s.x, 8, 8))

    def branch(op):
        result = helper.make_tensor_value_info(op, TensorProto.FLOAT, ["N", 8])
        return helper.make_graph([helper.make_node(op, [hidden], [op])], op, [], [result])

    result = quantized(
        s, s.dense(s.Add(hidden, s.If(flag, then_branch=branch("Sqrt"), else_branch=branch("Abs"))), 8, 4), least_db=24
    )
    assert "inside a subgraph" in reasons(result.report)
    assert result.report.kernels.integer == 2


def test_a_model_with_nothing_to_quantize_says_so():
    s = Sketch("N", 8)
    assert "Nothing in this model could be quantized" in str(quantized(s, s.Sin(s.x), least_db=100).report)


def test_external_data_works(tmp_path):
    s, model = small()
    expected = oxq.quantize(model, feeds := s.feeds()).model.SerializeToString()
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    result = oxq.quantize(tmp_path / "model.onnx", feeds)
    assert result.model.SerializeToString() == expected
    with pytest.raises(oxq.OxqError, match="Will not write"):
        result.save(tmp_path / "weights.bin")


def test_the_report_is_strict_json_and_the_library_is_silent(capfd):
    s, model = small()
    report = oxq.quantize(model, s.feeds()).report
    assert json.loads(report.to_json(), parse_constant=pytest.fail)["kernels"]["integer"] == 2
    assert capfd.readouterr() == ("", "")
