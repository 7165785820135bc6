"""Each kind of output is recognised, and loses what a count by other means says that it loses.

Both models hand their input on, so a test chooses the outputs outright: the second half of each sample is int8's.
"""

import re

import numpy as np
import pytest
from graphs import Sketch
from onnx import TensorProto

import oxq

COUNT = 40


def compared(*outputs, **options):
    """Each output is float's values, int8's, and perhaps a function that adds the ops that it ends in."""
    models, feeds = [], {}
    for side in (0, 1):
        s, ends = Sketch(), []
        for index, (want, got, *ending) in enumerate(outputs):
            feeds[f"x{index}"] = np.stack([want, got], axis=1).astype(np.float32)
            y = s.Gather(s.input(f"x{index}", "N", 2, *want.shape[1:]), side, axis=1)
            ends.append(s.Identity(ending[0](s, y) if ending else y, name=f"y{index}"))
        models.append(s.model(*ends))
    return oxq.diff(*models, feeds, **options)


def layer(s, y):
    return s.MatMul(y, np.eye(s.inputs["x0"][0][-1]))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def detections(rng, classes=3):
    """Corners in pixels for 60 anchors that do not overlap, of which two a sample fire."""
    left = np.broadcast_to(np.arange(60) * 10.0 + 5, (COUNT, 60))
    top = rng.uniform(20, 400, (COUNT, 60))
    scores = rng.uniform(0, 0.02, (COUNT, 60, classes))
    scores[:, [7, 30], -1] = 0.9
    return np.stack([left, top, left + 8, top + 30], axis=2), scores


def without_some(scores, low=0.01):
    """The second box of every other sample is lost: an F1 of 6 in 7."""
    fewer = scores.copy()
    fewer[::2, 30] = np.minimum(fewer[::2, 30], low)
    return fewer


def centred(corners):
    return np.concatenate([(corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]], axis=2)


def with_background(scores):
    return np.concatenate([1 - scores.sum(axis=2, keepdims=True), scores], axis=2)


def with_objectness(scores):
    return np.concatenate(
        [scores.max(axis=2, keepdims=True), np.broadcast_to([0.02, 0.02, 0.96], scores.shape)], axis=2
    )


LAYOUTS = {
    "two outputs": lambda boxes, scores: [boxes, scores],
    "background": lambda boxes, scores: [with_background(scores), boxes / 640],
    "logits": lambda boxes, scores: [np.log(with_background(scores)) + 3, centred(boxes) / 640],
    "one output": lambda boxes, scores: [np.concatenate([centred(boxes), scores], axis=2).transpose(0, 2, 1)],
    "objectness": lambda boxes, scores: [np.concatenate([centred(boxes), with_objectness(scores)], axis=2)],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_lost_boxes_are_counted_in_every_layout(rng, layout):
    boxes, scores = detections(rng)
    found = compared(*zip(LAYOUTS[layout](boxes, scores), LAYOUTS[layout](boxes, without_some(scores)), strict=True))
    assert (found.task, found.verdict, found.agreement) == ("boxes", "degraded", pytest.approx(600 / 7))
    assert {output.task for output in found.outputs} == {"boxes"}


@pytest.mark.parametrize(("shift", "agreement"), [(1, 100), (5, 0)])
def test_a_box_is_kept_while_it_overlaps_by_half(rng, shift, agreement):
    boxes, scores = detections(rng)
    assert compared((boxes, boxes + np.array([shift, 0, shift, 0])), (scores, scores)).agreement == agreement


def test_the_threshold_is_the_users_to_set(rng):
    boxes, scores = detections(rng)
    outputs = (boxes, boxes), (scores, without_some(scores, 0.4))
    assert compared(*outputs).agreement < 90
    assert compared(*outputs, threshold={"y1:0": 0.3}).agreement == 100
    silent = compared(*outputs, threshold=0.95, min_agreement=90)
    assert (silent.verdict, silent.agreement, len(silent.shortfalls)) == ("unproven", None, 2)


def test_undecoded_boxes_need_the_same_anchors_and_close_offsets(rng):
    scores = detections(rng, 1)[1]
    offsets, logits = rng.normal(size=(COUNT, 60, 4)), np.log(scores / (1 - scores))
    fewer = compared((offsets, offsets), (logits, without_some(logits, -5)))
    assert (fewer.agreement, "undecoded" in fewer.outputs[0].reading) == (75, True)
    assert compared((offsets, -offsets), (logits, logits)).verdict == "degraded"


def test_a_list_of_boxes_may_change_its_order(rng):
    boxes, scores = detections(rng, 1)
    rows = np.concatenate([boxes, scores, np.broadcast_to(np.arange(60)[:, None] % 3, scores.shape)], axis=2)

    def best_ten(s, y):
        order = s.TopK(s.Gather(y, 4, axis=2), [10], outputs=2)[1]
        return s.GatherND(y, s.Unsqueeze(order, [2]), batch_dims=1)

    swapped, relabelled = rows.copy(), rows.copy()
    swapped[:, 30, 4] = 0.95
    relabelled[:, 30, 5] += 1
    assert (found := compared((rows, swapped, best_ten))).task == "boxes"
    assert (found.verdict, compared((rows, relabelled, best_ten)).agreement) == ("faithful", 50)


def blobs(rng, radius, channels=1, shift=0):
    centres = rng.uniform(10, 22, (2, COUNT, channels, 1, 1))
    rows, columns = np.ogrid[:32, :32]
    return [radius - np.hypot(rows - centres[0], columns - centres[1] - moved) for moved in (0, shift)]


@pytest.mark.parametrize("form", ["logits", "probabilities", "booleans"])
def test_a_mask_is_judged_by_its_overlap_however_small_it_is(rng, form):
    want, got = ((5 * y).clip(-9, 9) for y in blobs(rng, 4, shift=1))
    endings = {"logits": [], "probabilities": [lambda s, y: s.Sigmoid(y)], "booleans": [lambda s, y: s.Greater(y, 0.0)]}
    found = compared((want, got, *endings[form]))
    overlap = 100 * ((want > 0) & (got > 0)).sum() / ((want > 0) | (got > 0)).sum()
    assert (found.task, found.verdict, found.agreement) == ("mask", "degraded", pytest.approx(overlap))


def test_a_background_does_not_hide_the_loss_of_the_other_classes(rng):
    small = np.concatenate([np.zeros((COUNT, 1, 32, 32)), blobs(rng, 2)[0]], axis=1)
    found = compared((small, small - 9 * np.arange(2)[:, None, None], lambda s, y: s.Softmax(y, axis=1)))
    assert (found.task, found.agreement > 98, found.verdict) == ("classes", True, "degraded")
    assert "outside the commonest class" in found.warnings[0]


@pytest.mark.parametrize(
    ("shift", "gain", "verdict"), [(0.3, 0.9, "faithful"), (3, 1, "degraded"), (0, 0.1, "degraded")]
)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_keypoints_must_stay_near_and_not_fade(rng, order, shift, gain, verdict):
    want, got = (np.exp(-np.square(y) / 4).transpose(order) for y in blobs(rng, 0, 5, shift))
    found = compared((want, gain * got))
    assert (found.task, found.verdict) == ("keypoints", verdict)


def test_tokens_each_have_a_class(rng):
    want = rng.normal(size=(COUNT, 9, 5))
    got = want + rng.normal(0, 0.3, want.shape)
    found = compared((want, got, layer))
    assert (found.task, found.agreement) == ("classes", pytest.approx(100 * np.mean(want.argmax(2) == got.argmax(2))))


@pytest.mark.parametrize("kind", [TensorProto.INT64, TensorProto.STRING])
def test_labels_are_compared_as_they_are(rng, kind):
    want = rng.integers(0, 5, (COUNT, 1)) + rng.uniform(0, 0.5, (COUNT, 1))
    found = compared((want, want + (np.arange(COUNT) < 10)[:, None], lambda s, y: s.Cast(s.Floor(y), to=kind)))
    assert (found.task, found.agreement, found.verdict) == ("classes", 75, "degraded")


def test_what_all_embeddings_share_hides_nothing(rng):
    want = 10 + rng.normal(size=(COUNT, 64))
    close, far = (compared((want, want + rng.normal(0, error, want.shape))) for error in (0.05, 0.5))
    assert (close.task, close.verdict, close.agreement) == ("embedding", "faithful", None)
    assert (far.verdict, far.outputs[0].least_cosine > 0.99) == ("degraded", True)
    assert far.outputs[0].neighbours_kept < close.outputs[0].neighbours_kept


def test_each_part_of_a_mixed_output_is_judged_on_its_own_scale(rng):
    want = rng.normal(size=(COUNT, 6)) * [100, 100, 100, 100, 0.1, 0.1]
    found = compared((want, want + rng.normal(0, 0.1, want.shape), layer))
    assert (found.task, found.verdict, found.sqnr_db > 50) == ("values", "degraded", True)
    assert found.outputs[0].parts == {
        "columns 4 to 5": pytest.approx(0, abs=2),
        "columns 0 to 3": pytest.approx(60, abs=2),
    }


def test_an_offset_is_no_signal(rng):
    want = 200 + rng.normal(size=(COUNT, 1))
    found = compared((want, want + rng.normal(size=want.shape), layer))
    assert (found.task, found.verdict, found.sqnr_db > 40) == ("values", "degraded", True)


def test_the_worst_output_decides_and_a_constant_one_does_not_count(rng):
    scores, level = rng.normal(size=(COUNT, 4)), rng.normal(size=(COUNT, 1))
    outputs = (scores, scores, layer), (np.ones((COUNT, 2)) * 7, np.ones((COUNT, 2)) * 7)
    assert compared(*outputs).verdict == "faithful"
    found = compared(*outputs, (level, -level), min_sqnr={"*": 20, "y2:0": -10})
    assert [output.verdict for output in found.outputs] == ["faithful", "faithful", "degraded"]
    assert (found.verdict, found.task, found.shortfalls) == ("degraded", "values", [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "box"}, "one of classes, boxes"),
        ({"task": {"y:0": "mask"}}, "Did you mean 'y0:0'"),
        ({"task": "boxes"}, "Cannot find boxes"),
        ({"task": "keypoints"}, "four axes"),
        ({"task": "ranking"}, "one score for each sample"),
        ({"task": "sound"}, "one long axis"),
        ({"threshold": 0.3}, "no such output"),
        ({"threshold": 3}, "between 0 and 1"),
        ({"task": "values", "min_agreement": 90}, "needs an output with class scores"),
    ],
)
def test_a_task_that_cannot_be(rng, options, message):
    scores = rng.normal(size=(COUNT, 3))
    with pytest.raises(oxq.OxqError, match=message):
        compared((scores, scores, layer), **options)


@pytest.mark.parametrize(
    ("task", "shape", "low", "high", "message"),
    [
        ("boxes", (10,), -3, 3, "Cannot find boxes"),
        ("boxes", (60, 10), 0, 1, "Cannot find boxes"),
        ("boxes", (60, 9), -3, 3, "Cannot find boxes"),
        ("mask", (1, 8, 8), 0, 255, "no mask's probabilities or logits"),
        ("keypoints", (3, 8, 8), 0, 1, "no heat maps"),
        ("classes", (1,), 5, 9, "holds no classes"),
        ("embedding", (1,), -1, 1, "is one number"),
    ],
)
def test_a_task_that_the_numbers_do_not_fit_gets_no_figure(rng, task, shape, low, high, message):
    y = rng.uniform(low, high, (COUNT, *shape))
    with pytest.raises(oxq.OxqError, match=message):
        compared((y, y), task=task)


@pytest.mark.parametrize(("error", "verdict"), [(0.02, "faithful"), (0.6, "degraded")])
def test_a_soft_mask_agrees_by_the_overlap_of_its_gains(rng, error, verdict):
    logits = rng.normal(0, 1.5, (COUNT, 6, 33))
    pair = logits, logits + rng.normal(0, error, logits.shape)
    gains = 1 / (1 + np.exp(-np.array(pair)))
    found = compared((*pair, sigmoid))
    overlap = 100 * gains.min(axis=0).sum() / gains.max(axis=0).sum()
    assert (found.task, found.verdict, found.agreement) == ("mask", verdict, pytest.approx(overlap, abs=0.01))


def sigmoid(s, y):
    return s.Sigmoid(y)


def rare_positives(rng):
    logits = rng.normal(-5, 0.5, (400, 2)) * [0, 1]
    logits[::25, 1] = np.geomspace(1, 5, 16)
    return logits, np.minimum(logits, [0, -4]), lambda s, y: s.Softmax(y)


def bounded_score(rng):
    return (want := rng.uniform(0.3, 3, (COUNT, 1))), want[::-1], sigmoid


def bounded_landmarks(rng):
    return (want := rng.normal(size=(COUNT, 10))), 3 * np.sign(want), sigmoid


def mean_face(rng):
    face = rng.uniform(0, 200, (1, 68, 2))
    return face + rng.normal(size=(COUNT, 68, 2)), face.repeat(COUNT, 0)


def ladder_of_sizes(rng):
    return (want := rng.normal(size=(COUNT, 5)) * 5.0 ** np.arange(5)), want * [0, 1, 1, 1, 1]


def louder_vectors(rng):
    return (want := rng.normal(size=(COUNT, 96))), 1.5 * want


def clipped_peaks(rng):
    want = rng.normal(size=(COUNT, 27, 8, 8))
    want[np.arange(COUNT), 4, rng.integers(8, size=COUNT), rng.integers(8, size=COUNT)] = 9
    return want, np.minimum(want, 5)


def several_labels(rng):
    want = rng.normal(-6, 0.5, (COUNT, 20))
    want[:, :3] = [6, 3, 3]
    return want, want * np.where(np.isin(np.arange(20), [1, 2]), -0.1, 1), layer


def a_choice_between_two_positive_logits(rng):
    want = rng.normal(-6, 0.5, (COUNT, 20))
    want[:, :2] = rng.permuted(np.tile([6, 3], (COUNT, 1)), axis=1)
    return want, want[:, [1, 0, *range(2, 20)]], layer


def one_dead_channel_of_many(rng):
    return (want := rng.normal(size=(COUNT, 300, 6, 6))), want * (np.arange(300) != 7)[:, None, None]


def tied_best_scores(rng):
    return (want := rng.normal(size=(3000, 1))), np.minimum(want, 2.2)


def one_lost_class_of_many(rng):
    want = 9 * np.eye(100)[np.arange(1000) % 100] + rng.normal(size=(1000, 100))
    return want, want - 20 * np.eye(100)[61], lambda s, y: s.Softmax(y)


def one_dead_label_of_many(rng):
    want = rng.choice([-6.0, 6.0], (COUNT, 60))
    return want, want - 20 * np.eye(60)[9], sigmoid


def keypoints_beside_boxes(rng):
    boxes, scores = detections(rng, 1)
    want = np.concatenate([centred(boxes), scores, rng.uniform(2, 600, (COUNT, 60, 6))], axis=2)
    return want, want * (np.arange(11) < 5)


@pytest.mark.parametrize(
    "case",
    [
        rare_positives,
        bounded_score,
        bounded_landmarks,
        mean_face,
        ladder_of_sizes,
        louder_vectors,
        clipped_peaks,
        one_dead_channel_of_many,
        tied_best_scores,
        one_lost_class_of_many,
        one_dead_label_of_many,
        keypoints_beside_boxes,
    ],
)
def test_damage_that_a_plain_count_would_miss(rng, case):
    want, got, *ending = case(rng)
    assert compared((want, got, *ending)).verdict == "degraded"
    assert compared((want, want * rng.normal(1, 1e-4, want.shape), *ending)).verdict == "faithful"


def forecast(rng):
    want = rng.normal(0, 3, (300, 1)) + rng.normal(0, 0.05, (300, 12))
    return want, want + rng.normal(0, 0.05, want.shape), layer


def logits_of_a_round_width(rng):
    return (want := rng.normal(size=(400, 128))), want + rng.normal(0, 0.14, want.shape), layer


@pytest.mark.parametrize(
    "case", [several_labels, a_choice_between_two_positive_logits, forecast, logits_of_a_round_width]
)
def test_readings_that_disagree_leave_it_to_the_user(rng, case):
    outputs = case(rng)
    found = compared(outputs)
    kinds = re.findall(r"--task (\w+)", found.warnings[0])
    assert (found.verdict, len(kinds)) == ("unproven", 2)
    assert [compared(outputs, task=kind).verdict == "degraded" for kind in kinds] == [True, False]


def test_a_constant_is_not_faithful_to_probabilities_that_never_change_their_choice(rng):
    want = rng.normal(-4, 0.7, (300, 2)) * [0, 1]
    constant, exact = (compared((want, got, lambda s, y: s.Softmax(y))) for got in (0 * want + [0, -4], want))
    assert (constant.verdict, exact.verdict) == ("degraded", "unproven")
    assert "no sample gave any class but 0" in exact.warnings[0]


def test_blanks_are_no_decisions_and_a_moved_border_is_no_change(rng):
    text = np.zeros((COUNT, 40), int)
    text[:, ::8] = rng.integers(1, 9, (COUNT, 5))
    longer, fewer = text + np.roll(text, 1, axis=1), text * (np.arange(40) != 8)
    kept, lost = (
        compared((9 * np.eye(9)[text], 9 * np.eye(9)[got], lambda s, y: s.Softmax(y))) for got in (longer, fewer)
    )
    assert (kept.agreement, lost.agreement, lost.verdict) == (100, 80, "degraded")


def test_sound_is_judged_by_its_spectra_whatever_its_phase_and_length(rng):
    def tones(delay=0, gain=1.0):
        s = Sketch(1, "T")
        later = s.Concat(s.Slice(s.x, [0], [delay], [1]), s.x, axis=1)
        return s.model(s.Identity(s.Mul(later, gain), name="y"))

    def clip(length):
        time = np.arange(length)
        notes = sum(
            np.sin(rng.uniform(0.03, 0.5) * time) * np.sin(time / rng.uniform(900, 3000)) ** 2 for _ in range(4)
        )
        return {"x": np.float32(0.2 * notes * np.minimum(time / 2000, 1) ** 4)[None]}

    feeds = [clip(length) for length in rng.integers(9000, 12000, 16)]
    delayed, quiet = (oxq.diff(tones(), other, feeds) for other in (tones(delay=530, gain=-1.0), tones(gain=0.3)))
    assert (delayed.task, delayed.verdict, quiet.verdict) == ("sound", "faithful", "degraded")


def test_a_last_sample_of_another_length_or_rank():
    s = Sketch(1, "T", 20)
    model = s.model(s.Squeeze(s.dense(s.x, 20, 64)), s.Tanh(s.Flatten(s.x)), s.Mul(s.x, np.geomspace(1, 1e4, 20)))
    feeds = s.feeds(99) + s.feeds(1, T=3) + s.feeds(1, T=1)
    assert oxq.diff(model, model, feeds).verdict == "faithful"
