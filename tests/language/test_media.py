"""Text, sound and photos, as people have them, give the feeds that the model's own preprocessing does."""

import json
import os
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
import soundfile
from graphs import Sketch
from language_models import WORDS, encoder, texts, write_tokenizer
from PIL import Image

import oxq
from oxq.data.reader import DataReader
from oxq.models.runnable import reference_of
from oxq.models.source import load_model

LINES = [f'{text}, "w1"' for text in texts(6, least=3)]


def feeds_of(model, folder, data, **options):
    onnx.save(model, folder / "model.onnx")
    source = load_model(folder / "model.onnx", config := oxq.Config(**options))
    return list(DataReader(source, reference_of(source).run, config).read(data, capped=False))


def ids_of(text):
    return [4 + WORDS.index(word) if word in WORDS else 1 for word in text.split()]


def saved(path, text, encoding="utf-8"):
    path.write_text(text, encoding, newline="")
    return path


def folder_of_texts(folder):
    (folder / "texts").mkdir()
    for number, line in enumerate(LINES):
        saved(folder / "texts" / f"{number}.txt", line.replace(" ", "\n", 1))
    return folder / "texts"


TABLE = pd.DataFrame({"id": range(6), "Review": LINES, "label": ["good", "bad"] * 3})
FORMS = {
    "list": lambda folder: LINES,
    "frame": lambda folder: TABLE,
    "folder": folder_of_texts,
    "windows": lambda folder: saved(folder / "a.TXT", "\r\n\r\n".join(["", *LINES, ""]), "utf-16"),
    "jsonl": lambda folder: saved(folder / "a.jsonl", TABLE.to_json(orient="records", lines=True)),
    "csv": lambda folder: saved(folder / "a.csv", TABLE.to_csv(), "utf-8-sig"),
    "titled": lambda folder: saved(folder / "a.csv", "Reviews;;\n;;\n" + TABLE.to_csv(sep=";", index=False)),
    "one column": lambda folder: saved(folder / "a.csv", TABLE[["Review"]].to_csv(index=False)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_text_gives_the_same_tokens(form, tmp_path):
    write_tokenizer(tmp_path)
    feeds = feeds_of(encoder(), tmp_path, FORMS[form](tmp_path))
    assert [feed["input_ids"].tolist() for feed in feeds] == [[[2, *ids_of(line)]] for line in LINES]
    assert all(feed["attention_mask"].all() and not feed["token_type_ids"].any() for feed in feeds)


def test_pairs_long_texts_and_a_fixed_length(tmp_path):
    write_tokenizer(tmp_path)
    table = pd.DataFrame({"query": ["w1 w2"], "passage": ["w3 w4 w5"]})
    for data in ([("w1 w2", "w3 w4 w5")], saved(tmp_path / "a.txt", "w1 w2\tw3 w4 w5\n"), table):
        (feed,) = feeds_of(encoder(9, scores=1), tmp_path, data)
        assert feed["input_ids"].tolist() == [[2, 5, 6, 3, 7, 8, 9, 0, 0]]
        assert (feed["token_type_ids"].sum(), feed["attention_mask"].sum()) == (4, 7)
    assert feeds_of(encoder(), tmp_path, ["w1 " * 500])[0]["input_ids"].shape == (1, 64)
    with pytest.raises(oxq.OxqError, match="--text-column"):
        feeds_of(encoder(), tmp_path, table)
    assert feeds_of(encoder(), tmp_path, table, text_column=["Passage"])[0]["input_ids"].tolist() == [[2, 7, 8, 9]]


def test_a_text_file_of_numbers_is_a_table(tmp_path):
    s = Sketch()
    model = s.model(s.Gather(s.normal(9, 4), s.input("ids", "N", 3, dtype=np.int64)))
    assert feeds_of(model, tmp_path, saved(tmp_path / "a.txt", "a b c\n1 2 3\n4 5 6\n"))[1]["ids"].tolist() == [
        [4, 5, 6]
    ]


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    with pytest.raises(oxq.OxqError, match="--tokenizer"):
        feeds_of(encoder(), tmp_path, LINES)
    write_tokenizer(tmp_path)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(oxq.OxqError, match=r"\.\[language\]"):
        feeds_of(encoder(), tmp_path, LINES)


def test_half_an_emoji_is_replaced(tmp_path):
    write_tokenizer(tmp_path)
    for data in (["w1 \ud83d w2"], saved(tmp_path / "a.jsonl", '{"text": "w1 \\ud83d w2"}')):
        assert feeds_of(encoder(), tmp_path, data)[0]["input_ids"].tolist() == [[2, 5, 1, 6]]


def test_a_text_of_millions_of_words_is_cut_before_it_is_tokenized(tmp_path):
    write_tokenizer(tmp_path)
    # The tokenizer would find the last word, if it were given all of the text.
    (feed,) = feeds_of(encoder(), tmp_path, ["w1" + " " * 10_000_000 + "w2"])
    assert feed["input_ids"].tolist() == [[2, 5]]


CHAT = [{"role": "user", "content": "w1 w2"}, {"role": "assistant", "content": [{"type": "text", "text": "w3"}]}]
TEMPLATE = "{% for m in messages %}{{ 'w8' if m.role == 'user' else 'w9' }} {{ m.content }} {% endfor %}"


def write_template(folder, template):
    write_tokenizer(folder)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    saved(folder / "tokenizer_config.json", json.dumps(settings | {"bos_token": "[CLS]", "chat_template": template}))


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_chats_go_through_the_template_with_one_start_token(tmp_path, start):
    write_template(tmp_path, start + TEMPLATE)
    table = pd.DataFrame({"prompt": ["w1 w2"], "messages": [CHAT]})
    shared = {"conversations": [{"from": "human", "value": "w1 w2"}, {"from": "gpt", "value": "w3"}]}
    files = [saved(tmp_path / "a.csv", table.to_csv()), saved(tmp_path / "a.jsonl", json.dumps(shared))]
    for data in ([CHAT], table, *files):
        assert feeds_of(encoder(), tmp_path, data)[0]["input_ids"].tolist() == [[2, *ids_of("w8 w1 w2 w9 w3")]]


@pytest.mark.parametrize(
    ("template", "message"),
    [(None, "no chat template"), ("{{ raise_exception('Roles must alternate') }}", "chat 1: Roles must alternate")],
)
def test_chats_that_no_template_takes(tmp_path, template, message):
    write_template(tmp_path, template)
    with pytest.raises(oxq.OxqError, match=message):
        feeds_of(encoder(), tmp_path, [CHAT])


@pytest.mark.parametrize(
    ("settings", "first", "most"),
    [
        ({"model_type": "bert"}, 0, 20),
        ({"model_type": "opt", "pad_token_id": 1}, 0, 20),
        ({"model_type": "xlm-roberta"}, 2, 18),
        ({"model_type": "roberta", "pad_token_id": 0}, 1, 19),
        ({"model_type": "mpnet", "pad_token_id": 0}, 2, 18),
        ({"model_type": "esm", "pad_token_id": 1, "position_embedding_type": "rotary"}, 0, 20),
        ({"model_type": "nystromformer"}, 2, 20),
    ],
)
def test_each_family_has_its_own_positions_and_length(tmp_path, settings, first, most):
    write_tokenizer(tmp_path)
    saved(tmp_path / "config.json", json.dumps(settings | {"max_position_embeddings": 20}))
    (feed,) = feeds_of(with_positions("S"), tmp_path, ["w1 " * 30])
    assert feed["position_ids"].tolist() == [list(range(first, first + most))]


def test_robertas_padding_has_the_padding_index_as_its_position(tmp_path):
    write_tokenizer(tmp_path)
    saved(tmp_path / "config.json", '{"model_type": "roberta"}')
    assert feeds_of(with_positions(5), tmp_path, ["w1 w2"])[0]["position_ids"].tolist() == [[2, 3, 4, 1, 1]]


def with_positions(length):
    s = Sketch()
    ids, places = (s.input(name, "N", length, dtype=np.int64) for name in ("input_ids", "position_ids"))
    return s.model(s.Add(s.Gather(s.normal(9, 4), ids), s.Gather(s.normal(22, 4), places)))


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 2) / rate)


def identity(*shape):
    s = Sketch(*shape)
    return s.model(s.Identity(s.x))


@pytest.mark.parametrize(
    ("name", "rate", "channels", "depth"),
    [("a.WAV", 48_000, 2, "PCM_24"), ("a.flac", 22_050, 1, "PCM_16"), ("a.wav", 16_000, 1, "FLOAT")],
)
def test_raw_sound_at_any_rate_and_depth(name, rate, channels, depth, tmp_path):
    (tmp_path / "clips").mkdir()
    soundfile.write(tmp_path / "clips" / name, np.tile(tone(rate)[:, None], channels), rate, depth)
    (feed,) = feeds_of(identity("N", "T"), tmp_path, tmp_path / "clips", sample_rate=16_000)
    np.testing.assert_allclose(feed["x"][0, 200:-200], tone(16_000)[200:-200], atol=1e-3)
    pieces = feeds_of(identity(1, 1, 3000), tmp_path, tmp_path / "clips", sample_rate=16_000)
    np.testing.assert_array_equal(np.ravel([piece["x"] for piece in pieces]), np.pad(feed["x"][0], (0, 1000)))
    with pytest.raises(oxq.OxqError, match="--sample-rate"):
        feeds_of(identity("N", "T"), tmp_path, tmp_path / "clips")


@pytest.mark.parametrize("rate", [2000, 22_050])
def test_a_long_recording_is_used_to_its_end_and_its_label_goes_with_each_piece(rate, tmp_path):
    (clips := tmp_path / "clips").mkdir()
    for name, seconds in (("long.wav", 100), ("short.wav", 1)):
        soundfile.write(clips / name, np.sin(np.arange(seconds * rate) * 600 / rate) / 2, rate)
    pieces = [feed["x"][0] for feed in feeds_of(identity("N", "T"), tmp_path, clips, sample_rate=2000)]
    assert [len(piece) / 2000 for piece in pieces] == [30, 30, 20, 20, 1]
    np.testing.assert_allclose(np.concatenate(pieces[:4])[99:-99], np.sin(0.3 * np.arange(99, 199_901)) / 2, atol=1e-3)
    s = Sketch("N", "T")
    model = s.model(s.Mul(s.ReduceMax(s.x, axes=[1]), 0.0))
    found = oxq.diff(model, model, clips, sample_rate=2000, labels=[0.5, 3.0])
    assert found.labels.float_value == pytest.approx(np.sqrt((4 * 0.5**2 + 3**2) / 5))


@pytest.mark.posix
def test_a_flac_file_with_no_stated_length_and_a_name_that_is_not_utf_8(tmp_path):
    soundfile.write(tmp_path / "a.flac", tone(16_000), 16_000)
    content = bytearray((tmp_path / "a.flac").read_bytes())
    content[22:26] = bytes(4)  # The count of samples, which an encoder that writes to a pipe leaves at 0.
    (piped := tmp_path / os.fsdecode(b"caf\xe9.flac")).write_bytes(content)
    (feed,) = feeds_of(identity("N", "T"), tmp_path, piped, sample_rate=16_000)
    np.testing.assert_allclose(feed["x"][0], tone(16_000), atol=1e-4)


def test_sound_and_photos_go_through_the_preprocessor(tmp_path):
    settings = {"feature_extractor_type": "WhisperFeatureExtractor", "feature_size": 20, "chunk_length": 1}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    soundfile.write(tmp_path / "a.wav", tone(8000), 8000)
    (feed,) = feeds_of(identity("N", 20, 100), tmp_path, tmp_path / "a.wav")
    assert feed["x"][0, :, 20].argmax() == 2 and np.ptp(feed["x"][0, :, 80]) == 0
    soundfile.write(tmp_path / "a.wav", np.tile(tone(8000), 6), 8000)
    assert len(feeds_of(identity("N", 20, 100), tmp_path, tmp_path / "a.wav")) == 3

    settings = {"image_processor_type": "ViTImageProcessor", "size": 8, "image_mean": [0.2] * 3, "image_std": [0.4] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    Image.new("RGB", (30, 20), (255, 51, 0)).save(tmp_path / "a.png")
    (feed,) = feeds_of(identity("N", 3, "H", "W"), tmp_path, tmp_path / "a.png")
    assert feed["x"].shape == (1, 3, 8, 8) and feed["x"][0, :, 0, 0] == pytest.approx([2, 0, -0.5], abs=1e-6)
