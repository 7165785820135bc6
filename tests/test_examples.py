"""The programs under examples/ run, and give what the model does."""

import os
import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import FIXTURE, SAMPLES, collect, decibels
from language_models import decoder, generated_logits, write_tokenizer
from selenium.webdriver.support.wait import WebDriverWait
from tokenizers import Tokenizer

import oxq

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("examples") / "model.int8.onnx"
    oxq.quantize(FIXTURE, np.load(SAMPLES)[:8], fast=True, fused_blocks=True).save(path)
    return path


def built_in_c(folder):
    """onnxruntime's wheel has its library, but no header."""
    if not (headers := os.environ.get("ONNXRUNTIME_HEADERS")):
        pytest.skip("needs ONNXRUNTIME_HEADERS, the folder of onnxruntime_c_api.h")
    library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
    (folder / "libonnxruntime.so.1").symlink_to(library)
    flags = ["-Wall", "-Werror", f"-I{headers}", f"-Wl,-rpath,{folder}"]
    subprocess.run(["gcc", *flags, EXAMPLES / "run_model.c", library, "-o", folder / "run_model"], check=True)
    return [folder / "run_model"]


@pytest.mark.parametrize("language", ["Python", "C"])
def test_a_model_runs_with_the_library_and_without(language, model, tmp_path):
    program = built_in_c(tmp_path) if language == "C" else [sys.executable, EXAMPLES / "run_model.py"]
    zeros = {"image": np.zeros((1, 28, 28, 1), np.float32)}
    for libraries in ([], [oxq.fused_ops_library()]):
        printed = subprocess.check_output([*program, model, *libraries], text=True)
        (expected,) = collect(onnx.load(model), [zeros], fused=bool(libraries))
        np.testing.assert_allclose(np.array(printed.split(), float), expected[0], atol=1e-4)


@pytest.mark.posix
def test_the_page_runs_a_model_in_a_browser(browser, node_modules, tmp_path):
    result = oxq.quantize(FIXTURE, np.load(SAMPLES)[:8], fast=True, target="web")
    result.save(tmp_path / "model.int8.onnx")
    shutil.copy(EXAMPLES / "run_model.html", tmp_path)
    (tmp_path / "node_modules").symlink_to(node_modules)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        browser.get(f"http://127.0.0.1:{server.server_port}/run_model.html")
        scores, error = (browser.find_element("id", name) for name in ("scores", "error"))
        WebDriverWait(browser, 120).until(lambda _: error.text or scores.text != "…")
        server.shutdown()
    assert not error.text
    (expected,) = collect(result.model, [{"image": np.zeros((1, 28, 28, 1), np.float32)}])
    assert decibels([expected[0]], [np.array(scores.text.split(), float)]) > 30


def test_generated_text_follows_the_models_choices(tmp_path):
    write_tokenizer(tmp_path)
    onnx.save(decoder(), tmp_path / "model.onnx")
    printed = subprocess.check_output([sys.executable, EXAMPLES / "generate.py", tmp_path, "w1 w2 w3"], text=True)
    ids = [Tokenizer.from_file(str(tmp_path / "tokenizer.json")).token_to_id(word) for word in printed.split()]
    assert len(ids) == 28 and generated_logits(decoder(), ids).argmax(axis=1)[3:-1].tolist() == ids[4:]
