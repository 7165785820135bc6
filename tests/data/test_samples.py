"""Samples, photos and labels in the forms that people have them."""

import numpy as np
import onnx
import pytest
from cases import picture_model
from graphs import Sketch, run, sqnr
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationDataReader

import oxq

X = np.random.default_rng(0).uniform(-1, 1, (42, 6, 8, 3)).astype(np.float32)


def graph(model, data, **options):
    return oxq.quantize(model, data, fast=True, **options).model.graph


class Reader(CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": X[start : start + 5]} for start in range(0, len(X), 5))

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("batch", ["N", 1, 4])
def test_the_same_samples_give_the_same_model_however_they_are_stored_or_grouped(tmp_path, batch):
    for folder in ("npy", "npz", "sets"):
        (tmp_path / folder).mkdir()
    for index, sample in enumerate(X):
        np.save(tmp_path / f"npy/sample {index}.npy", sample)
        (tmp_path / f"sets/test_data_set_{index}").mkdir()
        for name, value in (("input_0", sample[None]), ("output_0", np.ones(3))):
            onnx.save_tensor(numpy_helper.from_array(value), tmp_path / f"sets/test_data_set_{index}/{name}.pb")
    for index, part in enumerate(np.split(X, [1, 9, 13])):
        np.savez(tmp_path / f"npz/{index}.npz", **{"x:0": part.astype(">f8")})
    (tmp_path / "npy/.hidden.npy").write_text("not an array")
    forms = {
        "folders": [tmp_path / "npy", tmp_path / "npz", tmp_path / "sets"],
        "batches": [np.split(X, [4, 8, 9, 30]), iter(np.split(X, 6)), Reader()],
        "frameworks": [lambda: ([x[None]] for x in X), [(part, np.zeros(len(part))) for part in np.split(X, 7)]],
        "layouts": [X.transpose(0, 3, 1, 2), list(X.transpose(0, 3, 1, 2)), np.asfortranarray(X)],
    }
    model = picture_model(batch)
    expected = graph(model, X)
    assert [kind for kind, group in forms.items() for data in group if graph(model, data) != expected] == []


def test_a_key_may_lack_its_port():
    assert graph(picture_model(name="x:0"), {"x": X}) == graph(picture_model(name="x:0"), X)


def test_the_other_layout_gets_a_notice_and_two_readings_an_error():
    assert (
        "channels first (NCHW)" in oxq.quantize(picture_model(), X.transpose(0, 3, 1, 2), fast=True).report.notices[0]
    )
    s = Sketch("N", 3, "H", "W")
    with pytest.raises(oxq.OxqError, match=r"NCHW.*\[2, 3, 3, 8\] or as .*NHWC.*\[2, 3, 8, 3\]"):
        oxq.quantize(s.model(s.conv(s.x, 3, 4)), np.ones((2, 8, 3, 3)))


def test_rows_that_affect_each_other_are_not_regrouped():
    s = Sketch("T", 8)
    model = s.model(s.dense(s.Softmax(s.x, axis=0), 8, 4))
    report = oxq.quantize(model, [s.normal(length, 8) for length in (5, 9, 7)], fast=True).report
    assert report.sqnr_db > 30
    assert oxq.diff(model, model, [s.normal(5, 8)]).speed.batch == 1
    # Cut into single rows, every Softmax would give 1, and the range would be far too wide for these.
    quantized = oxq.quantize(model, [s.normal(200, 8) for _ in range(3)], fast=True)
    assert oxq.diff(model, quantized.model, [s.normal(200, 8)]).outputs[0].max_error < 0.002


def test_several_inputs_with_varying_shapes():
    s = Sketch("N", 3, "H", "W")
    model = s.model(s.Mul(s.conv(s.x, 3, 4), s.input("gain", "N", 4, 1, 1)))
    feeds = [feed for size in (5, 9) for feed in s.feeds(3, H=size)]
    singles = [[feed["x"][row], feed["gain"][row]] for feed in feeds for row in range(4)]
    assert graph(model, feeds) == graph(model, singles)


def test_samples_caps_them_over_the_whole_set():
    s = Sketch("N", 1)
    first, second = s.model(s.Mul(s.x, 1.0)), (s := Sketch("N", 1)).model(s.Mul(s.x, 0.0))
    diff = oxq.diff(first, second, np.arange(1000.0)[:, None], labels=np.arange(1000.0) + 0.5, samples=10)
    assert diff.samples == 10
    assert diff.outputs[0].max_error > 850
    assert diff.labels.float_value == pytest.approx(0.5)
    assert oxq.quantize(picture_model(), X, samples=7, fast=True).report.samples.fit == 7


def test_integer_pixels_are_cast_and_rescaled_only_when_asked():
    pixels = (127.5 * (X + 1)).astype(np.uint8)
    result = oxq.quantize(picture_model(), pixels, fast=True)
    assert result.model.graph == graph(picture_model(), pixels.astype(float))
    assert "not rescaled" in result.report.notices[0]
    assert graph(picture_model(), pixels, preprocess="unit") == graph(picture_model(), pixels / np.float32(255))
    with pytest.raises(oxq.OxqError, match="apply to photos"):
        oxq.quantize(picture_model(), X, preprocess="unit")


@pytest.mark.parametrize(
    ("normalize", "expected"),
    [
        (lambda s: s.Sub(s.Mul(s.x, 1 / 127.5), 1.0), (0, 255, "inferred")),
        (lambda s: s.Div(s.x, 255.0), (0, 255, "inferred")),
        (lambda s: s.Add(s.x, -np.reshape([104.0, 117, 123], (3, 1, 1))), (0, 255, "inferred")),
        (lambda s: s.Div(s.Sub(s.x, 0.45), 0.225), (0, 1, "inferred")),
        (
            lambda s: s.BatchNormalization(s.x, *(np.full(3, v) for v in (1.0, 0.0, 100.0, 2500.0))),
            (0, 200, "inferred"),
        ),
        (lambda s: s.Mul(s.x, 0.5), (-1, 1, "assumed")),
        (lambda s: s.x, (-1, 1, "assumed")),
    ],
)
def test_with_no_data_the_range_is_inferred_where_the_graph_shows_it(normalize, expected):
    s = Sketch(1, 3, 8, 8)
    model = s.model(s.conv(normalize(s), 3, 4, 3))
    result = oxq.quantize(model, samples=8)
    found = result.report.samples.input_ranges["x"]
    assert (found.low, found.high, found.basis) == expected
    assert expected[2] in result.report.warnings[0]
    feed = {"x": s.rng.uniform(*expected[:2], (1, 3, 8, 8)).astype(np.float32)}
    (want,), (got,) = run(model, feed), run(result.model, feed)
    assert np.abs(want - got).max() < 0.3 * np.abs(want).max()


def test_an_npz_with_one_nameless_array(tmp_path):
    s = Sketch("N", 4)
    model, x = s.model(s.dense(s.x, 4, 4)), s.normal(8, 4)
    np.savez(tmp_path / "x.npz", x)
    assert oxq.quantize(model, tmp_path / "x.npz").model == oxq.quantize(model, x).model


def test_a_mask_of_minus_infinity_is_an_ordinary_sample():
    s = Sketch("N", 8)
    model = s.model(s.dense(s.Softmax(s.Add(s.dense(s.x, 8, 4), s.input("mask", "N", 4))), 4, 3))
    feed = {
        "x": s.normal(64, 8).astype(np.float32),
        "mask": np.where(np.arange(4) > np.arange(64)[:, None] % 4, -np.inf, 0).astype(np.float32),
    }
    assert sqnr(model, oxq.quantize(model, feed, layers=True).model, [feed]) > 28
    with pytest.raises(oxq.OxqError, match="minus infinity"):
        oxq.quantize(model, feed, io="uint8")


def test_an_empty_cache_beside_other_inputs_is_a_sample(tmp_path):
    s = Sketch()
    tokens = s.Concat(s.input("past", 1, "P", 32), s.input("x", 1, "T", 32), axis=1)
    model = s.model(s.dense(s.ReduceMean(s.Relu(s.dense(tokens, 32, 32)), axes=[1]), 32, 4))
    result = oxq.quantize(model, [feed for length in (0, 3, 5, 0) for feed in s.feeds(6, P=length)])
    assert sqnr(model, result.model, s.feeds(4, P=0)) > 28
    result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(model, plan=tmp_path / "plan.json").model == result.model
