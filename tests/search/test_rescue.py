"""A default that the validation samples show to be degraded is not given."""

import numpy as np
import pytest
from graphs import Sketch, collect, reasons

import oxq


@pytest.fixture(scope="module")
def close_calls():
    """Give a classifier whose every layer has a quiet signal on a loud level, and samples for it."""
    s = Sketch("N", 8, 4, 4)
    x = s.x
    for _ in range(5):
        weights = s.filters(8, 8, 1, 1)
        x = s.Conv(x, weights - weights.mean(axis=1, keepdims=True) + 1 / 8)
    last = s.filters(10, 8, 4, 4)
    model = s.model(s.Softmax(s.Flatten(s.Conv(x, last - last.mean(axis=1, keepdims=True)))))
    feeds = [{"x": np.float32(s.normal(4, 8, 4, 4) + s.rng.uniform(-20, 20))} for _ in range(128)]
    return model, feeds[:64], feeds[64:]


def agreement(model, other, feeds):
    want, got = (np.concatenate(collect(each, feeds)).argmax(axis=1) for each in (model, other))
    return 100 * np.mean(want == got)


def test_oxq_walks_on_and_says_what_that_cost(close_calls):
    model, feeds, fresh = close_calls
    result = oxq.quantize(model, feeds)
    assert result.report.verdict != "degraded" and agreement(model, result.model, fresh) >= 92
    assert "would otherwise be degraded" in reasons(result.report)

    notice = next(notice for notice in result.report.notices if "too far from float" in notice)
    usual = oxq.quantize(model, feeds, point=int(notice.split("--point ")[1].split()[0]))
    assert agreement(model, usual.model, fresh) < 90
    assert f"rather than {usual.report.kernels.integer}" in notice


def test_fast_gives_what_was_asked(close_calls):
    model, feeds, _ = close_calls
    report = oxq.quantize(model, feeds, fast=True).report
    assert (report.verdict, report.kernels.integer) == ("degraded", 6)
