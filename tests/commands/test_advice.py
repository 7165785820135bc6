"""Advice is tried before it is given."""

import shlex

import numpy as np
import pytest
from graphs import Sketch, sqnr

import oxq

LONG = "model/backbone/stage_1/block_0/convolution/Conv2D"


def test_a_mend_comes_with_the_gain_that_following_it_gives():
    s = Sketch("N", 8, 6, 6)
    base = s.filters(4, 8, 1, 1)
    twins = s.Conv(s.x, np.concatenate([base, base + 0.1 * s.filters(4, 8, 1, 1)]), name=LONG)
    small = s.MatMul(s.Flatten(twins), np.kron(np.concatenate([np.eye(4), -np.eye(4)]), s.normal(36, 1)), name="last")
    model, feeds = s.model(small), s.feeds(12)
    options = {"fast": True, "task": "values"}
    result = oxq.quantize(model, feeds, layers=True, **options)
    culprit = result.report.layers.culprits[0]
    assert (culprit.name, shlex.split(culprit.mend)) == (LONG, ["--keep-float", "conv_1"])
    followed = oxq.quantize(model, feeds, keep_float=["conv_1"], **options).model
    fresh = s.feeds(12)
    gain = sqnr(model, followed, fresh) - sqnr(model, result.model, fresh)
    assert culprit.trial.gain_db == pytest.approx(gain, abs=2)
    assert ("mend: --keep-float conv_1 (tried" in str(result.report)) == culprit.trial.helps


def test_a_mend_that_does_not_help_is_not_advised():
    s = Sketch("N", 8, bounded=True)
    model = s.model(s.dense(s.Relu(s.Gemm(s.x, s.filters(8, 8), name="first")), 8, 4))
    narrow = oxq.quantize(model, s.normal(32, 8, spread=0.2)).model
    found = oxq.diff(model, narrow, s.normal(48, 8), layers=True)
    assert not found.layers.culprits[0].trial.helps
    assert "not advised" in str(found)
    assert "dB closer to float than this model" in " ".join(found.notices)
