"""Users' own patterns."""

import numpy as np
import onnx
import pytest
from cases import grids, network, result_of
from graphs import Sketch, collect, kernels, quantized, reasons

import oxq
from oxq import Claim, Need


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


@pytest.mark.parametrize(
    "fields",
    [{"ranges": [1]}, {"ranges": {1: (0, 1)}}, {"need": "always"}, {"name": 3}, {"reason": None}, {"replacement": 1}],
)
def test_a_malformed_claim_is_an_error_that_names_the_field(fields):
    s = Sketch("N", 8)
    mine = oxq.pattern("mine", "Relu")(lambda graph, node: oxq.Claim([node], **fields))
    with pytest.raises(oxq.OxqError, match=f"The pattern 'mine'.* {next(iter(fields))} "):
        oxq.inspect(s.model(s.Relu(s.dense(s.x, 8, 8))), patterns=[mine])
