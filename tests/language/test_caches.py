"""The caches, states and other inputs that exporters give a decoder, and names that only resemble theirs."""

import json

import numpy as np
import onnx
import pytest
from graphs import Sketch, session
from language_models import HEADS, VOCABULARY, WIDTH, decoder, named, normed, texts, with_outputs, write_tokenizer
from scipy.special import log_softmax

import oxq
from oxq.models.names import words_of

HEAD = WIDTH // HEADS
IDS = np.random.default_rng(3).integers(4, VOCABULARY, (1, 14))


def hybrid(*, attends=True, head=HEAD, state=None, window=False, keeps=None, places=False, last_only=False):
    """A decoder as onnxruntime-genai's builder wires it, and the inputs that start a text of IDS."""
    s = Sketch()
    x = s.Gather(s.normal(VOCABULARY, WIDTH), s.input("input_ids", "N", "S", dtype=np.int64))
    start, outputs, names = {"input_ids": IDS}, {}, {}
    if places:
        rows = s.Gather(s.normal(64, WIDTH), s.input("position_ids", 3, "N", "S", dtype=np.int64))
        x = s.Add(x, s.ReduceMean(rows, axes=[0], keepdims=0))
        start["position_ids"] = np.tile(np.arange(IDS.size), (3, 1, 1))
    if attends:
        mask = s.input("attention_mask", "N", "T", dtype=np.int64)
        pasts = [s.input(f"past_key_values.0.{part}", "N", HEADS, "P", head) for part in ("key", "value")]
        lengths = [s.Sub(s.ReduceSum(mask, [1], keepdims=0), np.int64(1)), s.Gather(s.Shape(mask), 1)]
        operands = [s.MatMul(x, s.filters(WIDTH, WIDTH)) for _ in range(3)]
        operands += [*pasts, *(s.Cast(each, to=onnx.TensorProto.INT32) for each in lengths)]
        outputs = {f"present.0.{part}": ["N", HEADS, "T", head] for part in ("key", "value")}
        sizes = {"num_heads": HEADS, "kv_num_heads": HEADS, "domain": "com.microsoft"}
        s.nodes.append(onnx.helper.make_node("GroupQueryAttention", operands, ["attended", *outputs], **sizes))
        x = s.Add(x, "attended")
        start |= {"attention_mask": np.ones_like(IDS)}
        start |= dict.fromkeys(pasts, np.zeros((1, HEADS, 0, HEAD), np.float32))
    if state:
        front = [1] * window
        past = s.input(state.format("past"), *front, "N", WIDTH, 3)
        start[past] = np.zeros((*front, 1, WIDTH, 3), np.float32)
        joined = s.Concat(s.Squeeze(past, [0]) if window else past, s.Transpose(x, perm=[0, 2, 1]), axis=2)
        present = s.Slice(joined, [-3], [2**30], [2])
        present = s.Unsqueeze(present, [0]) if window else present
        outputs[present] = [*front, "N", WIDTH, 3]
        names[present] = state.format("present")
        x = s.Add(x, s.Transpose(s.Conv(joined, s.normal(WIDTH, 1, 4, spread=0.5), group=WIDTH), perm=[0, 2, 1]))
    if keeps == "places":
        x = s.Gather(x, s.input("logits_to_keep", "K", dtype=np.int64), axis=1)
        start["logits_to_keep"] = np.arange(IDS.size)
    elif keeps:
        x = s.Slice(x, s.Unsqueeze(s.Neg(s.input(keeps, dtype=np.int64)), [0]), [2**30], [1])
        start[keeps] = np.array(0)
    if last_only:
        x = s.Slice(x, [-1], [2**30], [1])
    logits = s.MatMul(normed(s, x), s.filters(VOCABULARY, WIDTH).T)
    model = named(with_outputs(s, {logits: ["N", "L", VOCABULARY], **outputs}), names | {logits: "logits"})
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model, start


def saved(model, folder):
    write_tokenizer(folder)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


EXPORTS = {
    "free width": {"head": "kv_cache_dim"},
    "state": {"state": "{}_conv.1", "keeps": "num_logits_to_keep"},
    "state with a window": {"state": "{}.1.conv", "window": True, "places": True},
    "states alone": {"attends": False, "state": "{}_ssm.0", "keeps": "logits_to_keep"},
    "listed places": {"keeps": "places"},
}


@pytest.mark.parametrize("how", EXPORTS.values(), ids=EXPORTS)
def test_tokens_one_by_one_give_the_logits_of_the_whole_text(how):
    model, start = hybrid(**how)
    (output,) = oxq.diff(model, model, {"input_ids": IDS}, batch=2).outputs
    scores = log_softmax(session(model).run(["logits"], start)[0][0], axis=1)
    want = np.exp(-scores[range(IDS.size - 1), IDS[0, 1:]].mean())
    assert output.name == "logits"
    assert output.perplexity == pytest.approx([want, want], rel=1e-4)


@pytest.mark.parametrize("how", EXPORTS.values(), ids=EXPORTS)
def test_each_export_is_quantized_from_texts(how, tmp_path):
    report = oxq.quantize(saved(hybrid(**how)[0], tmp_path), texts(4), fast=True).report
    assert [output.name for output in report.outputs] == ["logits"]
    assert report.sqnr_db > 25
    assert report.token_speed


def test_a_stack_of_token_ids_is_cut_into_texts():
    model, _ = hybrid(**EXPORTS["state"])
    ids = np.random.default_rng(0).integers(4, VOCABULARY, (6, 10))
    stacked, apart = (oxq.quantize(model, data, fast=True) for data in (ids, [row[None] for row in ids]))
    assert stacked.report.samples == apart.report.samples
    assert stacked.model.graph == apart.model.graph


def test_a_state_that_is_handed_on_wrongly_is_degraded():
    model, broken = (hybrid(state="{}_conv.1")[0] for _ in range(2))
    node = next(node for node in broken.graph.node if node.output[0] == "present_conv.1")
    node.CopyFrom(onnx.helper.make_node("Identity", ["past_conv.1"], ["present_conv.1"]))
    ids = np.random.default_rng(0).integers(4, VOCABULARY, (24, 12))
    assert oxq.diff(model, broken, ids).verdict == "degraded"


def test_a_model_that_gives_its_last_logits_is_judged_at_every_step():
    model, start = hybrid(last_only=True)
    wrong = onnx.ModelProto.FromString(model.SerializeToString())
    weights = next(each for each in wrong.graph.initializer if each.dims == [WIDTH, VOCABULARY])
    weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights).round(1), weights.name))

    def logits(each):
        runner = session(each)
        cuts = ({"input_ids": IDS[:, :end], "attention_mask": np.ones((1, end), np.int64)} for end in range(6, 15))
        return np.array([runner.run(["logits"], start | cut)[0] for cut in cuts])

    want, got = logits(model), logits(wrong)
    decibels = 10 * np.log10(np.square(want).sum() / np.square(want - got).sum())
    assert oxq.diff(model, wrong, {"input_ids": IDS}).sqnr_db == pytest.approx(decibels, abs=0.01)


def test_a_width_that_the_graph_hides_comes_from_the_settings(tmp_path):
    model, _ = hybrid(head="kv_cache_dim")
    attention = next(node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    # onnx infers no shape past an op of onnxruntime's.
    hiding = onnx.helper.make_node("Gelu", [attention.input[1]], ["keys"], domain="com.microsoft")
    model.graph.node.insert(list(model.graph.node).index(attention), hiding)
    attention.input[1] = "keys"
    path = saved(model, tmp_path)
    with pytest.raises(oxq.OxqError, match=r"axis 3 of its cache .* genai_config\.json"):
        oxq.diff(path, path, texts(2))
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": {"decoder": {"head_size": HEAD}}}))
    assert oxq.diff(path, path, texts(2)).token_speed


def test_a_joined_cache_may_leave_every_axis_free():
    free = decoder()
    for end in (*free.graph.input, *free.graph.output):
        if len(dims := end.type.tensor_type.shape.dim) == 4:
            dims[1].dim_param = "heads"
            dims[3].dim_param = "width"
    want, got = (oxq.diff(each, each, {"input_ids": IDS}).outputs[0].perplexity for each in (decoder(), free))
    assert got == want


@pytest.mark.parametrize("name", ["representations", "presentation_0", "entity_present", "cache_key", "pasta.0"])
def test_a_result_is_not_taken_for_a_cache(name):
    s = Sketch()
    x = s.Gather(s.normal(VOCABULARY, WIDTH), s.input("input_ids", "N", "S", dtype=np.int64))
    names = {s.MatMul(x, s.filters(WIDTH, WIDTH)): each for each in ("logits", name)}
    model = named(with_outputs(s, dict.fromkeys(names, ("N", "S", WIDTH))), names)
    found = oxq.diff(model, model, {"input_ids": IDS})
    assert [output.name for output in found.outputs] == ["logits", name]
    assert found.outputs[0].perplexity is None


def test_the_words_of_a_name():
    assert words_of("pastKeyValues.10.KVCache_in:0") == ["past", "key", "values", "10", "kv", "cache", "in", "0"]


@pytest.mark.parametrize("is_flat", [False, True])
def test_a_product_may_read_the_codes_of_an_integer_conv(is_flat):
    s = Sketch("N", WIDTH, 6)
    x = s.Transpose(s.Conv(s.x, s.filters(WIDTH, WIDTH, 3)), perm=[0, 2, 1])
    x = s.Reshape(x, [-1, WIDTH]) if is_flat else x
    report = oxq.quantize(s.model(s.MatMul(x, s.filters(WIDTH, WIDTH))), s.feeds(4), weight_bits=8, fast=True).report
    assert report.kernels.integer == report.kernels.total == 2
    assert report.sqnr_db > 25
