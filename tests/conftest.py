import gc
import subprocess
import sys
from importlib import import_module

import pytest
from graphs import FIXTURE, SAMPLES
from hypothesis import HealthCheck, settings

import oxq

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """TensorFlow's objects all live on, so searching them for cycles is wasted."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def brief_timing():
    """No test asserts a speed, so none waits for a precise one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oxq.measure.timing._TURN_SECONDS", 0.0003)
        for name in ("_HEAT_SECONDS", "_FINAL_SECONDS"):
            patch.setattr(import_module("oxq.search.tune"), name, 0.05)
        for module in ("commands.diff", "commands.advice", "commands.setup", "commands.inspect"):
            patch.setattr(f"oxq.{module}._TIMING_SECONDS", 0)
        yield


@pytest.fixture(scope="session")
def fixture_result():
    return oxq.quantize(FIXTURE, SAMPLES)


@pytest.fixture
def command(tmp_path):
    """Run `oxq` in a scratch folder."""

    def run(*arguments):
        line = [sys.executable, "-m", "oxq", *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


@pytest.fixture
def without_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
