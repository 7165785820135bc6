"""Models with fused blocks, through the public API."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from block_networks import NETWORKS, efficient, gelu, inverted, normed, sketch_of
from graphs import FIXTURE, SAMPLES, Sketch, collect, decibels, kernels, session

import oxq


def both_ways(source, model, feeds):
    return min(decibels(collect(source, feeds), collect(model, feeds, fused=fused)) for fused in (False, True))


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.__name__)
def test_nothing_lies_between_the_blocks_and_any_size_is_right(network):
    s, source = sketch_of(network)
    result = oxq.quantize(source, s.feeds(8, N=2, H=32, W=32), fused_blocks=True)
    onnx.checker.check_model(result.model, full_check=True)
    found = kernels(result.model, fused=True)
    assert {op: found.pop(op, 0) for op in NETWORKS[network]} == NETWORKS[network]
    assert result.report.fused.blocks == sum(NETWORKS[network].values())
    del found["Split"], found["Concat"]
    assert found.keys() <= {"Transpose", "Flatten", "Reshape"} and found.total() <= 2
    for height, width in ((20, 24), (5, 9), (41, 16)):
        assert both_ways(source, result.model, s.feeds(2, N=3, H=height, W=width)) > 33
    (loud,) = s.feeds(1, H=20, W=20)
    assert both_ways(source, result.model, [{"x": 1000 * loud["x"]}]) > 20


@pytest.mark.parametrize("channels", [24, 40, 96])
def test_a_narrow_convnext_on_a_large_picture_is_one_kernel_a_block(channels):
    """There the norm and the GELU take longer than the products: onnxruntime's own are far slower than a Sigmoid."""
    s = Sketch(1, 3, 112, 112)

    def norm(x):
        return s.Transpose(normed(s, s.Transpose(x, perm=[0, 2, 3, 1]), channels), perm=[0, 3, 1, 2])

    x = norm(s.conv(s.x, 3, channels, 2, strides=[2, 2], pads=[0] * 4))
    for _ in range(2):
        y = norm(s.conv(x, channels, channels, 7, group=channels))
        x = s.Add(x, s.conv(gelu(s, s.conv(y, channels, 4 * channels)), 4 * channels, channels))
    x = s.conv(norm(x), channels, 2 * channels, 2, strides=[2, 2], pads=[0] * 4)
    found = kernels(oxq.quantize(s.model(x), s.feeds(2), fused_blocks=True, fast=True).model, fused=True)
    assert found["Mlp"] == 4 and not found.keys() & {"LayerNormalization", "Gelu", "QLinearConv", "Table"}


@pytest.fixture(scope="module")
def fitted():
    s, source = sketch_of(efficient)
    feeds = s.feeds(40, N=1, H=24, W=24)
    return source, feeds, oxq.quantize(source, feeds, fused_blocks=True, point=1)


def test_a_sample_depends_on_neither_its_batch_nor_the_threads(fitted):
    model, x = fitted[2].model, np.float32(np.random.default_rng(0).normal(size=(4, 3, 120, 100)))
    x[1], x[2] = 50 * x[1], np.nan
    whole, shared = collect(model, [{"x": x}], fused=True)[0], session(model, fused=True, intra_op_num_threads=3)
    with ThreadPoolExecutor(3) as pool:
        alone = list(pool.map(lambda index: shared.run(None, {"x": x[index][None]})[0][0], [0, 1, 3] * 8))
    np.testing.assert_array_equal(alone, whole[[0, 1, 3] * 8])
    assert shared.run(None, {"x": x[:0]})[0].shape == (0, 150)


@pytest.mark.parametrize("loops", ["", "plain"])
def test_one_row_on_stored_bytes_is_the_same_as_in_a_batch(loops, tmp_path, monkeypatch):
    """Alone, it reads the 8-bit weights. A batch reads them as floats."""
    monkeypatch.setenv("OXQ_LOOPS", loops)
    s, path = Sketch("N", 64, 6, 6), tmp_path / "plan.json"
    pooled = s.GlobalAveragePool(inverted(s, s.x, 64, 128, 64, 3, s.Relu))
    source = s.model(s.conv(s.swish(s.conv(pooled, 64, 203)), 203, 75))
    oxq.quantize(source, s.feeds(8), fused_blocks=True, skip=["floats"]).save_plan(path)
    path.write_text(path.read_text().replace('"by-pixel"', '"weights"'))
    result, (feed,) = oxq.quantize(source, plan=path), s.feeds(1, N=9)
    assert result.report.fused.integer_layers == 0 and kernels(result.model, fused=True)["Conv"] == 0
    alone = collect(result.model, [{"x": x[None]} for x in feed["x"]], fused=True)
    np.testing.assert_array_equal(np.concatenate(alone), collect(result.model, [feed], fused=True)[0])
    assert decibels(collect(result.model, [feed]), [np.concatenate(alone)]) > 70


def test_a_plan_replays_refits_and_takes_edits(fitted, tmp_path):
    (source, feeds, result), path = fitted, tmp_path / "plan.json"
    result.save_plan(path)
    assert oxq.quantize(source, plan=path).model.graph == result.model.graph
    integer = result.report.fused.integer_layers
    assert oxq.quantize(source, feeds, plan=path, refit=True).report.fused.integer_layers == integer > 0
    plan = json.loads(path.read_text())
    next(node for node in plan["nodes"].values() if node["precision"] == "by-pixel")["precision"] = "float"
    path.write_text(json.dumps(plan))
    assert oxq.quantize(source, plan=path).report.fused.integer_layers == integer - 1


def test_diff_and_inspect_run_it_with_the_library(fitted):
    source, feeds, result = fitted
    diff, inspection = oxq.diff(source, result.model, feeds[:12], layers=True), oxq.inspect(result.model)
    assert diff.fused.blocks == inspection.fused.blocks == 6
    assert len(diff.layers.rows) >= 5 and min(row.sqnr_db for row in diff.layers.rows) > 25
    assert "6 of them are blocks" in str(inspection)


def test_a_budget_is_met_with_the_library(fitted):
    source, feeds, fastest = fitted
    least = fastest.report.fused.sqnr_db + 6
    model = oxq.quantize(source, feeds, fused_blocks=True, min_sqnr=least, point=1).model
    assert both_ways(source, model, feeds) > least


def test_a_tensor_that_is_read_elsewhere_ends_a_block_and_a_layer_that_is_kept_float_gets_its_own():
    s = Sketch("N", 16, 12, 12)
    hidden = s.Relu(s.conv(s.x, 16, 64))
    y = s.Conv(s.Relu(s.conv(hidden, 64, 64, 3, group=64)), s.filters(16, 64, 1, 1), name="last")
    source = s.model(y, hidden)
    model = oxq.quantize(source, s.feeds(8), fused_blocks=True, keep_float=["last"]).model
    found = kernels(model, fused=True)
    assert (found["Block"], found["Conv"], found["ReorderInput"]) == (3, 0, 0)
    (last,) = (each for each in model.graph.initializer if each.dims == [16, 64, 1, 1])
    assert last.data_type == onnx.TensorProto.FLOAT
    feeds = s.feeds(2)
    assert decibels(collect(source, feeds, 1), collect(model, feeds, 1, fused=True)) > 35


@pytest.mark.parametrize("io", ["float", "uint8"])
def test_a_float_conv_between_codes_is_a_block_too(io, tmp_path):
    s = Sketch("N", 32, 14, 14)

    def on_codes(x):
        line = s.Relu(s.conv(s.Reshape(x, [-1, 32, 196]), 32, 32, 3, rank=1))
        return s.Reshape(line, [-1, 32, 14, 14])

    y = on_codes(inverted(s, s.x, 32, 96, 32, 3, s.Relu))
    source = s.model(on_codes(s.Relu(s.Conv(y, s.filters(32, 32, 1, 1), name="kept"))))
    result = oxq.quantize(source, s.feeds(16), fused_blocks=True, fast=True, keep_float=["kept"], io=io)
    found = kernels(result.model, fused=True)
    assert (found["Block"], found["QLinearConv"], found["Conv"], found["FusedConv"]) == (2, 2, 0, 0)
    assert min(result.report.sqnr_db, result.report.fused.sqnr_db) > 25
    result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(source, plan=tmp_path / "plan.json").model.graph == result.model.graph


def test_gains_keep_quiet_channels_that_matter():
    s, loud = Sketch("N", 64, 8, 8), np.geomspace(0.01, 10, 64).reshape(-1, 1, 1)
    source = s.model(s.Conv(s.x, s.filters(64, 64, 1, 1) / loud))
    feeds = [{"x": np.float32(feed["x"] * loud)} for feed in s.feeds(20)]
    result = oxq.quantize(source, feeds[:16], fused_blocks=True, skip=["floats"])
    assert result.report.fused.integer_layers == 1 and both_ways(source, result.model, feeds[16:]) > 33


def test_what_fits_no_block_is_quantized_as_usual():
    s = Sketch("N", 32, 14, 14)
    y = inverted(s, s.x, 32, 96, 32, 3, s.Relu)
    y = s.Reshape(y, [-1, 32, 196])
    for _ in range(3):
        y = s.Relu(s.conv(y, 32, 32, 3, rank=1))
    result = oxq.quantize(s.model(y), s.feeds(8), fused_blocks=True, fast=True)
    assert kernels(result.model, fused=True)["QLinearConv"] == 3
    s = Sketch("N", 8, 40)
    result = oxq.quantize(s.model(s.conv(s.x, 8, 16, 3, rank=1)), s.feeds(8), fused_blocks=True, fast=True)
    assert "made no block" in " ".join(result.report.notices) and result.report.kernels.integer == 1


def test_the_default_says_where_blocks_would_help(fixture_result):
    assert "--fused-blocks" in " ".join(fixture_result.report.notices)
    result = oxq.quantize(FIXTURE, np.load(SAMPLES)[:40], fused_blocks=True, io="uint8")
    assert result.report.fused.sqnr_db > 25 and "--fused-blocks" not in " ".join(result.report.notices)
