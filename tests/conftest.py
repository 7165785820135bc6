import gc
import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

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


def pytest_runtest_setup(item):
    if os.name != "posix" and item.get_closest_marker("posix"):
        pytest.skip("needs POSIX")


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


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromium-driver")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-background-networking"):
        options.add_argument(flag)
    options.add_argument("--window-size=1280,900")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture(scope="session")
def node_modules():
    """The folder in NODE_PATH that holds onnxruntime-web."""
    folders = [Path(each) for each in os.environ.get("NODE_PATH", "").split(os.pathsep)]
    found = [folder for folder in folders if (folder / "onnxruntime-web").is_dir()]
    if not (found and shutil.which("node")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs node, and onnxruntime-web in NODE_PATH")
    return found[0].absolute()


@pytest.fixture
def command(tmp_path):
    """Run `oxq` in a scratch folder."""

    def run(*arguments):
        line = [sys.executable, "-m", "oxq", *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


@pytest.fixture
def without_library(tmp_path, monkeypatch):
    """As in an installation that has lost it."""
    for name in ("SOURCES", "_CLONE"):
        monkeypatch.setattr(f"oxq.fused.{name}", tmp_path)
