"""A model with a state is calibrated and judged as a stream."""

import json

import numpy as np
import onnx
import pytest
from graphs import Sketch, decibels, reasons, session, sqnr
from language_models import named
from onnx import TensorProto

import oxq
from oxq.data.reader import DataReader
from oxq.models.runnable import reference_of
from oxq.models.source import load_model

FRAMES = np.random.default_rng(0).normal(size=(160, 8)).astype(np.float32)


def leaky(keep=0.8):
    s = Sketch(1, 8)
    state = s.Add(s.Mul(s.input("memory", 1, 16), keep), s.Relu(s.dense(s.x, 8, 16)), name="next")
    return s.model(s.Identity(s.dense(state, 16, 1), name="y"), state)


def streamed(model, frames):
    loaded, state, results = session(model), np.zeros((1, 16), np.float32), []
    for frame in frames:
        y, state = loaded.run(None, {"x": frame[None], "memory": state})
        results.append(y)
    return results


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (FRAMES, {}),
        ({"x": FRAMES, "memory": np.zeros((160, 16))}, {}),
        ({"x": FRAMES, "memory": np.ones((160, 16))}, {"state": {"memory": "next:0"}}),
        ({"x": FRAMES, "memory": np.ones((160, 16))}, {"state": {"m*mory": "n*xt:0"}}),
        ([{"x": frame} for frame in FRAMES], {}),
    ],
    ids=["left out", "zeros", "named", "glob", "feeds"],
)
def test_each_model_runs_on_its_own_state(data, options):
    model = leaky()
    result = oxq.quantize(model, data, **options)
    report, (want, got) = result.report, (streamed(m, FRAMES) for m in (model, result.model))
    assert report.samples.states == {"memory": "next:0"}
    assert report.outputs[0].sqnr_db == pytest.approx(decibels(want[-20:], got[-20:]), abs=0.01)
    assert decibels(want, got) > 35
    assert [output.verdict for output in report.outputs] == ["faithful", None]


def test_a_long_stream_is_calibrated_on_stretches_from_all_of_it():
    frames = np.tile(FRAMES, (60, 1))
    frames[:, 0] = np.arange(len(frames)) / 1024
    source = load_model(leaky(), oxq.Config())
    samples = DataReader(source, reference_of(source).run, oxq.Config()).read(frames, capped=True)
    places = np.array([feed["x"][0, 0] * 1024 for feed in samples])
    assert len(places) == 4096 and places[-1] > 0.8 * len(frames)
    assert np.count_nonzero(np.diff(places) != 1) < 9


def test_an_error_that_only_builds_up_is_seen():
    found = oxq.diff(leaky(0.99), leaky(0.98), FRAMES, layers=True)
    assert found.verdict == "degraded"
    assert found.layers.stream_sqnr_db[0] > found.layers.stream_sqnr_db[-1] + 15


def test_a_state_that_grows_without_bound_stays_float():
    model = leaky(1.0)
    result = oxq.quantize(model, FRAMES)
    assert "keeps growing" in reasons(result.report)
    longer = np.tile(FRAMES, (6, 1))
    assert decibels(streamed(model, longer), streamed(result.model, longer)) > 30


def test_two_states_of_one_shape_are_matched_by_name():
    s = Sketch(1, 8)
    h = s.Tanh(s.Add(s.Add(s.input("h_in", 1, 8), s.input("c_in", 1, 8)), s.dense(s.x, 8, 8)), name="h_out")
    model = s.model(s.Neg(h, name="c_out"), h, s.dense(h, 8, 2))
    assert oxq.diff(model, model, {"x": FRAMES}).states == {"h_in": "h_out:0", "c_in": "c_out:0"}


def test_a_forgotten_operand_is_no_state():
    s = Sketch("N", 8)
    with pytest.raises(oxq.OxqError, match=r"'other' is missing.*--input-value"):
        oxq.quantize(s.model(s.Add(s.x, s.input("other", "N", 8))), {"x": FRAMES})


def test_an_input_can_be_given_one_value(command, tmp_path):
    s = Sketch("N", 8)
    rate = s.Cast(s.input("rate", dtype=np.int64), to=TensorProto.FLOAT)
    onnx.save(model := s.model(s.dense(s.Mul(s.x, rate), 8, 3)), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", FRAMES)
    done = command("quantize", "model.onnx", "--data", "x.npy", "--input-value", "rate=16000", "--json", "-")
    assert json.loads(done.stdout)["sqnr_db"] > 30
    each = oxq.quantize(model, {"x": FRAMES, "rate": np.full(160, 16000)}).model
    assert onnx.load(tmp_path / "model.int8.onnx").graph == each.graph


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": {"memry": "next:0"}}, "Did you mean 'memory'"),
        ({"state": {"memory": "y:0"}}, "holds the next state"),
        ({"input_value": {"rate": 1}}, "inputs are"),
        ({"input_value": {"memory": [1, 2]}}, "Got shape"),
    ],
)
def test_a_state_or_a_value_that_does_not_fit(options, message):
    with pytest.raises(oxq.OxqError, match=message):
        oxq.quantize(leaky(), FRAMES, **options)


def test_an_input_of_zeros_that_only_fits_an_output_hides_nothing():
    def decoder(sign, *, alone=False):
        s = Sketch("N", 8)
        masks = s.Mul(s.Add(s.dense(s.x, 8, 6), s.Mul(s.input("prompt", "N", 6), 0.1)), sign, name="masks")
        return s.model(masks) if alone else s.model(masks, s.ReduceMean(s.x, axes=[1], name="quality"))

    data = {"x": FRAMES, "prompt": np.zeros((160, 6))}
    found = oxq.diff(decoder(1.0), decoder(-1.0), data)
    assert (found.verdict, "--input-value prompt=0" in found.notices[-1]) == ("degraded", True)
    report = oxq.quantize(decoder(1.0, alone=True), data, fast=True).report
    # The notice need not be the last, since one about the library may follow it.
    assert (report.samples.states, "--state prompt=masks:0" in " ".join(report.notices)) == ({}, True)


def test_a_bounded_state_is_not_clipped_to_what_one_stream_reached():
    s = Sketch(1, 8)
    gates = s.Add(s.dense(s.Mul(s.x, 0.2), 8, 16), s.dense(s.input("memory", 1, 16), 16, 16))
    state = s.Mul(s.Sigmoid(gates), s.Tanh(gates), name="next")
    model = s.model(s.Identity(s.dense(state, 16, 4), name="y"), state)
    fresh = [{"x": frame[None], "memory": np.float32(s.rng.uniform(-1, 1, (1, 16)))} for frame in FRAMES[:8]]
    assert sqnr(model, oxq.quantize(model, FRAMES).model, fresh) > 30


@pytest.mark.parametrize(
    ("name", "is_hidden"),
    [("lstmState0", True), ("h_in", True), ("cached_key", True), ("estate", False), ("member", False), ("cnn", False)],
)
def test_only_a_whole_word_makes_an_output_a_mere_state(name, is_hidden):
    s = Sketch()
    total = s.Add(s.dense(s.input("x", 1, 8), 8, 8), s.Mul(s.input(name, 1, 8), 0.5))
    y = s.dense(total, 8, 3)
    model = named(s.model(y, total), {y: "y", total: "total"})
    frames = {"x": np.random.default_rng(0).normal(size=(12, 8))}
    judged = [output.name for output in oxq.diff(model, model, frames).outputs if output.verdict]
    assert judged == (["y"] if is_hidden else ["y", "total"])
