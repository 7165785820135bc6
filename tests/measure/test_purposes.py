"""Labels, an export's config and an output's name settle a task. Taggers, spans and rankings get their own figures."""

import json
from itertools import combinations

import numpy as np
import onnx
import pytest
from graphs import Sketch, run

import oxq

ROWS = np.float32(np.random.default_rng(0).normal(size=(64, 8)))


def exported(folder, model, config):
    onnx.save(model, folder / "model.onnx")
    (folder / "config.json").write_text(config if isinstance(config, str) else json.dumps(config))
    return folder / "model.onnx"


def bare(drift=0.0, name="y", width=10):
    """`drift` moves all of a sample's scores alike."""
    s = Sketch("N", 8)
    weights = 3 * s.filters(width, 8).T + drift * s.filters(1, 8).T
    return s.model(s.MatMul(s.x, weights, name=name))


def test_what_a_softmax_ignores_is_no_error_once_the_task_is_said(tmp_path):
    unsure = oxq.diff(bare(), bare(1.0), ROWS)
    assert (unsure.verdict, "--postprocess" in unsure.warnings[0]) == ("unproven", True)
    classifier = exported(tmp_path, bare(), {"architectures": ["ViTForImageClassification"]})
    settled = [
        oxq.diff(bare(name="logits"), bare(1.0, "logits"), ROWS),
        oxq.diff(bare(), bare(1.0), ROWS, labels=np.arange(64) % 10),
        oxq.diff(bare(), bare(1.0), ROWS, labels=np.eye(10)[np.arange(64) % 10]),
        oxq.diff(classifier, bare(1.0), ROWS),
    ]
    assert {(found.task, found.verdict, found.agreement) for found in settled} == {("classes", "faithful", 100)}


def test_settled_logits_must_still_keep_their_confidence():
    def scaled(gain):
        s = Sketch("N", 8)
        return s.model(s.Mul(s.dense(s.x, 8, 10), gain, name="logits"))

    found = oxq.diff(scaled(4.0), scaled(1.0), ROWS)
    assert (found.agreement, found.verdict) == (100, "degraded")


@pytest.mark.parametrize("zero", [np.uint8(0), np.int8(-128)], ids=["uint8", "int8"])
def test_the_codes_of_a_softmax_are_judged_by_their_top_class(zero):
    def coded(gain):
        s = Sketch("N", 8)
        return s.model(s.QuantizeLinear(s.Softmax(s.Mul(s.dense(s.x, 8, 10), gain)), 1 / 256, np.array(zero)))

    found = oxq.diff(coded(4.0), coded(4.05), np.random.default_rng(0).normal(size=(200, 8)))
    assert (found.task, found.verdict) == ("classes", "faithful")


@pytest.mark.parametrize(("labels", "task"), [(ROWS @ np.ones((8, 10)), "values"), (np.tri(64, 10), "mask")])
def test_targets_and_several_labels_settle_a_task_over_its_name(labels, task):
    model = bare(name="logits")
    assert oxq.diff(model, model, ROWS, labels=labels).task == task


def test_a_lone_logit_chooses_at_zero():
    model = bare(width=1)
    found = oxq.diff(model, model, ROWS, labels=run(model, {"x": ROWS})[0] > 0)
    assert (found.task, found.verdict, found.labels.float_value) == ("classes", "faithful", 100)


HEAD = {"architectures": ["BertForSequenceClassification"]}


@pytest.mark.parametrize(
    ("config", "task"),
    [
        (HEAD, "classes"),
        (HEAD | {"problem_type": "regression"}, "values"),
        (HEAD | {"problem_type": "multi_label_classification"}, "mask"),
        (HEAD | {"id2label": {"0": "no", "1": "yes"}}, "embedding"),
        ({"architectures": 7}, "embedding"),
        ("// Another program's", "embedding"),
    ],
)
def test_a_config_counts_only_where_it_fits(tmp_path, config, task):
    model = exported(tmp_path, bare(width=64), config)
    found = oxq.diff(model, model, ROWS[:16])
    assert (found.task, any("config.json" in notice for notice in found.notices)) == (task, isinstance(config, str))


def of_tokens(ending, noise=0.0):
    """Each token has nine scores in a table, which `ending` turns into the outputs."""
    s = Sketch()
    ids, _ = (s.input(name, "N", 24, dtype=np.int64) for name in ("input_ids", "attention_mask"))
    return s.model(*ending(s, s.Gather(s.normal(500, 9) + noise * s.normal(500, 9), ids)))


def texts():
    rng = np.random.default_rng(0)
    mask = (np.arange(24) < rng.integers(8, 20, (100, 1))).astype(np.int64)
    return {"input_ids": rng.integers(2, 500, mask.shape) * mask, "attention_mask": mask}


def test_a_tagger_agrees_on_the_tokens_that_either_model_tags():
    def tags(s, scores):
        return [s.Add(scores, 2.5 * np.eye(9)[0], name="logits")]

    feed = texts()
    want, got = (run(of_tokens(tags, noise), feed)[0].argmax(2)[feed["attention_mask"] > 0] for noise in (0, 0.2))
    found = oxq.diff(of_tokens(tags), of_tokens(tags, 0.2), feed)
    assert np.mean(want == got) > 0.93
    assert (found.verdict, found.agreement) == ("degraded", pytest.approx(100 * np.mean((want == got)[want + got > 0])))


@pytest.mark.parametrize("names", [("start_logits", "end_logits"), ("a", "b")])
def test_start_and_end_are_one_span_among_the_real_tokens(tmp_path, names):
    def edges(s, scores):
        return [s.Gather(scores, column, axis=2, name=name) for column, name in enumerate(names)]

    def spans(noise):
        starts, ends = run(of_tokens(edges, noise), feed)
        for start, end, length in zip(starts, ends, feed["attention_mask"].sum(axis=1), strict=True):
            yield np.triu(np.exp(start[:length, None] + end[:length])).argmax()

    feed = texts()
    config = {"architectures": ["BertForQuestionAnswering"]} if names[0] == "a" else {}
    found = oxq.diff(exported(tmp_path, of_tokens(edges), config), of_tokens(edges, 0.3), feed)
    kept = 100 * np.mean(np.equal(list(spans(0)), list(spans(0.3))))
    assert kept < 90
    assert [(output.verdict, output.agreement) for output in found.outputs] == [("degraded", pytest.approx(kept))] * 2
    assert "of float's spans are kept" in found.warnings[0]


@pytest.mark.parametrize("queries", [10, 100], ids=["within each query", "over all samples"])
def test_a_reranker_agrees_on_the_order_of_its_pairs(queries):
    def score(s, scores):
        return [s.ReduceSum(s.Slice(scores, [0], [1], [2]), [1], keepdims=0, name="logits")]

    feed = texts()
    query = np.arange(100) % queries
    feed["input_ids"][:, :2] = np.stack([query + 2, np.ones(100)], axis=1)
    feed["input_ids"][np.arange(100), feed["attention_mask"].sum(axis=1) - 1] = 1
    want, got = (run(of_tokens(score, noise), feed)[0].ravel() for noise in (0, 0.1))
    pairs = [(a, b) for a, b in combinations(range(100), 2) if query[a] == query[b] or queries == 100]
    kept = 100 * np.mean([(want[a] > want[b]) == (got[a] > got[b]) for a, b in pairs])
    found = oxq.diff(of_tokens(score), of_tokens(score, 0.1), feed)
    assert kept < 100
    assert (found.task, found.agreement) == ("ranking", pytest.approx(kept))
