"""Decoders with a KV cache, from text, on group-wise weights."""

import json

import numpy as np
import onnx
import pytest
from graphs import Sketch, decibels, kernels, sqnr
from language_models import VOCABULARY, WIDTH, decoder, encoder, generated_logits, texts, write_tokenizer
from onnx import helper
from scipy.special import log_softmax

import oxq

UNSEEN = np.random.default_rng(5).integers(4, VOCABULARY, 150).tolist()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    write_tokenizer(folder)
    onnx.save(decoder(), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture(scope="module")
def results(source):
    return {bits: oxq.quantize(source, texts(64), weight_bits=bits) for bits in (None, 4)}


def closeness(source, model):
    return decibels([generated_logits(onnx.load(source), UNSEEN)], [generated_logits(model, UNSEEN)])


def test_a_decoder_needs_no_options(source, results):
    result = results[None]
    onnx.checker.check_model(result.model, full_check=True)
    assert {node.domain for node in result.model.graph.node} == {""}
    found = kernels(result.model)
    products = found["MatMulNBits"] + found["MatMulIntegerToFloat"]
    assert products == result.report.kernels.integer >= 6 and not found["DequantizeLinear"]
    # This model's 8-bit weights alone leave 35.9 dB. MatMulNBits also rounds its inputs to 8 bits, which leaves 33.6.
    assert closeness(source, result.model) > 33
    # The 16 texts that are held out are too few to prove it, so the verdict is taken on more.
    assert oxq.diff(source, result.model, texts(128, seed=7)).verdict == "faithful"
    (output,) = result.report.outputs
    want, got = (generated_logits(model, UNSEEN).argmax(axis=1) for model in (onnx.load(source), result.model))
    low, high = result.report.agreement_interval
    assert output.name == "logits" and 85 < low < 100 * np.mean(want == got) < high + 2
    assert all(word in str(result.report) for word in ("KL divergence", "perplexity", "a prompt: ", "a token: "))


@pytest.mark.parametrize("bits", [None, 4])
def test_a_tied_table_is_stored_once_and_its_layer_still_fuses(bits, results):
    assert not kernels(results[bits].model)["DequantizeLinear"]
    tables = [t for t in results[bits].model.graph.initializer if np.prod(t.dims) == VOCABULARY * WIDTH]
    assert [table.data_type for table in tables] == [onnx.TensorProto.INT8]


def test_what_all_tokens_share_does_not_coarsen_the_logits(tmp_path):
    write_tokenizer(tmp_path)
    model = decoder(offset=100)
    onnx.save(model, tmp_path / "model.onnx")
    result = oxq.quantize(tmp_path / "model.onnx", texts(32), point=1)
    want, got = (generated_logits(each, UNSEEN) for each in (model, result.model))
    assert result.report.rewrites["split_off_mean_token"] == 1
    assert np.abs(want - got).max() < 0.5
    # With the mean token left in the weights, this is 23 dB.
    assert decibels(*([y - y.mean(axis=1, keepdims=True)] for y in (want, got))) > 33
    tables = [t for t in result.model.graph.initializer if np.prod(t.dims) == VOCABULARY * WIDTH]
    assert len(tables) == 1 and result.report.kernels.integer == 7


def test_four_bits_are_fitted_and_stay_four(source, results):
    def in_four_bits(model):
        return sum(np.prod(t.dims) for t in model.graph.initializer if t.data_type == onnx.TensorProto.UINT4)

    fitted, alone = results[4].model, oxq.quantize(source, weight_bits=4)
    assert in_four_bits(fitted) > 20_000 and kernels(fitted)["MatMulNBits"] == 7
    assert alone.report.verdict == "unproven" and alone.report.steps == []
    assert closeness(source, fitted) > closeness(source, alone.model) + 2 > 14
    again = oxq.quantize(fitted, texts(8), tokenizer=source.parent).model
    assert in_four_bits(again) == in_four_bits(fitted) and closeness(source, again) > closeness(source, fitted) - 1


def test_diff_gives_the_figures_of_each_model_on_its_own_cache(source, results):
    (output,) = oxq.diff(source, results[4].model, {"input_ids": np.array([UNSEEN[:12]])}).outputs
    want, got = (log_softmax(generated_logits(m, UNSEEN[:12]), axis=1) for m in (onnx.load(source), results[4].model))
    assert output.kl_divergence == pytest.approx((np.exp(want) * (want - got)).sum(axis=1).mean(), rel=0.01)
    assert output.perplexity == pytest.approx(
        [np.exp(-y[range(11), UNSEEN[1:12]].mean()) for y in (want, got)], rel=0.01
    )


def test_a_cache_that_is_handed_on_wrongly_is_degraded(source):
    broken = onnx.load(source)
    concat = next(node for node in broken.graph.node if node.output[0] == "present.0.value")
    concat.input[0] = "past_key_values.0.key"
    found, itself = (oxq.diff(source, other, texts(24, least=6)) for other in (broken, source))
    assert (found.verdict, found.replies.same < 8, itself.replies.same) == ("degraded", True, 16)
    assert "16 of 16 (100%) whole greedy replies" in str(itself)


@pytest.mark.parametrize("bits", [None, 4])
def test_a_plan_replays_and_refits(bits, source, results, tmp_path):
    results[bits].save_plan(path := tmp_path / "plan.json")
    assert oxq.quantize(source, plan=path).model.graph == results[bits].model.graph
    refitted = oxq.quantize(source, texts(32, seed=1), plan=path, refit=True).model
    assert kernels(refitted) == kernels(results[bits].model)
    plan = json.loads(path.read_text())
    next(node for node in plan["nodes"].values() if "groups" in node["precision"])["precision"] = "weights"
    path.write_text(json.dumps(plan))
    with pytest.raises(oxq.OxqError, match="do not fit the precision weights"):
        oxq.quantize(source, plan=path)


def test_a_budget_takes_four_bits_to_eight(source, results):
    least = results[4].report.sqnr_db + 5
    assert closeness(source, oxq.quantize(source, texts(32), weight_bits=4, min_sqnr=least).model) > least - 1


def test_a_layer_that_leaves_its_blocks_is_not_said_to_multiply_in_integers(source, results):
    report = oxq.quantize(source, texts(64), point=len(results[None].report.frontier) - 1).report
    reasons = {node.reason for node in report.float_nodes if node.op == "Gemm"}
    assert reasons and not any("in integers" in reason for reason in reasons)


@pytest.mark.parametrize("rows", [("N", "T"), (1, 5), (3,)], ids=["free", "fixed", "flat"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_groupwise_product_fuses_whatever_reads_it(rows, nested):
    s = Sketch(*rows, 64)
    x = s.x
    for reader in (
        s.Relu,
        lambda y: s.Relu(s.Add(y, s.normal(64, spread=0.1))),
        lambda y: s.Clip(y, -1.0, 1.0),
        lambda y: s.Div(y, 2.0),
        s.Tanh,
    ):
        x = reader(s.MatMul(x, s.filters(64, 64)))
    model = in_a_branch(s.model(x)) if nested else s.model(x)
    result, feeds = oxq.quantize(model, weight_bits=8), s.feeds(2)
    assert result.report.kernels.integer == result.report.kernels.total == (10 if nested else 5)
    assert sqnr(model, result.model, feeds) > 30


def in_a_branch(model):
    """The same nodes in both branches of an If, whose condition depends on the input."""
    graph = model.graph
    body = helper.make_graph(graph.node, "body", [], graph.output)
    del graph.node[:]
    graph.output[0].name = "chosen"
    graph.node.extend(
        [
            helper.make_node("ReduceSum", ["x"], ["sum"], keepdims=0),
            helper.make_node("Cast", ["sum"], ["condition"], to=onnx.TensorProto.BOOL),
            helper.make_node("If", ["condition"], ["chosen"], then_branch=body, else_branch=body),
        ]
    )
    return model


def test_any_model_can_have_groupwise_weights_without_data():
    result = oxq.quantize(encoder(), weight_bits=8)
    assert kernels(result.model)["MatMulNBits"] == 2 and result.report.verdict == "unproven"
    with pytest.raises(oxq.OxqError, match="weight_bits"):
        oxq.quantize(encoder(), weight_bits=4, target="openvino")

        oxq.Config(weight_bits=4, target="openvino")


@pytest.mark.parametrize("target", ["vnni", "arm64"])
def test_a_decoder_can_be_made_for_a_cpu_that_takes_full_range_weights(source, target):
    result = oxq.quantize(source, texts(8), target=target)
    assert kernels(result.model)["MatMulNBits"] and result.report.sqnr_db > 28
    assert oxq.diff(source, result.model, texts(4), target=target).sqnr_db > 28


def test_integer_io_is_refused_for_a_decoder(source):
    with pytest.raises(oxq.OxqError, match="Leave out --io"):
        oxq.quantize(source, texts(4), io="uint8")
