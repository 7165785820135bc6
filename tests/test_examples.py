"""The programs under examples/ run, and give what the model does."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import FIXTURE, SAMPLES, collect
from language_models import decoder, generated_logits, write_tokenizer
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


def test_generated_text_follows_the_models_choices(tmp_path):
    write_tokenizer(tmp_path)
    onnx.save(decoder(), tmp_path / "model.onnx")
    printed = subprocess.check_output([sys.executable, EXAMPLES / "generate.py", tmp_path, "w1 w2 w3"], text=True)
    ids = [Tokenizer.from_file(str(tmp_path / "tokenizer.json")).token_to_id(word) for word in printed.split()]
    assert len(ids) == 28 and generated_logits(decoder(), ids).argmax(axis=1)[3:-1].tolist() == ids[4:]
