"""Overrides, config files, and users' own patterns."""

import json

import numpy as np
import onnx
import pytest
from graphs import Sketch, collect, kernels, quantized, reasons
from onnx import numpy_helper

import oxq
from oxq import Claim, Need, Override


def network():
    s = Sketch("N", 4, 6, 6)
    x = s.Conv(s.x, s.filters(8, 4, 3, 3), name="stem/conv")
    x = s.Relu(s.BatchNormalization(x, *np.ones((4, 8)) * [[1], [0.1], [0], [1]], name="stem/bn"), name="stem/relu")
    x = s.GlobalAveragePool(s.swish(s.conv(x, 8, 8, name="body[0]")), name="pool")
    return s, s.Add(s.MatMul(s.Flatten(x), s.filters(3, 8).T, name="head"), s.normal(3))


def result_of(least_db=25, **options):
    s, y = network()
    return quantized(s, y, least_db=least_db, **options)


def grids(model):
    """The scale and zero point of each Q, by the node that it was made for."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    nodes = [node for node in model.graph.node if node.op_type == "QuantizeLinear" and node.input[0] != "x"]
    return {node.name.partition("/Quantize")[0]: tuple(stored[name] for name in node.input[1:]) for node in nodes}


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


def swish_pattern(name="mine", **settings):
    @oxq.pattern(name, "Mul")
    def find(graph, node):
        gate = graph.producer(node.inputs[1], "Sigmoid")
        return Claim([gate, node], **settings) if gate else "no Sigmoid"

    return find


def test_a_pattern_can_leave_its_inside_alone():
    result = result_of(patterns=[swish_pattern(need=Need.NEVER, reason="it is delicate")])
    assert "QLinearSigmoid" not in kernels(result.model)
    assert result.report.patterns["mine"] == 1
    assert "it is delicate" in reasons(result.report)


def test_a_pattern_can_name_a_block_for_overrides():
    assert result_of(patterns=[swish_pattern()]).model.graph == result_of().model.graph
    assert "QLinearMul" not in kernels(result_of(patterns=[swish_pattern()], keep_float=["mine_1"]).model)


def test_a_claim_inside_a_squeeze_excite_nests_and_leaves_no_idle_rounding():
    floats = oxq.pattern("mine", "Gemm", "Sigmoid")(lambda graph, node: Claim([node], Need.NEVER))
    s = Sketch("N", 8, 6, 6)
    gate = s.Reshape(s.Sigmoid(s.dense(s.Flatten(s.GlobalAveragePool(s.x)), 8, 8)), [-1, 8, 1, 1])
    result = quantized(s, s.Mul(s.x, gate), patterns=[floats], keep_float=["Mul", "*Pool"], least_db=100)
    assert [block.parent for block in result.report.blocks if block.pattern == "mine"] == ["squeeze-excite_1"] * 2


def test_a_pattern_can_quantize_only_its_output():
    s = Sketch("N", 4, 6, 6)
    result = quantized(s, s.swish(s.conv(s.x, 4, 8)), patterns=[swish_pattern(need=Need.OUTPUT)])
    assert "QLinearSigmoid" not in kernels(result.model)
    assert len(np.unique(np.concatenate(collect(result.model, s.feeds())))) <= 256
    assert result.model.graph.node[-2].op_type == "QuantizeLinear"


@pytest.mark.parametrize("fixed", [None, (-12.8, 12.7)])
def test_a_pattern_can_share_or_fix_a_scale(fixed):
    @oxq.pattern("sum", "Add")
    def same_scale(graph, node):
        return Claim([node], ranges={node.inputs[0]: node.inputs[1], **({node.inputs[1]: fixed} if fixed else {})})

    s = Sketch("N", 4, 6, 6)
    result = quantized(
        s, s.Add(s.conv(s.x, 4, 8, name="a"), s.conv(s.x, 4, 8, gain=2, name="b")), patterns=[same_scale], least_db=25
    )
    found = grids(result.model)
    assert found["a"] == found["b"]
    assert not fixed or found["b"] == (pytest.approx(0.1), 128)
    assert result.report.kernels.round_trips == 2


def replacing(op, replacement):
    return oxq.pattern("swap", op)(
        lambda graph, node: Claim([node], replacement=lambda build: replacement(build, graph, node))
    )


def test_a_pattern_can_replace_a_subgraph():
    s = Sketch("N", 4, 6, 6)
    y = s.conv(s.Pow(s.conv(s.x, 4, 8), 2.0), 8, 4)
    result = quantized(
        s,
        y,
        patterns=[replacing("Pow", lambda build, _, node: build.op("Mul", node.inputs[0], node.inputs[0]))],
        least_db=24,
    )
    assert (kernels(result.model)["QLinearMul"], result.report.kernels.round_trips) == (1, 2)


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda build, _, node: build.op("Conv", *node.inputs[:2]), "hold 40 weights, and it holds 32"),
        (
            lambda build, graph, node: build.op(
                "Conv", node.inputs[0], 2 * graph.constants[node.inputs[1]], node.inputs[2]
            ),
            r"changes the float result by up to \d",
        ),
        (lambda build, _, node: 1 / 0, "ZeroDivisionError"),
        (lambda build, _, node: None, "returned None"),
    ],
)
def test_a_replacement_that_loses_a_weight_or_changes_the_result_is_refused(replacement, message):
    s = Sketch("N", 4, 6, 6)
    with pytest.raises(oxq.OxqError, match=f"replacement by 'swap'.*{message}"):
        quantized(s, s.Relu(s.conv(s.x, 4, 8)), patterns=[replacing("Conv", replacement)])


def test_of_two_patterns_that_overlap_the_earlier_wins():
    s, y = network()
    later = oxq.pattern("later", "GlobalAveragePool")(
        lambda graph, node: Claim([graph.producer(node.inputs[0]), node], Need.NEVER)
    )
    inspection = oxq.inspect(s.model(y), patterns=[swish_pattern("earlier"), later])
    assert ("earlier" in inspection.patterns, "later" in inspection.patterns, inspection.float_nodes) == (
        True,
        False,
        [],
    )
    assert [miss.pattern for miss in inspection.near_misses if "'earlier'" in miss.reason] == ["later"]


PLUGIN = """
import oxq

@oxq.pattern("pooling", "GlobalAveragePool")
def pooling(graph, node):
    return oxq.Claim([node], oxq.Need.NEVER, "the plugin says so")
"""


def test_patterns_come_from_plugin_files_and_entry_points(command, tmp_path):
    s, y = network()
    onnx.save(s.model(y), tmp_path / "model.onnx")
    (tmp_path / "mine.py").write_text(PLUGIN)
    assert "the plugin says so" in command("inspect", "model.onnx", "--plugin", "mine.py").stdout
    with pytest.raises(oxq.OxqError, match=r"Cannot load the plugin .*gone\.py"):
        oxq.inspect(s.model(y), plugin=[tmp_path / "gone.py"])
    (tmp_path / "mine-1.0.dist-info").mkdir()
    (tmp_path / "mine-1.0.dist-info/METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (tmp_path / "mine-1.0.dist-info/entry_points.txt").write_text("[oxq.patterns]\npooling = mine:pooling\n")
    assert "the plugin says so" in command("inspect", "model.onnx").stdout
