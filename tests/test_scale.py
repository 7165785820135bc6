"""Large models wait on disk, and long runs of rows are batched. Neither may change a result."""

import tempfile

import numpy as np
import onnx
import pytest
from graphs import Sketch, sqnr

import oxq


@pytest.fixture
def as_large(monkeypatch, tmp_path):
    """Moves the limits down to the size of these models."""

    def switch(most_bytes=2000 << 20):
        monkeypatch.setattr("oxq.bulk.store.LARGE_MODEL", 0)
        monkeypatch.setattr("oxq.bulk.store.LARGE_TENSOR", 2048)
        monkeypatch.setattr("oxq.bulk.store._FILE_BYTES", 1 << 16)
        monkeypatch.setattr("oxq.bulk.writing.MOST_BYTES", most_bytes)
        (tmp_path / "scratch").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))

    return switch


def convolutions():
    s = Sketch("N", 16, 6, 6)
    x = s.Flatten(s.swish(s.conv(s.Relu(s.conv(s.x, 16, 32, 3)), 32, 16, 3)))
    return s, s.model(s.MatMul(x, s.Transpose(s.filters(20, 576))))


def half_precision():
    s = Sketch("N", 64)
    x = s.Cast(s.x, to=onnx.TensorProto.FLOAT16)
    for _ in range(2):
        x = s.Relu(s.MatMul(x, s.filters(64, 64).astype(np.float16)))
    return s, s.model(s.Cast(x, to=onnx.TensorProto.FLOAT))


def branches():
    s = Sketch("N", 64)
    x, shared = s.dense(s.x, 64, 64), s.constant(s.filters(64, 64))
    then, otherwise = s.body(lambda: [s.MatMul(x, shared)]), s.body(lambda: [s.dense(s.MatMul(x, shared), 64, 64)])
    return s, s.model(s.If(s.Greater(s.ReduceMax(s.x, keepdims=0), 0.0), then_branch=then, else_branch=otherwise))


@pytest.mark.parametrize("build", [convolutions, half_precision, branches])
@pytest.mark.parametrize("form", ["proto", "file", "external"])
def test_weights_on_disk_give_the_same_model_and_the_same_hash(build, form, as_large, tmp_path):
    s, model = build()
    feeds, given = s.feeds(6), onnx.ModelProto.FromString(model.SerializeToString())
    if form != "proto":
        onnx.save(given, given := tmp_path / "model.onnx", save_as_external_data=form == "external")
    (plain := oxq.quantize(given, feeds)).save_plan(tmp_path / "before.json")
    as_large()
    large = oxq.quantize(given, feeds, layers=build is convolutions)
    large.save(tmp_path / "large.onnx")
    large.save_plan(tmp_path / "after.json")
    assert (tmp_path / "large.onnx").read_bytes() == large.model.SerializeToString(deterministic=True)
    # A bias that stays float may differ in its last bit, since weights on disk are summed in another order.
    assert sqnr(plain.model, onnx.load(tmp_path / "large.onnx"), feeds) > (130 if build is branches else 200)
    assert large.report.kernels == plain.report.kernels
    assert large.report.size.int8_bytes == pytest.approx(large.model.ByteSize(), rel=0.05)
    assert oxq.quantize(given, plan=tmp_path / "before.json").model == plain.model
    assert oxq.quantize(given, plan=tmp_path / "after.json").model == large.model
    assert oxq.diff(given, large.model, feeds).sqnr_db == pytest.approx(large.report.sqnr_db, abs=0.1)
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("target", ["openvino", "qnn"])
def test_other_runtimes_and_a_metric_get_the_weights_too(target, as_large):
    s, model = convolutions()
    as_large()
    feeds = s.feeds(4, N=1)
    result = oxq.quantize(
        model, feeds, target=target, fast=True, metric=lambda m: min(sqnr(model, m, feeds), 20), max_drop=0
    )
    assert result.report.sqnr_db > 25 and not result.report.budget.floated


def test_past_the_limit_of_one_file_the_weights_go_beside_it(as_large, tmp_path):
    s, model = convolutions()
    as_large(most_bytes=20_000)
    result = oxq.quantize(model, s.feeds(4), fast=True)
    result.save(tmp_path / "int8.onnx")
    result.save_plan(tmp_path / "plan.json")
    assert (tmp_path / "int8.onnx.data").stat().st_size > 2 * (tmp_path / "int8.onnx").stat().st_size
    assert sqnr(result.model, onnx.load(tmp_path / "int8.onnx"), s.feeds(2)) > 200
    assert oxq.quantize(model, plan=tmp_path / "plan.json").model == result.model
    (tmp_path / "plan.weights.onnx.data").write_bytes(b"other")
    with pytest.raises(oxq.OxqError, match="not the file that was saved"):
        oxq.quantize(model, plan=tmp_path / "plan.json")


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classes", "values", "embedding"])
def test_batched_rows_give_the_figures_of_single_ones(task):
    s = Sketch("N", 8)
    model, x = s.model(s.dense(s.Relu(s.dense(s.x, 8, 16)), 16, 5)), s.normal(5000, 8).astype(np.float32)
    x[4000:4500] = x[:500]
    int8, labels, events = oxq.quantize(model, x[:64], fast=True).model, s.rng.integers(0, 5, len(x)), []
    batched = oxq.diff(model, int8, x, labels=labels, task=task, progress=lambda *event: events.append(event))
    single = oxq.diff(model, int8, x, labels=labels, task=task, samples=len(x))
    assert max(total for _, _, total in events) < 2100 and batched.samples == len(x)
    assert batched.outputs[0].distinct_samples == single.outputs[0].distinct_samples == 4500
    assert (batched.verdict, batched.labels) == (single.verdict, single.labels)
    assert (batched.sqnr_db, batched.agreement) == pytest.approx((single.sqnr_db, single.agreement), abs=0.01)


def test_a_fault_in_one_late_row_is_found():
    s = Sketch("N", 4)
    x = np.abs(s.normal(6000, 4)).astype(np.float32)
    x[5555, 0] = -1
    other = Sketch("N", 4)
    found = oxq.diff(s.model(s.Sqrt(s.Abs(s.x), name="y")), other.model(other.Sqrt(other.x, name="y")), x)
    assert found.verdict == "degraded" and "NaN or infinity on 1 samples" in " ".join(found.warnings)
