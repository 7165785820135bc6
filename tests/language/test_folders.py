"""An export is read where it lies, and its result is a whole folder that leaks nothing and replaces nothing."""

import json
import os
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from language_models import encoder, texts, write_tokenizer
from typer.testing import CliRunner

import oxq
from oxq.cli import app

MANIFEST = ".oxq-manifest"
TOKENIZER = {"tokenizer.json", "tokenizer_config.json"}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(content if isinstance(content, str) else json.dumps(content))


def export(name="float", model="model.onnx", **how):
    put(name, {"config.json": {}})
    write_tokenizer(Path(name))
    Path(name, model).parent.mkdir(exist_ok=True)
    onnx.save(encoder(), Path(name, model), **how)
    return Path(name)


def contents(folder="."):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def quantized(model, data=None):
    return oxq.quantize(model, data or texts(2), fast=True)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return export(tmp_path_factory.mktemp("export"))


@pytest.fixture(scope="module")
def result(source):
    return quantized(source)


def refused(*arguments):
    """Run the command, and return its message. It must refuse before it reads the samples, and change nothing."""
    before = contents()
    done = CliRunner().invoke(app, [*arguments, *(() if "--data" in arguments else ("--data", "missing.txt"))])
    assert isinstance(done.exception, oxq.OxqError), done.output
    assert contents() == before
    return str(done.exception)


def into_the_hub_cache(snapshot):
    """Each file becomes a link to a blob. One of weights is a link in turn, into the store that repositories share."""
    blobs = snapshot.parents[1] / "blobs"
    shared = snapshot.parents[2] / "blobs"
    put(shared, {".huggingface-shared-blobs": "1"})
    blobs.mkdir()
    for number, file in enumerate(sorted(path for path in snapshot.rglob("*") if path.is_file())):
        places = [file, blobs / str(number), *([shared / f"{number:02}/hash"] if "_data" in file.name else [])]
        places[-1].parent.mkdir(exist_ok=True)
        file.rename(places[-1])
        for link, target in pairwise(places):
            link.symlink_to(os.path.relpath(target, link.parent))
    return snapshot


@pytest.mark.posix
def test_it_holds_what_loaders_need_and_nothing_else():
    modules = {"": "Transformer", "0_Old": "models.Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense"}
    needed = dict.fromkeys(
        """LICENSE NOTICE.txt LICENSES/Apache-2.0.txt README.md vocab.txt bpe.codes prophetnet.tokenizer spiece.model
        tokenizer.model.v3 additional_chat_templates/tools.jinja 1_Pooling/config.json 2_Dense/config.json
        2_Dense/model.safetensors qformer_tokenizer/vocab.txt pieces.dat helpers.py""".split(),  # noqa: SIM905
        "{}",
    ) | {
        "modules.json": [{"path": path, "type": kind} for path, kind in modules.items()],
        "config.json": {"auto_map": {"AutoModel": "own_code.OwnModel"}, "train_file": "customers.txt"},
        "own_code.py": 'from .helpers import split\nFILES = ["pieces.dat", "pytorch_model.bin"]',
    }
    others = """customers.txt customers.json rows.jsonl labels.csv x.npy notes.sqlite photos/cat.png clips/a.wav
        1_Pooling/texts.txt 2_Dense/pytorch_model.bin model.safetensors model.safetensors.index.json pytorch_model.bin
        tf_model.h5 model.gguf onnx/model_fp16.onnx onnx/model_fp16.onnx_data openvino/config.json ort_config.json
        checkpoint-5/config.json .git/config .cache/huggingface/config.json __pycache__/own_code.pyc train.py .env
        0_Old/model.safetensors license_plates.txt license_finder.onnx licenses/scan.jpg vocab_corpus.txt"""
    folder = export(model="onnx/model.onnx", save_as_external_data=True, location="weights")
    put(folder, needed | dict.fromkeys(others.split(), "{}") | {"dict.en.txt": "\n".join(texts(2))})
    (folder / "flax_model.msgpack").symlink_to("nowhere")
    made = quantized(folder, folder / "dict.en.txt")
    made.save(folder / "int8")
    saved = contents(folder / "int8")
    assert saved.keys() == {*needed, *TOKENIZER, "onnx/model.onnx", MANIFEST}
    assert all(saved[name] == (folder / name).read_bytes() for name in needed)
    assert "customers.txt" in made.report.notices[-1]


@pytest.mark.parametrize("is_large", [False, True])
def test_its_settings_are_true_of_it(is_large, monkeypatch):
    folder = export(model="phi.onnx", save_as_external_data=True, location="phi.onnx_data")
    stale = {"use_external_data_format": {"phi.onnx": 3}, "dtype": "q4"}
    put(folder, {"config.json": {"transformers.js_config": stale | {"device_config": {"wasm": stale}}}})
    put(folder, {"genai_config.json": {"model": {"decoder": {"filename": "phi.onnx"}}}})
    made = quantized(folder)
    if is_large:
        monkeypatch.setattr("oxq.bulk.store.LARGE_MODEL", 0)
        monkeypatch.setattr("oxq.bulk.store.LARGE_TENSOR", 2048)
        monkeypatch.setattr("oxq.bulk.writing.MOST_BYTES", 1000)
    made.save("int8")
    want = {"dtype": "fp32", "device_config": {"wasm": {"dtype": "fp32"}}}
    want |= {"use_external_data_format": {"phi.onnx": 1}} if is_large else {}
    assert json.loads(Path("int8/config.json").read_text()) == {"transformers.js_config": want}
    assert Path("int8/phi.onnx_data").exists() == is_large
    assert oxq.diff(folder, "int8", texts(2)).sqnr_db == pytest.approx(made.report.sqnr_db)


def test_an_export_whose_other_models_would_be_missing_is_refused():
    parts = {"decoder": {"filename": "model.onnx"}, "vision": {"filename": "vision.onnx"}}
    put(export(), {"genai_config.json": {"model": parts}})
    assert "also names vision.onnx" in refused("quantize", "float")


@pytest.mark.posix
def test_a_later_result_replaces_an_earlier_one_whole(result):
    put(export("old", "onnx/model.onnx"), {"vocab.txt": "old"})
    quantized("old").save("deep/int8")
    put("deep/int8", {".DS_Store": ""})
    Path("deep/int8").chmod(0o700)
    result.save("deep/int8")
    assert contents("deep").keys() == {f"int8/{name}" for name in (*TOKENIZER, "config.json", "model.onnx", MANIFEST)}
    assert Path("deep/int8").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("name", ["NOTES.md", "config.json", ".git/HEAD", MANIFEST])
def test_what_the_user_added_or_edited_is_never_lost(name, source, result):
    result.save("int8")
    put("int8", {name: "mine"})
    assert str(Path(name)) in refused("quantize", str(source), "-o", "int8")
    with pytest.raises(oxq.OxqError, match="Will not replace"):
        result.save("int8")
    assert Path("int8", name).read_text() == "mine"


def test_a_result_with_no_manifest_is_known_by_its_model_and_its_copies(source, result):
    shutil.copytree(source, "copy")
    assert "Will not replace" in refused("quantize", str(source), "-o", "copy")
    result.save("int8")
    Path("int8", MANIFEST).unlink()
    shutil.copytree("int8", "edited")
    put("edited", {"config.json": {"mine": True}})
    assert "config.json" in refused("quantize", str(source), "-o", "edited")
    result.save("int8")
    assert Path("int8", MANIFEST).exists()


@pytest.mark.parametrize("is_current", [False, True])
@pytest.mark.parametrize(("step", "count"), [("fsync", 3), ("rename", 1), ("rename", 2)])
def test_an_interrupted_save_leaves_the_earlier_folder(step, count, is_current, result, tmp_path, monkeypatch):
    result.save("int8")
    before = {path: path.stat().st_ino for path in tmp_path.rglob("*")}
    real = getattr(os, step)
    calls = []

    def interrupted(*arguments):
        real(*arguments)
        calls.append(step)
        if len(calls) == count:
            raise KeyboardInterrupt

    monkeypatch.chdir("int8" if is_current else ".")
    monkeypatch.setattr(os, step, interrupted)
    with pytest.raises(KeyboardInterrupt):
        result.save(tmp_path / "int8")
    assert {path: path.stat().st_ino for path in tmp_path.rglob("*")} == before


def test_the_current_folder_stays_where_it_is(result):
    for _ in range(2):
        result.save(".")
    assert set(os.listdir()) == {*TOKENIZER, "config.json", "model.onnx", MANIFEST}


@pytest.mark.posix
@pytest.mark.parametrize(
    "arguments",
    [
        "quantize float -o float",
        "quantize float -o .",
        "quantize float -o linked",
        "quantize float -o linked/onnx",
        "quantize float -o soft.json",
        "quantize float -o empty --json empty/report.json",
        "quantize float --json float/config.json",
        "quantize float --html float/model.safetensors",
        "quantize float --save-plan soft.json",
        "quantize float/onnx --json hard.json",
        "quantize float/onnx/model.onnx -o linked/tokenizer.json",
        "quantize float --data texts --json texts/labels.json",
        "quantize float --tokenizer texts --json texts/labels.json",
        "diff float float --json float/config.json",
        "inspect float --json float/config.json",
    ],
)
def test_no_output_replaces_a_file_of_the_input(arguments):
    put(export(model="onnx/model.onnx"), {"model.safetensors": "weights"})
    put("texts", {"a.txt": "w1", "labels.json": [1]})
    Path("empty").mkdir()
    Path("linked").symlink_to("float")
    Path("soft.json").symlink_to("float/config.json")
    os.link("float/tokenizer.json", "hard.json")
    before = contents()
    done = CliRunner().invoke(app, arguments.split())
    assert str(done.exception).startswith(("Will not write", "Will not replace", "Cannot write"))
    assert contents() == before


def test_python_saves_replace_only_earlier_results_beside_the_input():
    folder = export()
    put(".", {"oxq.toml": "fast = true"})
    made = oxq.quantize(folder / "model.onnx", texts(2), config="oxq.toml")
    for path in ("float/config.json", "float/tokenizer.json", "oxq.toml"):
        for save in (made.save, made.save_plan):
            with pytest.raises(oxq.OxqError, match="this run uses"):
                save(path)
    put(".", {"texts.txt": "\n".join(texts(2))})
    job = "quantize float --data texts.txt --fast --json float/r.json --html float/r.html --save-plan float/p.json"
    for _ in range(2):
        assert CliRunner().invoke(app, job.split(), catch_exceptions=False).exit_code == 0
    assert contents("float.int8").keys() == {*TOKENIZER, "config.json", "model.onnx", MANIFEST}


@pytest.mark.posix
@pytest.mark.parametrize("inside", ["", "onnx"])
def test_a_download_in_the_hub_cache(inside, result):
    place = "hub/models--owner--tiny/snapshots/abc"
    snapshot = into_the_hub_cache(export(place, "onnx/model.onnx", save_as_external_data=True, location="m_data"))
    put(".", {"texts.txt": "\n".join(texts(2))})
    before = contents("hub")
    CliRunner().invoke(
        app, ["quantize", str(snapshot / inside), "--data", "texts.txt", "--fast"], catch_exceptions=False
    )
    assert contents("hub") == before
    assert contents("tiny.int8").keys() == {*TOKENIZER, "config.json", "onnx/model.onnx", MANIFEST}
    assert onnx.load("tiny.int8/onnx/model.onnx").graph == result.model.graph
    assert not any(path.is_symlink() for path in Path("tiny.int8").rglob("*"))
    other = str(export("other"))
    assert "Will not replace" in refused("quantize", other, "-o", place)
    assert "hub's cache" in refused("quantize", f"{other}/model.onnx", "-o", f"{place}/onnx/model.onnx")


def test_an_export_that_is_itself_called_onnx_takes_nothing_from_above():
    put(".", {"config.json": {"of": "a project"}, "README.md": ""})
    quantized(export("onnx")).save("int8")
    assert contents("int8").keys() == {*TOKENIZER, "config.json", "model.onnx", MANIFEST}


@pytest.mark.posix
@pytest.mark.parametrize("name", ["model.onnx", "weights", "config.json", "tokenizer.json"])
def test_a_dead_link_is_named(name):
    (export(save_as_external_data=True, location="weights") / name).unlink()
    Path("float", name).symlink_to("../blobs/gone")
    with pytest.raises(oxq.OxqError, match=f"{name} is a link to ../blobs/gone, which is missing"):
        quantized("float")


def test_external_weights_may_be_a_hard_link_but_not_cut_short(result):
    folder = export(save_as_external_data=True, location="weights")
    os.link(folder / "weights", "twin")
    assert quantized(folder).model.graph == result.model.graph
    os.truncate("twin", 1000)
    with pytest.raises(oxq.OxqError, match="ends before"):
        quantized(folder)


@pytest.mark.posix
def test_names_that_are_not_utf_8():
    odd = os.fsdecode(b"caf\xe9")
    export(save_as_external_data=True, location="weights").rename(odd)
    put(odd, {f"{odd}.txt": "", f"LICENSE-{odd}": ""})
    ids = np.arange(24).reshape(2, 12)
    np.savez("x.npz", input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
    for _ in range(2):
        made = quantized(odd, "x.npz")
        made.save(f"{odd}.int8")
    assert f"LICENSE-{odd}" in contents(f"{odd}.int8")
    assert r"caf\udce9.txt" in made.report.to_dict()["notices"][-1]
    assert r"caf\udce9.txt" in made.report.to_html()
