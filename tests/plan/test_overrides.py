"""Overrides, by keyword or from a config file."""

import json

import numpy as np
import onnx
import pytest
from cases import grids, network, result_of
from graphs import Sketch, collect, kernels, quantized, reasons

import oxq
from oxq import Override


@pytest.mark.parametrize(
    ("glob", "floats"),
    [
        ("stem/bn", ["stem/conv"]),
        ("stem/*", ["stem/conv"]),
        ("BatchNormalization", ["stem/conv"]),
        ("body[0]", ["body[0]"]),
        ("Conv", ["stem/conv", "body[0]"]),
        ("MatMul", ["head"]),
        ("conv-bn_2", ["body[0]"]),
        ("swish", []),
    ],
)
def test_keep_float_takes_the_users_names_op_types_and_blocks(glob, floats):
    report = result_of(keep_float=[glob]).report
    assert [node.name for node in report.float_nodes if node.op in ("Conv", "Gemm")] == floats
    assert (report.kernels.integer, report.kernels.total) == (3 - len(floats), 3)
    assert glob in reasons(report)


def test_a_glob_that_matches_nothing_gets_the_nearest_name():
    with pytest.raises(oxq.OxqError, match=r"matches no node.*Did you mean 'stem/conv'"):
        result_of(keep_float=["stem/cnv*"])


def test_the_later_override_wins():
    report = result_of(overrides=[Override("*", "float"), Override("body*", "8-bit")]).report
    assert report.kernels.integer == 1


def test_16_bit_activations():
    plain, wide = result_of(fast=True), result_of(fast=True, overrides=[Override("conv-bn_2", "16-bit")])
    assert wide.report.opset == 21
    assert {zero.dtype.name for name, (_, zero) in grids(wide.model).items() if "body" in name} == {"uint16"}
    assert wide.report.kernels.integer == 2
    assert "at this width" in reasons(wide.report)
    assert not [warning for warning in wide.report.warnings if "planned" in warning]
    everything = result_of(fast=True, activation_bits=16)
    assert everything.report.sqnr_db > plain.report.sqnr_db + 1


def test_per_tensor_weights():
    def scale_counts(model):
        stored = {tensor.name: tensor for tensor in model.graph.initializer}
        weights = [
            n
            for n in model.graph.node
            if n.input[0] in stored and stored[n.input[0]].data_type == onnx.TensorProto.INT8
        ]
        return [int(np.prod(stored[node.input[1]].dims)) for node in weights]

    result = result_of(overrides=[Override("stem/conv", per_tensor_weights=True)])
    assert [count == 1 for count in scale_counts(result.model)] == [True, False, False]
    assert (result.report.kernels.integer, result.report.kernels.saturating) == (3, 0)


def test_a_fixed_range():
    result = result_of(overrides=[Override("conv-bn_1", range=(0, 10.2))])
    assert grids(result.model)["stem/conv"] == (pytest.approx(0.04), 0)
    assert result.report.kernels.round_trips == 1


def test_range_methods():
    s = Sketch("N", 4, 64, 64)
    model = s.model(s.conv(s.conv(s.x, 4, 4, name="first"), 4, 4))
    x = s.rng.laplace(0, 1, (30, 4, 64, 64)).astype(np.float32)
    values = np.concatenate(collect(s.model("first:0"), [{"x": x}]))

    def span(**settings):
        result = oxq.quantize(model, x, fast=True, overrides=[Override("first", **settings)])
        return 255 * grids(result.model)["first"][0]

    assert span(range_method="min-max") == pytest.approx(np.ptp(values), rel=0.1)
    assert span(range_method="percentile", percentile=99) == pytest.approx(
        np.ptp(np.percentile(values, [1, 99])), rel=0.06
    )
    assert span(range_method="percentile", percentile=99) < span(range_method="search") < span(range_method="min-max")


def test_whether_a_pools_output_is_quantized():
    unrounded = result_of(overrides=[Override("pool", quantize_pool_output=False)])
    assert {"GlobalAveragePool", "Gemm"} <= kernels(unrounded.model).keys()
    s = Sketch("N", 4, 6, 6)
    y = s.AveragePool(s.conv(s.x, 4, 8), kernel_shape=[2, 2])
    assert "QLinearAveragePool" not in kernels(quantized(s, y).model)
    assert "QLinearAveragePool" in kernels(
        quantized(s, y, overrides=[Override("*Pool", quantize_pool_output=True)]).model
    )


CONFIG = """
data = "x.npy"
output = "out.onnx"
fast = true
keep-float = "head"
min_speedup = 0.001

[[overrides]]
match = "stem/*"
range = [0, 10.2]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_is_the_same_as_its_options(command, tmp_path, encoding):
    s, y = network()
    (tmp_path / "job").mkdir()
    onnx.save(model := s.model(y), tmp_path / "model.onnx")
    np.save(tmp_path / "job/x.npy", x := s.feeds(1, N=8)[0]["x"])
    (tmp_path / "job/oxq.toml").write_text(CONFIG, encoding, newline="\r\n")
    config = oxq.Config(fast=True, keep_float=["head"], overrides=[Override("stem/*", range=(0, 10.2))])
    expected = oxq.quantize(model, x, config=config).model
    assert oxq.quantize(model, config=tmp_path / "job/oxq.toml").model == expected
    recorded = {entry.key: entry.value for entry in expected.metadata_props}
    assert recorded["oxq.version"] == oxq.__version__
    overrides = [{"match": "stem/*", "range": [0, 10.2]}]
    assert json.loads(recorded["oxq.options"]) == {
        "target": "cpu",
        "fast": True,
        "keep_float": ["head"],
        "overrides": overrides,
    }
    if encoding == "utf-8":
        assert command("quantize", "model.onnx", "--config", "job/oxq.toml").returncode == 0
        assert onnx.load(tmp_path / "job/out.onnx") == expected
        assert command("diff", "model.onnx", "job/out.onnx", "--config", "job/oxq.toml").returncode == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fsat = true", "Unknown key 'fsat'.*Did you mean 'fast'"),
        ('[[overrides]]\nmatch = "*"\nprecison = "float"', "Did you mean 'precision'"),
        ('[[overrides]]\nmatch = "*"\nprecision = "16bit"', "Did you mean '16-bit'"),
        ('[[overrides]]\nprecision = "float"', "match is ''"),
        ('[overrides]\nmatch = "*"', r"\[\[overrides\]\]"),
        ('fast = "yes"', "True or False"),
        ("fast = ", "not valid TOML"),
    ],
)
def test_bad_config_files(tmp_path, text, message):
    (tmp_path / "oxq.toml").write_text(text)
    with pytest.raises(oxq.OxqError, match=message):
        result_of(config=tmp_path / "oxq.toml")


@pytest.mark.parametrize(
    ("override", "said"),
    [
        (Override("PRelu", "8-bit"), "cannot make PRelu"),
        (Override("PRelu", per_tensor_weights=True), "matches no layer"),
        (Override("Sin", range_method="search"), "none of its tensors is rounded"),
        (Override("Conv"), "sets nothing"),
        (Override("Conv", "8-bit", per_tensor_weights=True, range_method="search"), None),
    ],
)
def test_an_override_that_comes_to_nothing_is_a_warning(override, said):
    s = Sketch("N", 8, 6, 6)
    model = s.model(s.Sin(s.Cos(s.conv(s.PRelu(s.conv(s.x, 8, 8), s.rng.random((8, 1, 1))), 8, 8))))
    for facts in (
        oxq.quantize(model, s.feeds(2), fast=True, overrides=[override]).report,
        oxq.inspect(model, overrides=[override]),
    ):
        warnings = [line for line in facts.warnings if line.startswith("The override")]
        assert [said in line for line in warnings] == ([True] if said else [])
