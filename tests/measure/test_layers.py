"""`oxq diff --layers`, and the gates for pipelines."""

import json
import shlex
import tomllib
import tracemalloc

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch
from onnx import numpy_helper
from onnxruntime import quantization

import oxq

IMAGES = np.load(SAMPLES)[:8]
CONVS = [node.name for node in onnx.load(FIXTURE).graph.node if node.op_type == "Conv"]


def planted(source, layer, factor, where):
    """A copy in which the scale of one layer's weights, or of its output, is wrong by a factor."""
    model = onnx.ModelProto()
    model.CopyFrom(source)
    nodes, stored = model.graph.node, {tensor.name: tensor for tensor in model.graph.initializer}
    conv = next(node for node in nodes if node.op_type == "Conv" and node.name.startswith(layer))
    if where == "weights":
        targets = [node for node in nodes if node.output[0] == conv.input[1]]
    else:
        scale = next(node for node in nodes if conv.output[0] in node.input).input[1]
        targets = [node for node in nodes if scale in node.input]
    model.graph.initializer.append(
        numpy_helper.from_array(np.float32(factor) * numpy_helper.to_array(stored[targets[0].input[1]]), "bad")
    )
    for node in targets:
        node.input[1] = "bad"
    return model


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    class Reader(quantization.CalibrationDataReader):
        images = iter(np.load(SAMPLES)[:32, None])

        def get_next(self):
            return next(({"image": image} for image in self.images), None)

    path = tmp_path_factory.mktemp("theirs") / "model.onnx"
    quantization.quantize_static(
        onnx.load(FIXTURE),
        path,
        Reader(),
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )
    return onnx.load(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index", "factor", "where"), [(1, 3, "weights"), (3, 0.3, "weights"), (4, 24, "output"), (6, 0.1, "output")]
)
@pytest.mark.parametrize("tool", ["oxq", "onnxruntime"])
def test_a_planted_bad_scale_ranks_first(fixture_result, theirs, tool, index, factor, where):
    model = planted(fixture_result.model if tool == "oxq" else theirs, CONVS[index], factor, where)
    layers = oxq.diff(FIXTURE, model, IMAGES, layers=True).layers
    assert layers.culprits[0].name == CONVS[index]
    assert layers.culprits[0].harm_db < layers.culprits[1].harm_db - 3
    if where == "output":
        assert ("clips" if factor < 1 else "so wide") in layers.culprits[0].cause


def test_a_few_values_that_are_clipped_by_far_are_named_as_the_cause():
    s = Sketch("N", 8, 8, 8)
    model = s.model(s.conv(s.Relu(s.Mul(y := s.conv(s.x, 8, 8), s.Mul(y, y))), 8, 8))
    samples = np.random.default_rng(0).uniform(-1, 1, (8, 8, 8, 8)).astype(np.float32)
    result = oxq.quantize(model, samples, fast=True)
    samples[0, :, 4, 4] = 30
    layers = oxq.diff(model, result.model, samples[:4], layers=True).layers
    assert "a few large values" in layers.culprits[0].cause and layers.culprits[0].match


def test_tensors_with_equal_scales_do_not_share_one():
    s = Sketch("N", 4, 6, 6)
    x = s.x
    for _ in range(3):
        x = s.Clip(s.conv(x, 4, 4, gain=20.0), 0.0, 6.0)
    graph = oxq.quantize(s.model(x), s.feeds(), fast=True).model.graph
    scales = [node.input[1] for node in graph.node if node.op_type == "QuantizeLinear"]
    values = {float(numpy_helper.to_array(tensor)) for tensor in graph.initializer if tensor.name in scales}
    assert (len(set(scales)), len(values)) == (4, 2)


def test_every_layer_is_paired_with_its_figures(fixture_result):
    diff = oxq.diff(FIXTURE, fixture_result.model, IMAGES, layers=True)
    rows = diff.layers.rows
    assert diff.layers.unpaired == []
    assert [row.name for row in rows if row.op == "Conv"] == CONVS
    assert rows[0].sqnr_db == pytest.approx(rows[0].own_sqnr_db)
    assert rows[-1].sqnr_db == pytest.approx(diff.sqnr_db, abs=0.1)
    assert rows[-1].own_sqnr_db > rows[-1].sqnr_db + 5
    assert all(row.integer and row.own_sqnr_db > 25 for row in rows)
    assert all(
        row.clipped < 1 and 30 < row.codes_used <= 256 and row.float_ms > 0 and row.int8_ms > 0
        for row in rows
        if row.op == "Conv"
    )
    assert {row.block for row in rows} == {None, "inverted-bottleneck_1", "inverted-bottleneck_2"}
    assert sum(row.int8_ms for row in rows) == pytest.approx(sum(diff.layers.int8_kernel_ms.values()))


def test_the_printed_option_mends_the_culprit(fixture_result):
    culprit = oxq.diff(FIXTURE, fixture_result.model, IMAGES, layers=True).layers.culprits[0]
    flag, name = shlex.split(culprit.mend)
    assert flag == "--keep-float"
    report = oxq.quantize(FIXTURE, SAMPLES, samples=24, keep_float=[name], layers=True).report
    row = next(row for row in report.layers.rows if row.name == culprit.name)
    assert not row.integer
    assert row.harm_db > culprit.harm_db + 1

    clipping = planted(fixture_result.model, CONVS[6], 0.1, "output")
    mend = oxq.diff(FIXTURE, clipping, IMAGES, layers=True).layers.culprits[0].mend
    (table,) = tomllib.loads(mend.removesuffix(" in --config"))["overrides"]
    assert oxq.Override(**table) == oxq.Override(CONVS[6], range_method="min-max")


def loud_network():
    s = Sketch("N", 32, 32, 3)
    loud = np.geomspace(0.05, 5, 24)
    x = s.Transpose(s.x, perm=[0, 3, 1, 2])
    x = s.Conv(x, s.filters(24, 3, 3, 3) * loud.reshape(-1, 1, 1, 1), name="first")
    x = s.swish(s.Transpose(x, perm=[0, 2, 3, 1]))
    x = s.Conv(
        s.Transpose(s.Mul(x, 2.0), perm=[0, 3, 1, 2]),
        s.filters(24, 1, 3, 3) / loud.reshape(-1, 1, 1, 1),
        group=24,
        name="second",
    )
    return s, s.model(s.conv(s.Relu(x), 24, 4, name="third"))


def test_tensors_pair_through_folding_layouts_padding_and_gains():
    s, model = loud_network()
    result = oxq.quantize(model, s.feeds(4), layers=True)
    assert "gains" in result.report.steps
    assert {"pad_channels", "pack_pixels"} & result.report.rewrites.keys()
    assert [row.name for row in result.report.layers.rows] == ["first", "second", "third"]
    assert min(row.sqnr_db for row in result.report.layers.rows) > 25


def test_another_tools_rescaled_channels_and_unpaired_layers_are_said():
    def build(gains, name):
        s = Sketch("N", 4, 8, 8)
        x = s.Relu(s.Conv(s.x, s.filters(8, 4, 1, 1) / gains.reshape(-1, 1, 1, 1), name="first"), name="relu")
        x = s.Conv(x, s.filters(8, 8, 1, 1) * gains.reshape(1, -1, 1, 1), name=name)
        return s, s.model(s.conv(x, 8, 4, name="third"))

    (s, model), (_, other) = build(np.ones(8), "second"), build(np.geomspace(0.1, 10, 8), "renamed")
    diff = oxq.diff(model, other, s.feeds(2), layers=True)
    assert diff.layers.unpaired == ["second"]
    assert "gains were estimated" in diff.notices[0]
    assert min(row.sqnr_db for row in diff.layers.rows) > 80
    assert "Unpaired" in str(diff)


@pytest.mark.parametrize("options", [{}, {"io": "uint8"}, {"target": "qnn"}], ids=str)
def test_scalars_can_be_traced(options):
    s = Sketch("N", 4, 6, 6)
    model = s.model(s.ReduceMean(s.conv(s.Mul(s.x, s.input("gain")), 4, 8, name="layer"), keepdims=0))
    feeds = [{"x": s.normal(1, 4, 6, 6), "gain": np.array(1.5)} for _ in range(4)]
    rows = oxq.quantize(model, feeds, layers=True, **options).report.layers.rows
    assert next(row for row in rows if row.name == "layer").sqnr_db > 30


def test_shapes_that_depend_on_values_can_be_traced():
    s = Sketch(1, 3, 8, 8)
    rows = s.Transpose(s.Reshape(s.conv(s.x, 3, 4, 3, name="layer"), [4, 64]))
    kept = s.Compress(rows, s.Greater(s.ReduceMax(rows, axes=[1], keepdims=0), 0.6), axis=0)
    layers = oxq.quantize(s.model(s.dense(kept, 4, 4)), s.feeds(), layers=True).report.layers
    assert (layers.rows[0].name, layers.rows[0].sqnr_db > 30) == ("layer", True)


@pytest.mark.slow
def test_memory_stays_flat_as_samples_grow():
    s = Sketch("N", 4, 64, 64)
    model = s.model(s.conv(s.Relu(s.conv(s.x, 4, 16)), 16, 2))
    other, peaks = oxq.quantize(model, s.feeds(1), fast=True).model, []
    for count in (4, 48, 300):
        tracemalloc.start()
        oxq.diff(model, other, (s.rng.random((4, 64, 64), np.float32) for _ in range(count)), layers=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_saturating_weights_and_a_wrong_fusion_are_warned_of():
    s = Sketch(1, 4)

    def rounded(x):
        return s.DequantizeLinear(s.QuantizeLinear(x, 0.05, np.uint8(128)), 0.05, np.uint8(128))

    # onnxruntime's Gemm takes the bias to be at the product of the two scales, whatever the model says.
    weights, bias = (
        s.DequantizeLinear(np.full((4, 4), 100, np.int8), 0.001, np.int8(0)),
        s.DequantizeLinear(np.full(4, 3000, np.int32), 0.001),
    )
    quantized = s.model(rounded(s.Gemm(rounded(s.x), weights, bias)))
    plain = Sketch(1, 4)
    model = plain.model(
        plain.Gemm(plain.x, np.full((4, 4), 0.1), np.full(4, 3.0), name=quantized.graph.output[0].name[:-2])
    )
    warnings = " ".join(oxq.diff(model, quantized, s.feeds(4)).warnings)
    assert "1 kernels can saturate" in warnings
    assert "run node by node" in warnings


@pytest.mark.parametrize(
    ("flags", "missed"),
    [
        (["--min-sqnr", "10", "--min-agreement", "50", "--min-speedup", "0.001"], None),
        (["--min-sqnr", "90"], r"'logits' has 3"),
        (["--min-speedup", "1000"], "the speed is"),
    ],
)
def test_gates_set_the_exit_status_and_json_stays_alone(command, tmp_path, fixture_result, flags, missed):
    fixture_result.save(tmp_path / "int8.onnx")
    done = command("diff", FIXTURE, "int8.onnx", "--data", SAMPLES, "--samples", "20", "--json", "-", *flags)
    facts = json.loads(done.stdout, parse_constant=pytest.fail)
    assert (done.returncode, facts["schema_version"], len(facts["shortfalls"])) == (bool(missed), 1, bool(missed))
    assert missed in done.stderr if missed else not done.stderr


def test_a_gate_holds_for_every_output_and_nan_misses_it():
    def model(*factors):
        s = Sketch("N", 3)
        return s.model(*(s.Mul(s.x, np.array(factor)) for factor in factors))

    x = np.eye(3) + 1
    diff = oxq.diff(model(1e3, [1.0, 1, 1]), model(1e3, [9.0, 1, 1]), x, min_sqnr=20, min_agreement=90)
    assert diff.sqnr_db > 20
    assert diff.shortfalls == ["'mul1:0' has -13.3 dB, not 20", "'mul1:0' agrees on 33.3%, not 90"]
    for factor, missed in ((np.nan, 1), (2.0, 0)):
        diff = oxq.diff(model(2.0), model(factor), x, min_sqnr=20, layers=True)
        assert len(json.loads(diff.to_json(), parse_constant=pytest.fail)["shortfalls"]) == missed
        assert "nan" not in diff.to_html().split("<body>")[1]
