"""`--target web`: integers only where they win in WebAssembly, and a folder that transformers.js finds its way in."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import Sketch, assert_integer, decibels, kernels, quantized, run
from language_models import HEADS, WIDTH, decoder, texts, write_tokenizer, write_translator

import oxq

BOTH = pytest.mark.parametrize("fast", [False, True])


def dense(**options):
    s = Sketch("N", 64, 8, 8)
    y = s.conv(s.Relu(s.conv(s.x, 64, 64, 3)), 64, 64, 3)
    return quantized(s, y, target="web", samples=8, **options), s.feeds(1)[0]


def separable(**options):
    s = Sketch("N", 16, 24, 24)
    y = s.conv(s.Relu(s.conv(s.Relu(s.conv(s.x, 16, 48)), 48, 48, 5, group=48)), 48, 16)
    return quantized(s, y, target="web", samples=8, **options), s.feeds(1)[0]


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    write_tokenizer(folder)
    onnx.save(decoder(), folder / "phi.onnx")
    (folder / "config.json").write_text("{}")
    (folder / "genai_config.json").write_text(json.dumps({"model": {"decoder": {"filename": "phi.onnx"}}}))
    ids = np.array([[5, 9, 30]])
    cache = {f"past_key_values.0.{part}": np.zeros((1, HEADS, 0, WIDTH // HEADS), "f") for part in ("key", "value")}
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), **cache}
    return oxq.quantize(folder, texts(16), target="web"), feed


@BOTH
def test_dense_convs_are_integer_and_nothing_is_timed(fast):
    result, _ = dense(fast=fast)
    assert_integer(result)
    assert result.report.speed is None and "not in WebAssembly" in result.report.proof
    assert ("by the cost model" in " ".join(str(result.report).split())) != fast


@BOTH
def test_a_mobile_block_is_float_on_8_bit_weights(fast):
    result, _ = separable(fast=fast)
    assert not result.report.kernels.integer and not kernels(result.model)["DequantizeLinear"]
    filters = [
        tensor for tensor in result.model.graph.initializer if len(tensor.dims) == 4 and tensor.dims[1:] != [1] * 3
    ]
    assert [tensor.data_type for tensor in filters] == [onnx.TensorProto.INT8] * 3


def test_a_decoder_has_neither_groups_nor_fixed_scales(language):
    result, feed = language
    assert not {"MatMulNBits", "QGemm", "QLinearMatMul"} & kernels(result.model).keys()
    assert result.report.size.int8_bytes < 0.6 * result.report.size.float_bytes
    assert decibels(run(decoder(), feed)[:1], run(result.model, feed)[:1]) > 25


@pytest.mark.parametrize("option", [{"weight_bits": 4}, {"tune": True}, {"fused_blocks": True}])
def test_what_webassembly_cannot_honour_is_refused(option):
    with pytest.raises(oxq.OxqError, match=next(iter(option))):
        dense(**option)


def test_the_folder_is_laid_out_for_transformers_js(language, tmp_path):
    result, _ = language
    for _ in range(2):  # The second replaces the first.
        result.save(tmp_path / "web")
    assert onnx.load(tmp_path / "web/onnx/model.onnx") == result.model
    assert json.loads((tmp_path / "web/config.json").read_text()) == {"transformers.js_config": {"dtype": "fp32"}}
    assert not (tmp_path / "web/genai_config.json").exists() and "genai_config.json" in result.report.notices[-1]


def test_an_encoder_decoder_is_not_timed_and_is_told_what_it_lacks(tmp_path):
    write_translator(tmp_path / "float", is_merged=False)
    result = oxq.quantize(tmp_path / "float", texts(2), target="web", fast=True)
    result.save(tmp_path / "web")
    assert result.report.speed is None and "needs decoder_model_merged.onnx" in " ".join(result.report.notices)
    assert len(list(tmp_path.glob("web/onnx/*.onnx"))) == 3


def test_results_give_the_same_numbers_under_node(node_modules, language, tmp_path):
    for result, feed in (dense(fast=True), separable(fast=True), language):
        onnx.save(result.model, tmp_path / "model.onnx")
        given = {k: {"type": x.dtype.name, "shape": x.shape, "values": x.ravel().tolist()} for k, x in feed.items()}
        command = ["node", Path(__file__).with_name("on_web.cjs"), tmp_path / "model.onnx"]
        found = json.loads(subprocess.check_output(command, input=json.dumps(given), text=True))
        assert decibels([run(result.model, feed)[0].ravel()], [np.array(found)]) > 45
