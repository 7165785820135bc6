"""Other CPUs and other runtimes."""

import os

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch, collect, decibels, kernels
from onnx import numpy_helper
from onnxruntime import GraphOptimizationLevel

import oxq
from oxq.config import TARGET_NAMES
from oxq.targets import TARGETS

LITERAL = {"graph_optimization_level": GraphOptimizationLevel.ORT_DISABLE_ALL}
IMAGES = np.load(SAMPLES)[:30]


def broken_rules(result):
    """Every warning but that a few samples prove nothing, and that a tiny model grows."""
    return [
        warning
        for warning in result.report.warnings
        if not warning.startswith(("Fidelity is unproven", "The result is"))
    ]


def mixed():
    """A stem that the CPU rewrites would repack, a residual, hard-swish, a ConvTranspose, a LayerNorm and a Softmax."""
    s = Sketch("N", 3, 16, 16)
    x = s.Relu(s.conv(s.x, 3, 24, 3, strides=[2, 2]))
    x = s.Add(x, s.conv(s.HardSwish(s.conv(s.Relu(s.conv(x, 24, 24, 3, group=24)), 24, 24)), 24, 24))
    x = s.ConvTranspose(x, s.filters(24, 8, 2, 2), s.normal(8), strides=[2, 2])
    x = s.LayerNormalization(
        s.Flatten(s.MaxPool(s.Tanh(x), kernel_shape=[4, 4], strides=[4, 4])), np.ones(128), s.normal(128, spread=0.1)
    )
    return s.model(s.Softmax(s.dense(x, 128, 20))), np.concatenate([feed["x"] for feed in s.feeds(7)])


def cases():
    return [(onnx.load(FIXTURE), IMAGES), mixed()]


def literal_sqnr(model, other, samples):
    feeds = [{model.graph.input[0].name: x[None]} for x in samples]
    return decibels(collect(model, feeds), collect(other, feeds, **LITERAL))


def zero_points(model, op):
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return [stored[node.input[2]] for node in model.graph.node if node.op_type == op and len(node.input) > 2]


def assert_plain(result):
    """No op works on codes, and nothing is there for onnxruntime's CPU kernels."""
    nodes = result.model.graph.node
    codes = {node.output[0] for node in nodes if node.op_type == "QuantizeLinear"}
    assert {node.op_type for node in nodes if codes & set(node.input)} == {"DequantizeLinear"}
    assert not result.report.rewrites
    assert not {"Min", "Tile"} & {node.op_type for node in nodes}


@pytest.mark.parametrize("target", ["vnni", "arm64"])
def test_full_range_targets_are_judged_without_saturation_and_warn_of_it(target):
    result = oxq.quantize(FIXTURE, IMAGES, target=target)
    assert result.report.kernels.saturating > 0
    assert result.report.sqnr_db == pytest.approx(literal_sqnr(onnx.load(FIXTURE), result.model, IMAGES), abs=1.5)
    saturates_here = oxq.diff(FIXTURE, result.model, IMAGES).sqnr_db < result.report.sqnr_db - 0.01
    warnings = " ".join(result.report.warnings)
    assert "without VNNI" in warnings
    assert ("This CPU would saturate" in warnings) == saturates_here


@pytest.mark.parametrize(("model", "samples"), cases(), ids=["fixture", "mixed"])
def test_openvino_runs_every_layer_in_int8(model, samples):
    before = dict(os.environ)
    result = oxq.quantize(model, samples, target="openvino")
    assert os.environ.get("CI") == before.get("CI")
    assert_plain(result)
    assert result.report.proof == "run on OpenVINO"

    import openvino

    compiled = openvino.Core().compile_model(
        openvino.Core().read_model(result.model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    infos = [op.get_rt_info() for op in compiled.get_runtime_model().get_ordered_ops()]
    layers = [
        i["runtimePrecision"].astype(str)
        for i in infos
        if i["layerType"].astype(str) in ("Convolution", "FullyConnected")
    ]
    assert len(layers) >= 5 and set(layers) <= {"u8", "i8"}
    want = collect(model, [{model.graph.input[0].name: samples}])
    assert decibels(want, [compiled(samples)[0]]) == pytest.approx(result.report.sqnr_db, abs=1)
    assert result.report.sqnr_db > 25
    assert oxq.inspect(result.model, target="openvino").kernels == result.report.kernels


@pytest.mark.parametrize(("model", "samples"), cases(), ids=["fixture", "mixed"])
def test_tensorrt_gets_symmetric_int8_on_layer_inputs_and_float_biases(model, samples):
    result = oxq.quantize(model, samples, target="tensorrt")
    assert_plain(result)
    points = zero_points(result.model, "QuantizeLinear") + zero_points(result.model, "DequantizeLinear")
    assert {(point.dtype.name, point.any()) for point in points} == {("int8", False)}
    writers = {node.output[0]: node.op_type for node in result.model.graph.node}
    for node in result.model.graph.node:
        sources = [writers.get(name) for name in node.input]
        if node.op_type in ("Conv", "ConvTranspose", "Gemm"):
            assert sources in (["DequantizeLinear"] * 2, ["DequantizeLinear"] * 2 + [None])
        elif node.op_type == "Add" and "Conv" in sources:
            assert sorted(sources) == ["Conv", "DequantizeLinear"]
    assert (result.report.speed, broken_rules(result)) == (None, [])
    assert "not run on TensorRT" in str(result.report).replace("\n" + " " * 14, " ")
    assert literal_sqnr(model, result.model, samples) == pytest.approx(result.report.sqnr_db, abs=0.5)
    assert result.report.sqnr_db > 24


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(("model", "samples"), cases(), ids=["fixture", "mixed"])
def test_qnn_gets_the_whole_graph_on_fixed_shapes(model, samples, bits):
    result = oxq.quantize(model, samples, target="qnn", activation_bits=bits)
    assert_plain(result)
    graph = result.model.graph
    assert [value.type.tensor_type.shape.dim[0].dim_value for value in (*graph.input, *graph.output)] == [1, 1]
    assert {point.dtype.name for point in zero_points(result.model, "QuantizeLinear")} == {f"uint{bits}"}
    readers = {name: node.op_type for node in graph.node for name in node.input}
    ops = [node for node in graph.node if not node.op_type.endswith("Linear")]
    assert {readers.get(node.output[0]) for node in ops} <= {"QuantizeLinear", "Relu"}
    assert broken_rules(result) == []
    assert literal_sqnr(model, result.model, samples) > (20 if bits == 8 else 35)


def test_qnn_can_mix_widths_and_says_what_stays_float():
    model, samples = mixed()
    mix = oxq.quantize(model, samples, target="qnn", fast=True, overrides=[oxq.Override("Softmax", "16-bit")])
    assert broken_rules(mix) == []
    assert {point.dtype.name for point in zero_points(mix.model, "QuantizeLinear")} == {"uint8", "uint16"}
    assert (
        "cannot run it in integers"
        in oxq.quantize(model, samples, target="qnn", fast=True, keep_float=["Softmax"]).report.warnings[0]
    )


@pytest.mark.parametrize(
    ("made_for", "target", "faults"),
    [
        ("cpu", "tensorrt", ["not int8 with zero point 0", "works on codes"]),
        ("tensorrt", "qnn", ["float operand", "free size"]),
    ],
)
def test_the_checkers_reject_what_was_made_for_another_target(made_for, target, faults):
    model = oxq.quantize(FIXTURE, IMAGES, target=made_for, fast=True).model
    warnings = " ".join(oxq.inspect(model, target=target).warnings)
    assert [fault for fault in faults if fault not in warnings] == []


@pytest.mark.parametrize("target", ["openvino", "tensorrt", "qnn"])
def test_a_budget_holds_for_the_figure_that_is_reported(target):
    model, samples = mixed()
    least = oxq.quantize(model, samples, target=target, fast=True).report.sqnr_db + 2.5
    result = oxq.quantize(model, samples, target=target, fast=True, min_sqnr=least)
    assert result.report.sqnr_db >= least
    inspection = oxq.inspect(result.model, target=target)
    assert len(inspection.float_nodes) == inspection.kernels.total - inspection.kernels.integer


def test_a_budget_that_floats_most_layers_holds_on_the_npu():
    model, samples = mixed()
    report = oxq.quantize(model, samples, target="qnn", fast=True, min_sqnr=41).report
    assert report.sqnr_db >= 41 and "conv0" in [node.name for node in report.float_nodes]


def test_qnn_takes_its_batch_from_the_input_shape():
    result = oxq.quantize(FIXTURE, IMAGES, target="qnn", fast=True, input_shape={"image": [4, 28, 28, 1]})
    assert oxq.inspect(result.model, target="qnn").outputs == {"logits": "float32 [4, 10]"}


def test_tensorrt_reads_an_embedding_through_a_dq():
    s = Sketch()
    model = s.model(s.dense(s.Gather(s.normal(500, 16), s.input("x", "N", dtype=np.int64)), 16, 4))
    result = oxq.quantize(model, np.arange(500), target="tensorrt")
    codes = {tensor.name for tensor in result.model.graph.initializer if tensor.data_type == onnx.TensorProto.INT8}
    readers = {node.op_type for node in result.model.graph.node if codes & set(node.input)}
    assert readers == {"QuantizeLinear", "DequantizeLinear"}
    assert result.report.sqnr_db > 30 and result.model.ByteSize() < model.ByteSize() / 2
    cpu_form = oxq.quantize(model, np.arange(500)).model
    assert "reads an int8 constant" in " ".join(oxq.inspect(cpu_form, target="tensorrt").warnings)


def test_qnn_takes_an_embedding():
    s = Sketch()
    model = s.model(s.dense(s.Gather(s.normal(50, 32), s.input("x", "N", 5, dtype=np.int64)), 32, 8))
    assert oxq.quantize(model, s.rng.integers(0, 50, (20, 5)), target="qnn").report.sqnr_db > 30


def test_every_name_that_the_options_offer_has_a_target():
    assert tuple(TARGETS) == TARGET_NAMES


def test_openvino_scales_each_channel_of_a_single_pixel():
    s = Sketch("N", 240, 1, 1)
    model = s.model(s.Mul(s.swish(s.conv(s.x, 240, 10)), s.rng.uniform(1, 4, (1, 10, 1, 1))))
    result = oxq.quantize(model, s.feeds(8), target="openvino", fast=True)
    assert result.report.sqnr_db > 30 and kernels(result.model)["Min"] == 1
