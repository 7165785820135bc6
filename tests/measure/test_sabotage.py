"""Every kind of model, times every kind of damage, with each user's real decision computed apart from oxq."""

from collections import Counter, defaultdict
from functools import cache
from itertools import groupby, product
from pathlib import Path

import numpy as np
import pytest
from graphs import Sketch, run

import oxq

WIDTH = 12


def same_choice(want, got, x):
    return np.mean(want.argmax(-1) == got.argmax(-1))


def overlap(a, b):
    return (a & b).sum() / (a | b).sum()


def same_positives(want, got, x):
    return overlap(want > 0.5, got > 0.5)


def same_characters(want, got, x):
    def pairs(y):
        lines = ([label for label, _ in groupby(row) if label] for row in y.argmax(-1).tolist())
        return Counter((number, label) for number, line in enumerate(lines) for label in line)

    a, b = pairs(want), pairs(got)
    return (a & b).total() / max(a.total(), b.total())


def same_best_tenth(want, got, x):
    a, b = (np.argsort(-y[:, -1], kind="stable")[: len(y) // 10] for y in (want, got))
    return np.isin(a, b).mean()


def same_neighbours(want, got, x):
    a, b = (np.argsort(-y @ y.T, axis=1, kind="stable") for y in (want, got))
    return np.mean([nearest in few for nearest, few in zip(a[:, 1], b[:, :4], strict=True)])


def close_values(want, got, x):
    return np.mean(np.abs(want - got) < 0.3 * want.std(axis=0))


def close_corrections(want, got, x):
    return close_values(want - x, got - x, x)


def same_detections(want, got, x):
    threshold = np.quantile(want[..., 0], 0.98)
    return overlap(want[..., 0] > threshold, got[..., 0] > threshold)


#: By kind: the samples' shape, the width of the scores, how they become the output, and what its user decides.
KINDS = {
    "classifier": ((300,), 10, lambda s, z: s.Softmax(s.Mul(z, 3.0)), same_choice),
    "bare logits": ((300,), 64, lambda s, z: s.MatMul(z, np.eye(64)), same_choice),
    "yes or no": ((300,), 1, lambda s, z: s.Sigmoid(s.Mul(z, 4.0)), same_positives),
    "several labels": ((100,), 12, lambda s, z: s.Sigmoid(s.Mul(z, 6.0)), same_positives),
    "tagger": ((48, 10), 6, lambda s, z: s.Softmax(s.Mul(z, 3.0)), same_choice),
    "ctc": ((48, 30), 9, lambda s, z: s.LogSoftmax(s.Mul(s.Add(z, 2 * np.eye(9)[0]), 4.0)), same_characters),
    "mask": ((48, 8, 8), 1, lambda s, z: s.Sigmoid(s.Mul(z, 8.0)), same_positives),
    "ranker": ((300,), 1, lambda s, z: z, same_best_tenth),
    "clicks": ((300,), 1, lambda s, z: s.Softmax(s.MatMul(s.Sub(z, 5.0), [[0, 1.0]])), same_best_tenth),
    "embedding": ((100,), 24, lambda s, z: s.LpNormalization(z), same_neighbours),
    "forecast": ((200,), 6, lambda s, z: s.MatMul(z, np.triu(np.ones((6, 6)))), close_values),
    "raw detector": ((48, 8, 8), 6, lambda s, z: z, same_detections),
    "denoiser": ((48, 6, 6), WIDTH, lambda s, z: s.Add(s.x, s.Mul(z, 0.02)), close_corrections),
}
#: What each does to the scores, which have a mean of 0 and a deviation of 1.
DAMAGES = {
    "sound": lambda s, z, noise, width: s.Add(z, s.Mul(noise, 0.004)),
    "some noise": lambda s, z, noise, width: s.Add(z, s.Mul(noise, 0.12)),
    "much noise": lambda s, z, noise, width: s.Add(z, s.Mul(noise, 0.5)),
    "a dead channel": lambda s, z, noise, width: s.Mul(z, 1.0 * (np.arange(width) > 0)),
    "a clipped tail": lambda s, z, noise, width: s.Min(z, 1.0),
    "a shift": lambda s, z, noise, width: s.Add(z, 0.8 * np.eye(width)[0]),
    "a constant": lambda s, z, noise, width: s.Mul(z, 0.0),
    "a skipped layer": lambda s, z, noise, width: z,
}


@cache
def model_of(kind, damage=None):
    shape, width, ending, _ = KINDS[kind]
    s = Sketch("N", *shape[1:], WIDTH)
    first, second, last, odd = (s.filters(*size).T for size in [(32, WIDTH), (32, 32), (width, 32), (width, WIDTH)])
    usual = np.tanh(s.normal(4000, WIDTH) @ first)
    scale = 1 / ((usual + np.tanh(usual @ second)) @ last).std(axis=0)
    hidden = s.Tanh(s.MatMul(s.x, first))
    hidden = hidden if damage == "a skipped layer" else s.Add(hidden, s.Tanh(s.MatMul(hidden, second)))
    z = s.MatMul(hidden, last * scale)
    z = DAMAGES[damage](s, z, s.Mul(s.Sin(s.MatMul(s.x, 50 * odd)), 2**0.5), width) if damage else z
    return s.model(s.Identity(ending(s, z), name="y"))


#: Sound models are faithful and damaged ones degraded, but for these.
EXCEPTIONS = {
    "faithful": {
        "yes or no": ["some noise", "a clipped tail"],
        "several labels": ["a clipped tail", "a shift"],
        "mask": ["a clipped tail"],
        "embedding": ["some noise", "a dead channel", "a shift"],
    },
    "unproven": {
        # These two fit a second reading, under which the damage is slight.
        "bare logits": ["some noise", "a dead channel", "a shift"],
        "forecast": ["a dead channel", "a clipped tail", "a shift"],
        # It keeps 93%, and the interval reaches past 95.
        "tagger": ["some noise"],
        # No sample gives the second class.
        "clicks": ["sound"],
    },
}


def expected_verdict(kind, damage):
    for verdict, damages in EXCEPTIONS.items():
        if damage in damages.get(kind, []):
            return verdict
    return "faithful" if damage == "sound" else "degraded"


def samples_for(kind):
    shape = KINDS[kind][0]
    return np.float32(np.random.default_rng(1).normal(size=(*shape, WIDTH)))


@cache
def share_kept(kind, damage):
    """The share of its user's decisions that a damaged model keeps."""
    x = samples_for(kind)
    want, got = (run(model, {"x": x})[0] for model in (model_of(kind), model_of(kind, damage)))
    decisions_kept = KINDS[kind][3]
    return round(float(decisions_kept(want, got, x)), 3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_model_is_faithful_and_no_damage_that_matters_is(kind):
    x = samples_for(kind)
    verdicts = {damage: oxq.diff(model_of(kind), model_of(kind, damage), x).verdict for damage in DAMAGES}
    serious = [damage for damage in DAMAGES if share_kept(kind, damage) < 0.9]
    assert share_kept(kind, "sound") > 0.95
    assert len(serious) >= 2, "the damage must be real, or this proves nothing"
    assert [damage for damage in serious if verdicts[damage] == "faithful"] == []
    assert verdicts == {damage: expected_verdict(kind, damage) for damage in DAMAGES}


@pytest.mark.slow
def test_nine_in_ten_sound_models_are_faithful():
    """These are oxq's own int8 models. One is sound if it keeps 97% of the decisions on new samples."""
    verdicts = {}
    for kind, (shape, _, _, decisions_kept) in KINDS.items():
        given, new = np.split(np.float32(np.random.default_rng(2).normal(size=(1128, *shape[1:], WIDTH))), [128])
        result = oxq.quantize(model_of(kind), given)
        want, got = (run(model, {"x": new})[0] for model in (model_of(kind), result.model))
        if decisions_kept(want, got, new) >= 0.97:
            verdicts[kind] = result.report.verdict
    assert len(verdicts) >= 10
    assert list(verdicts.values()).count("faithful") >= 0.9 * len(verdicts), verdicts


def test_the_manual_counts_these_verdicts():
    rows = defaultdict(Counter)
    for kind, damage in product(KINDS, DAMAGES):
        if damage == "sound":
            row = "Sound"
        elif share_kept(kind, damage) < 0.9:
            row = "Damaged, under 90% kept"
        else:
            row = "Damaged, 90% or more kept"
        rows[row][expected_verdict(kind, damage)] += 1
    assert rows["Sound"]["faithful"] >= 0.9 * len(KINDS)
    manual = (Path(__file__).parents[2] / "docs/verdict.md").read_text("utf-8")
    for row, counts in rows.items():
        assert f"| {row} | {counts['faithful']} | {counts['unproven']} | {counts['degraded']} |" in manual


#: How the scores become the output, and a damage to that which leaves its top class and its total error small.
HIDDEN = {
    "small prices": (1, lambda s, z: s.Exp(s.Mul(z, 3.0)), lambda s, y: s.Round(y)),
    "confidence": (10, lambda s, z: s.Softmax(s.Mul(z, 6.0)), lambda s, y: s.Softmax(s.Mul(s.Log(y), 0.3))),
    "one step": (200, lambda s, z: s.Unsqueeze(z, [2]), lambda s, y: s.Mul(y, np.sign(np.arange(200.0))[:, None])),
}


@pytest.mark.parametrize("kind", HIDDEN)
def test_damage_that_a_total_hides(kind):
    def model(change):
        s, (width, ending, _) = Sketch("N", WIDTH), HIDDEN[kind]
        return s.model(s.Identity(change(s, ending(s, s.dense(s.x, WIDTH, width))), name="y"))

    x, sound = np.float32(np.random.default_rng(1).normal(size=(96, WIDTH))), model(lambda s, y: y)
    assert oxq.diff(sound, model(lambda s, y: s.Mul(y, 1.002)), x).verdict == "faithful"
    assert oxq.diff(sound, model(HIDDEN[kind][2]), x).verdict != "faithful"
