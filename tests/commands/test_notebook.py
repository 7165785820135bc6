"""Progress, logs, and how results show themselves."""

import logging

import pytest
from graphs import FIXTURE, SAMPLES, Sketch

import oxq


def test_progress_reaches_a_function_and_the_log(caplog):
    events = []
    with caplog.at_level(logging.INFO, "oxq"):
        oxq.quantize(FIXTURE, SAMPLES, samples=8, fast=True, progress=lambda *event: events.append(event))
    assert all(0 <= done <= total and total > 0 for _, done, total in events)
    assert ("Reading samples", 8, 8) in events
    assert set(caplog.messages) == {stage for stage, _, _ in events} >= {"Loading", "Calibrating", "Verifying"}


def test_progress_must_be_a_function():
    with pytest.raises(oxq.OxqError, match="Option progress"):
        oxq.inspect(FIXTURE, progress=True)


def test_each_result_is_one_line_and_a_table(fixture_result):
    found = oxq.diff(FIXTURE, fixture_result.model, SAMPLES, samples=8)
    for each in (fixture_result, fixture_result.report, found, oxq.inspect(FIXTURE), oxq.inspect(fixture_result.model)):
        assert repr(each).startswith(f"<oxq.{type(each).__name__}: ") and len(repr(each)) < 250
        assert each._repr_html_().count("<tr>") >= 4
    assert f"{fixture_result.report.sqnr_db:.1f} dB" in repr(fixture_result)


def test_a_name_stays_text_in_the_table():
    s = Sketch("N", 4)
    table = oxq.inspect(s.model(s.Relu(s.x, name="<script>")))._repr_html_()
    assert "&lt;script&gt;" in table and "<script>" not in table
