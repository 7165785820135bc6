"""Tuning keeps the fastest alternative. A script says how long each model takes, so nothing here depends on the CPU."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch, kernels, reasons, sqnr

import oxq
from oxq.measure.timing import cpu_name
from oxq.models.runnable import Runnable

ALL_FLOAT = "everything in float, on 8-bit weights"


@dataclass
class Race:
    models: list
    feed: dict


class Entrant(Runnable):
    """A model that is loaded as usual, and can say what it is."""

    def __init__(self, model, what, **settings):
        super().__init__(model, what, **settings)
        self.is_float = not any("QuantizeLinear" in node.op_type for node in model.graph.node)
        self.threads = settings["threads"]


@pytest.fixture
def script(monkeypatch):
    """Set how many times faster than the others a model in float is, in each race that one runs.

    The last figure holds for all further races. The result is a list that fills with the races that are run.
    """

    def set_speedups(*speedups):
        waiting = list(speedups)
        races = []

        def race(models, feed, seconds):
            races.append(Race(models, feed))
            speedup = waiting[0]
            if len(waiting) > 1 and any(model.is_float for model in models):
                waiting.pop(0)
            return np.array([[1 / speedup if model.is_float else 1.0 for model in models]])

        tune = import_module("oxq.search.tune")
        monkeypatch.setattr(tune, "Runnable", Entrant)
        monkeypatch.setattr(tune, "race", race)
        return races

    return set_speedups


def small_network(**options):
    s = Sketch("N", 16, 8, 8)
    model = s.model(s.conv(s.Relu(s.conv(s.x, 16, 32, 3)), 32, 16, 3))
    return oxq.quantize(model, s.feeds(8), fast=True, **options)


def test_where_float_is_faster_the_tuned_model_is_float_small_faithful_and_explained(script, fixture_result):
    script(1.5)
    result = oxq.quantize(FIXTURE, SAMPLES, tune=True)
    tuning = result.report.tuning
    assert tuning.chosen == ALL_FLOAT
    assert tuning.speedup_over_default == pytest.approx(1.5)
    assert tuning.speedup_over_float == pytest.approx(1)
    assert tuning.alternatives > 5
    assert "QuantizeLinear" not in kernels(result.model)
    assert result.model.ByteSize() < 1.25 * fixture_result.model.ByteSize()

    model = onnx.load(FIXTURE)
    images = [{"image": np.load(SAMPLES)}]
    assert sqnr(model, result.model, images) > sqnr(model, fixture_result.model, images)

    summary = " ".join(str(result.report).split())
    assert f"{ALL_FLOAT}: 1.50×" in summary
    assert tuning.cpu == cpu_name()
    assert "float is faster" in reasons(result.report)


@pytest.mark.parametrize(
    "speedups",
    [(0.5,), (1.015,), (1.5, 1.0, 1.5), (1.5, 1.5, 1.0)],
    ids=["slower", "under 2% faster", "faster in only one race", "no faster once fitted"],
)
def test_the_default_stays_unless_float_wins_by_2_percent_every_time(script, speedups):
    races = script(*speedups)
    result = small_network(tune=True)
    assert any(race.models[1].is_float for race in races[:-1]), "float must be tried, or this proves nothing"
    assert result.report.tuning.chosen == "the default"
    assert result.report.tuning.speedup_over_default == 1
    assert result.model.graph == small_network().model.graph


def test_a_narrow_win_counts_and_is_timed_at_the_users_threads_and_batch(script):
    races = script(1.025)
    assert small_network(tune=True, threads=2, batch=3).report.tuning.chosen == ALL_FLOAT
    assert {len(race.feed["x"]) for race in races} == {3}
    assert {model.threads for race in races for model in race.models} == {2}


def test_a_winner_that_misses_the_budget_is_dropped(script):
    def dislikes_stored_weights(model):
        return float(not any(node.op_type == "Cast" for node in model.graph.node))

    script(1.5)
    result = small_network(tune=True, metric=dislikes_stored_weights, max_drop=0.5)
    assert result.report.tuning.chosen == "the default"


def test_a_float_region_stores_8_bits_that_onnxruntime_folds_at_load():
    stored = oxq.pattern("stored", "Conv", "Gemm")(lambda graph, node: oxq.Claim([node], oxq.Need.STORED))
    model = oxq.quantize(FIXTURE, SAMPLES, fast=True, patterns=[stored], keep_float=["Mul", "Sigmoid", "*Pool"]).model
    assert model.ByteSize() < 0.33 * FIXTURE.stat().st_size
    assert not {"Cast", "QuantizeLinear", "DequantizeLinear"} & kernels(model).keys()
    assert sqnr(onnx.load(FIXTURE), model, [{"image": np.load(SAMPLES)}]) > 38
