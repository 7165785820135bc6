"""Only what the model adds is judged, on every sample, and with the same noise."""

import numpy as np
import pytest
from graphs import Sketch, run

import oxq


def test_padding_is_no_decision():
    def tagger(flipped):
        s = Sketch()
        ids, mask = (s.input(name, "N", 64, dtype=np.int64) for name in ("ids", "attention_mask"))
        table = 9 * np.eye(8)[np.arange(40) % 8]
        table[1:flipped] = table[2 : flipped + 1]
        return s.model(s.Softmax(s.Add(s.Gather(table, ids), s.Unsqueeze(s.Cast(mask, to=1), [2]))))

    rng = np.random.default_rng(0)
    mask = (np.arange(64) < rng.integers(3, 9, (100, 1))).astype(np.int64)
    feed = {"ids": rng.integers(1, 40, mask.shape) * mask, "attention_mask": mask}
    real = 100 * np.mean(feed["ids"][mask > 0] >= 9)
    assert oxq.diff(tagger(1), tagger(9), feed).agreement == pytest.approx(real)


def enlarged(s, mode):
    return s.Resize(s.x, "", [1.0, 1, 2, 2], mode=mode)


#: From what the layers give, at twice the input's size, to the output.
SKIPS = {
    "resized": lambda s, added: s.Add(added, enlarged(s, "linear")),
    "shuffled": lambda s, added: s.Sub(s.DepthToSpace(s.Concat(*[s.x] * 4, axis=1), blocksize=2), added),
    "cropped": lambda s, added: s.Add(*(s.Slice(y, [2, 2], [9, 9], [2, 3]) for y in (enlarged(s, "nearest"), added))),
    "scaled": lambda s, added: s.Mul(s.Clip(s.Sub(added, s.Mul(enlarged(s, "cubic"), -1.0)), 0.0, 1.0), 255.0),
    "added twice": lambda s, added: s.Add(s.Add(added, enlarged(s, "nearest")), added),
}


@pytest.mark.parametrize("skip", SKIPS)
def test_a_model_is_judged_on_what_it_adds_to_its_skip(skip):
    def upscaler(gain):
        s = Sketch("N", 3, 6, 6)
        return s.model(s.Identity(SKIPS[skip](s, s.DepthToSpace(s.conv(s.x, 3, 12, gain=gain), blocksize=2)), name="y"))

    x = np.float32(np.random.default_rng(0).uniform(size=(16, 3, 6, 6)))
    weak, close = (oxq.diff(upscaler(0.03), upscaler(gain), x) for gain in (0.025, 0.0301))
    assert (weak.sqnr_db > 25, weak.verdict, close.verdict) == (True, "degraded", "faithful")
    assert "what it adds to 'x'" in " ".join(str(weak).split())
    want, got = (run(upscaler(gain), {"x": x})[0] / (255 if skip == "scaled" else 1) for gain in (0.03, 0.025))
    assert weak.outputs[0].psnr_db == pytest.approx(-10 * np.log10(np.mean(np.square(want - got))), abs=0.01)


@pytest.mark.parametrize("left_out", [0.05, 0.6])
def test_a_reconstruction_is_judged_on_its_difference_from_the_input(left_out):
    """The model keeps 8 of 12 directions. Its user looks for anomalies in the other 4, which have this spread."""
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(12, 12)))[0]
    x = np.float32((rng.normal(size=(200, 12)) * np.r_[[1] * 8, [left_out] * 4]) @ directions.T)

    def autoencoder(gain):
        s = Sketch("N", 12)
        return s.model(s.MatMul(s.MatMul(s.x, directions[:, :8]), gain * directions[:, :8].T, name="y"))

    off = autoencoder(1 + 0.15 * left_out)
    found, whole = (oxq.diff(autoencoder(1), off, x, task=task) for task in (None, "values"))
    assert (found.task, found.verdict, whole.verdict) == ("values", "degraded", "faithful")
    assert oxq.diff(autoencoder(1), autoencoder(1.001), x).verdict == "faithful"


def test_rows_that_differ_little_beside_their_level_all_count():
    def classifier(shift):
        s = Sketch("N", 2)
        return s.model(s.Softmax(s.Add(s.Mul(s.Sub(s.x, [48.85, 52.5]), 100.0), [shift, 0.0])))

    rows = np.float32(np.random.default_rng(0).normal([48.85, 52.5], 0.01, (500, 2)))
    real = 100 * np.mean(np.equal(*(run(classifier(shift), {"x": rows})[0].argmax(1) for shift in (0, 0.6))))
    found = oxq.diff(classifier(0), classifier(0.6), rows, min_agreement=95)
    assert found.agreement == pytest.approx(real, abs=0.5) and found.shortfalls


def test_rare_positives_among_many_rows_are_found_and_kept():
    s = Sketch("N", 6)
    first = s.filters(16, 6).T * (np.arange(6) > 0)[:, None] + np.eye(6, 16)[0] * np.eye(6)[0][:, None]
    hidden = s.Relu(s.MatMul(s.x, first))
    model = s.model(
        s.Softmax(s.Gemm(hidden, np.outer(np.eye(16)[0], [0, 1.0]) + s.normal(16, 2, spread=0.05), [0, -12.0]))
    )
    rows = np.float32(s.normal(4000, 6))
    rows[[700, 1501, 2222, 3003], 0] = [20, 25, 30, 40]
    result = oxq.quantize(model, rows)
    want, got = (run(each, {"x": rows})[0].argmax(1) for each in (model, result.model))
    assert want.sum() == 4 and np.array_equal(want, got)
    assert result.report.outputs[0].classes_seen == [0, 1]


@pytest.mark.parametrize("op", ["RandomNormalLike", "RandomUniformLike"])
def test_random_ops_draw_alike_in_both_models_and_stay_random_in_the_result(op):
    s = Sketch("N", 4, 6, 6)
    mean = s.conv(s.Relu(s.conv(s.x, 4, 8, 3)), 8, 4, 3)
    model, feeds = s.model(s.Add(mean, getattr(s, op)(mean))), s.feeds(64)
    result = oxq.quantize(model, feeds)
    assert (result.report.verdict, result.report.sqnr_db > 30) == ("faithful", True)
    (node,) = (node for node in result.model.graph.node if node.op_type == op)
    assert "seed" not in [attribute.name for attribute in node.attribute]


def test_the_change_in_accuracy_has_an_interval_and_like_outputs_share_a_line():
    def classifier(shift):
        s = Sketch("N", 4)
        return s.model(s.Softmax(s.Add(s.x, [shift, 0.0, 0, 0])), *(s.Mul(s.Exp(s.x), 2.0 + k) for k in range(6)))

    rows = np.float32(np.random.default_rng(0).normal(size=(400, 4)))
    found = oxq.diff(classifier(0), classifier(0.3), rows, labels=rows.argmax(1))
    (low, high), change = found.labels.change_interval, found.labels.int8_value - 100
    assert change - 4 < low < change < high < 0
    assert str(found).count("read as") == 2 and "the worst of 6 like outputs" in str(found)
