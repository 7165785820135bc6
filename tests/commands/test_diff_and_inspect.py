"""`oxq.diff` and `oxq.inspect`, on oxq's models and on other people's."""

import json

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, LABELS, SAMPLES, Sketch, collect, decibels, kernels, reasons
from onnxruntime import quantization

import oxq


def test_diff_matches_figures_computed_directly(fixture_result):
    feeds, labels = [{"image": image[None]} for image in np.load(SAMPLES)], np.load(LABELS)
    want, got = (np.concatenate(collect(m, feeds)).astype(float) for m in (onnx.load(FIXTURE), fixture_result.model))
    diff = oxq.diff(FIXTURE, fixture_result.model, SAMPLES, labels=LABELS)
    (output,) = diff.outputs
    assert diff.sqnr_db == output.sqnr_db == pytest.approx(decibels([want], [got]))
    assert output.cosine == pytest.approx((want * got).sum() / np.linalg.norm(want) / np.linalg.norm(got))
    assert output.max_error == pytest.approx(np.abs(want - got).max())
    assert output.rmse == pytest.approx(np.sqrt(np.mean((want - got) ** 2)))
    assert output.agreement == pytest.approx(100 * np.mean(want.argmax(1) == got.argmax(1)))
    accuracies = [100 * np.mean(y.argmax(1) == labels) for y in (want, got)]
    assert [diff.labels.float_value, diff.labels.int8_value] == pytest.approx(accuracies)
    assert (diff.float_kernels.integer, diff.kernels.integer, diff.size.float_bytes) == (0, 14, FIXTURE.stat().st_size)
    assert oxq.diff(FIXTURE, FIXTURE, SAMPLES, labels=np.eye(10)[labels]).labels.float_value == pytest.approx(
        accuracies[0]
    )


def scaled_pair(*factors, width=1):
    s = Sketch("N", width)
    return s.model(*(s.Mul(s.x, factor) for factor in factors))


def test_the_top_level_sqnr_covers_all_outputs():
    diff = oxq.diff(scaled_pair(1.0, 10.0), scaled_pair(1.1, 10.0), np.full((5, 1), 3.0))
    assert [output.sqnr_db for output in diff.outputs] == pytest.approx([20, np.inf], abs=1e-3)
    assert diff.sqnr_db == pytest.approx(10 * np.log10(101 / 0.01), abs=1e-3)
    assert json.loads(diff.to_json(), parse_constant=pytest.fail)["outputs"][1]["sqnr_db"] is None


@pytest.mark.parametrize("targets", [np.arange(5.0) + 10, np.arange(5) + 10])
def test_regression_labels_give_both_rmses(targets):
    x = np.arange(5.0)[:, None] + 12
    score = oxq.diff(scaled_pair(1.0), scaled_pair(0.0), x, labels=targets).labels
    assert (score.metric, score.float_value) == ("rmse", pytest.approx(2))
    assert score.int8_value == pytest.approx(np.sqrt(np.mean(targets**2)))


def test_nan_in_one_model_is_the_worst_fidelity():
    diff = oxq.diff(scaled_pair(1.0), scaled_pair(np.nan), np.ones((2, 1)))
    assert diff.sqnr_db == -np.inf
    assert "Fidelity is poor" in str(diff)


@pytest.mark.parametrize(
    ("other", "labels", "message"),
    [
        (scaled_pair(1.0, 2.0, width=3), None, "outputs differ"),
        (scaled_pair(1.0, width=4), None, "one interface"),
        (scaled_pair(1.0, width=3), [0, 1], "for 5 samples"),
        (scaled_pair(1.0, width=3), [0, 1, 2, 3, 9], "fit no output"),
    ],
)
def test_diff_refuses_what_it_cannot_compare(other, labels, message):
    with pytest.raises(oxq.OxqError, match=message):
        oxq.diff(scaled_pair(1.0, width=3), other, np.ones((5, 3)), labels=labels)


def test_diff_and_inspect_take_another_tools_model(tmp_path):
    class Reader(quantization.CalibrationDataReader):
        images = iter(np.load(SAMPLES)[:16, None])

        def get_next(self):
            return next(({"image": image} for image in self.images), None)

    quantization.quantize_static(onnx.load(FIXTURE), tmp_path / "theirs.onnx", Reader())
    diff, inspection = oxq.diff(FIXTURE, tmp_path / "theirs.onnx", SAMPLES), oxq.inspect(tmp_path / "theirs.onnx")
    assert diff.kernels == inspection.kernels
    assert inspection.kernels.by_op == kernels(onnx.load(tmp_path / "theirs.onnx"))
    assert 0 < diff.kernels.integer < diff.kernels.total
    assert (
        sum(node.op in ("Conv", "Gemm", "MatMul") for node in inspection.float_nodes)
        == diff.kernels.total - diff.kernels.integer
    )
    assert "int8 with several readers" in reasons(inspection)


def test_inspect_lists_the_blocks_by_the_users_names():
    inspection = oxq.inspect(FIXTURE)
    names = {node.name for node in onnx.load(FIXTURE).graph.node}
    excites = [block for block in inspection.blocks if block.pattern == "squeeze-excite"]
    assert [len(block.nodes) > 8 and set(block.nodes) <= names for block in excites] == [True, True]
    assert (inspection.quantized, inspection.patterns["swish"], inspection.float_nodes) == (False, 8, [])


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (None, ""),
        ("no q", "Conv: its result does not go to a QuantizeLinear"),
        ("second reader", "Conv: its result has another reader"),
        ("16 bits", "Conv: an input is uint16"),
        ("relu", "Conv: the Relu or Clip after it stays"),
        ("no kernel", "Elu: onnxruntime has no integer kernel"),
    ],
)
def test_inspect_says_why_a_node_is_not_fused(fault, reason):
    s = Sketch(1, 4, 6, 6, opset=21)

    def rounded(x, code=np.uint8):
        return s.DequantizeLinear(s.QuantizeLinear(x, 0.02, code(128)), 0.02, code(128))

    weights = s.DequantizeLinear(np.ones((4, 4, 1, 1), np.int8), 0.1, np.int8(0))
    y = s.Conv(rounded(s.x, np.uint16 if fault == "16 bits" else np.uint8), weights)
    if fault in ("relu", "no kernel"):
        y = s.Relu(y) if fault == "relu" else s.Elu(rounded(y))
    ends = [y if fault == "no q" else rounded(y), *([s.Abs(y)] if fault == "second reader" else [])]
    inspection = oxq.inspect(s.model(*ends))
    assert inspection.quantized
    assert reason in reasons(inspection) if fault else not inspection.float_nodes
    assert inspection.kernels.integer == (fault in (None, "no kernel"))
