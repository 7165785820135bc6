"""What the summary tells a user to do rests on what was measured, or on what the cost model expects."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from graphs import Sketch

import oxq
from oxq.commands.next_step import next_step
from oxq.measure import clocks
from oxq.measure.verdict.judge import Judgement


@pytest.mark.parametrize(
    ("speedup", "interval", "said"),
    [
        (1.5, (1.4, 1.6), "ready to deploy"),
        (1.02, (1.01, 1.04), "no faster"),
        (0.95, (0.8, 1.1), "no faster"),
        (1.2, (0.9, 1.4), "could not show that it is faster"),
        (0.8, (0.7, 0.9), "slower"),
        (1.5, (0.5, 8.0), "speed is not known"),
    ],
)
def test_only_a_faster_model_is_ready_to_deploy(fixture_result, speedup, interval, said):
    report = fixture_result.report
    faithful = Judgement(0, [replace(report.outputs[0], verdict="faithful")], None, True, 0, 0)
    step = partial(next_step, faithful, "", generated=False, uses_library=False)
    assert said in step(speed=replace(report.speed, speedup=speedup, speedup_interval=interval))
    assert "speed is not known" in step(speed=None)


def is_advised(s, y, **options):
    notices = oxq.quantize(s.model(y), s.feeds(2), fast=True, **options).report.notices
    return any("--fused-blocks should" in notice for notice in notices)


def test_the_library_is_advised_where_it_should_gain():
    s = Sketch(1, 32, 32, 32)
    y = s.x
    for _ in range(3):
        y = s.PRelu(s.conv(y, 32, 32, 3), s.rng.uniform(0.1, 0.3, (32, 1, 1)))
    y = s.conv(y, 32, 32)
    assert is_advised(s, y) and not is_advised(s, y, target="tensorrt")


def test_a_small_depthwise_layer_is_no_reason_to_advise_it():
    s = Sketch(1, 16, 8, 8)
    y = s.Reshape(s.conv(s.x, 16, 16, 3, group=16), [1, 16, 64])  # The library has no kernel for what follows.
    assert not is_advised(s, s.conv(s.Relu(s.conv(y, 16, 128, 15, rank=1)), 128, 128, 15, rank=1))


def test_a_call_that_is_mostly_overhead_is_promised_little():
    s = Sketch("N", 8)
    y = s.Add(s.dense(s.x, 8, 6), s.Mul(s.input("other", "N", 6), 0.1))
    notices = oxq.quantize(s.model(y), s.feeds(2), fast=True).report.notices
    assert "about 1.2× as fast" in " ".join(notices)


def test_the_threads_clock_is_taken_only_for_work_that_is_all_on_it(monkeypatch):
    monkeypatch.setattr(clocks, "_thread_clock_is_fine", lambda: True)
    interrupted = [9.0, 2.0, 2.0]
    on_four_threads = [1.0, 0.9, 3.6]
    assert clocks.durations(np.array([[interrupted, [3.0, 1.0, 1.0]]])).tolist() == [[2.0, 1.0]]
    assert clocks.durations(np.array([[interrupted, on_four_threads]])).tolist() == [[9.0, 1.0]]
