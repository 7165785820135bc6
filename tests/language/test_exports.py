"""The folder of an export comes back as a folder, with its parts judged together."""

import json

import numpy as np
import onnx
import pytest
from graphs import decibels, kernels, run
from language_models import HEADS, WIDTH, decoder, texts, write_tokenizer, write_translator

import oxq


def first_scores(folder, name):
    ids = np.arange(10, 30)[None]
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    (states,) = run(onnx.load(folder / "encoder_model.onnx"), feed)
    model, empty = onnx.load(folder / name), np.zeros((1, HEADS, 0, WIDTH // HEADS), np.float32)
    given = {"input_ids": ids, "encoder_hidden_states": states, "use_cache_branch": np.array([False])}
    return run(model, {value.name: given.get(value.name, empty) for value in model.graph.input})[:1]


# A decoder that takes no cache gets no group-wise weights. It gives 29.2 to 30.2 dB, by the texts it was fitted to.
@pytest.mark.parametrize(("name", "least_db"), [("decoder_model.onnx", 28), ("decoder_model_merged.onnx", 30)])
def test_an_encoder_and_its_decoders(name, least_db, tmp_path):
    write_translator(source := tmp_path / "float", is_merged="merged" in name)
    result = oxq.quantize(source, texts(12))
    result.save(saved := tmp_path / "int8")
    assert {file.name for file in saved.iterdir()} == {".oxq-manifest", *(file.name for file in source.iterdir())}
    assert decibels(first_scores(source, name), first_scores(saved, name)) > least_db
    report, models = result.report, list(saved.glob("*.onnx"))
    assert sorted(part.file for part in report.parts) == sorted(file.name for file in models)
    assert all(part.kernels.integer >= 2 for part in report.parts)
    assert report.size.int8_bytes == sum(file.stat().st_size for file in models) < 0.6 * report.size.float_bytes
    assert (report.task, report.verdict) == ("classes", "unproven") and report.agreement > 90
    with pytest.raises(oxq.OxqError, match="this run uses"):
        result.save(source)

    write_translator(other := tmp_path / "other", is_merged="merged" not in name)
    found = oxq.diff(other, saved, texts(12), min_sqnr=80)
    assert found.sqnr_db == pytest.approx(report.sqnr_db, abs=0.1) and found.agreement == report.agreement
    assert found.replies == report.replies and (report.replies.same == 12) == (report.agreement == 100)
    assert found.kernels.integer == sum(part.kernels.integer for part in report.parts)
    assert (found.size.int8_bytes, found.samples, len(found.shortfalls)) == (report.size.int8_bytes, 12, 1)


def test_what_speaks_of_one_model_is_refused(tmp_path):
    write_translator(source := tmp_path / "float", is_merged=False)
    with pytest.raises(oxq.OxqError, match="min_sqnr is for one model"):
        oxq.quantize(source, texts(4), min_sqnr=20)
    with pytest.raises(oxq.OxqError, match="need samples"):
        oxq.quantize(source)
    with pytest.raises(oxq.OxqError, match="layers is for one model"):
        oxq.diff(source, source, texts(4), layers=True)
    with pytest.raises(oxq.OxqError, match="Name one of them"):
        oxq.diff(source, source / "encoder_model.onnx", texts(4))
    with pytest.raises(oxq.OxqError, match="Name one of them"):
        oxq.inspect(source)
    with pytest.raises(oxq.OxqError, match=r"no model\.onnx"):
        oxq.quantize(tmp_path)


def test_a_hub_repository_keeps_its_layout(tmp_path, command):
    (models := tmp_path / "tiny" / "onnx").mkdir(parents=True)
    write_tokenizer(models.parent)
    for name in ("model.onnx", "model_fp16.onnx"):
        onnx.save(decoder(), models / name)
    (tmp_path / "texts.txt").write_text("\n".join(texts(4)))
    done = command("quantize", "tiny", "--data", "texts.txt", "--fast", "--json", "-")
    assert json.loads(done.stdout)["samples"]["given"] == 4, done.stderr
    written = sorted(file.relative_to(tmp_path / "tiny.int8").as_posix() for file in tmp_path.glob("tiny.int8/**/*.*"))
    assert written == [".oxq-manifest", "onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"]
    assert kernels(onnx.load(tmp_path / "tiny.int8/onnx/model.onnx"))["MatMulNBits"] == 7
