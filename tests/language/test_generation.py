"""Replies, and the verdict on them, follow an export's generation settings."""

import json

import numpy as np
import onnx
import pytest
from graphs import Sketch
from language_models import VOCABULARY, WIDTH, encoder, named, texts, with_outputs, write_tokenizer

import oxq
from oxq.commands.loading import open_parts
from oxq.commands.replies import Reference
from oxq.models.exports import export_in
from oxq.models.generation import read_generation

START, END = 2, 3
USUAL = {"decoder_start_token_id": START, "eos_token_id": END, "max_length": 6}
WHISPER = {
    "lang_to_id": {"<|en|>": 21, "<|fr|>": 20},
    "task_to_id": {"transcribe": 30, "translate": 31},
    "no_timestamps_token_id": 40,
    "max_length": 7,
}
FEED = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], np.ones((1, 4), np.int64))


def write_export(folder, settings, config=None, *, swapping=None):
    """Whatever came before, its decoder prefers token 10, then 11, and so on. `swapping` exchanges two scores."""
    scores = -np.roll(np.arange(VOCABULARY, dtype=float), 10)
    if swapping:
        scores[swapping] = scores[swapping[::-1]]
    s = Sketch()
    s.input("encoder_hidden_states", "N", "E", WIDTH)
    logits = s.Gather(np.tile(scores - 1, (VOCABULARY, 1)), s.input("input_ids", "N", "S", dtype=np.int64))
    folder.mkdir(exist_ok=True)
    decoder = named(with_outputs(s, {logits: ["N", "S", VOCABULARY]}), {logits: "logits"})
    onnx.save(decoder, folder / "decoder_model.onnx")
    onnx.save(encoder(), folder / "encoder_model.onnx")
    write_tokenizer(folder)
    (folder / "generation_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text(json.dumps(config or {}))
    return folder


def reply_of(folder):
    """Return the reply after its start, and how many choices are judged along it."""
    whole = Reference.of(open_parts(export_in(folder), oxq.Config()), read_generation(folder)).whole()
    reply = whole.reply(whole.encoded(FEED))
    assert reply[0] == START
    return reply[1:], whole.run(FEED | {"decoder_input_ids": np.array([reply])})["logits"].shape[1]


@pytest.mark.parametrize(
    ("settings", "reply", "choices"),
    [
        ({}, [10, 10, 10, 10], 5),
        ({"forced_bos_token_id": 0}, [0, 10, 10, 10], 4),
        ({"forced_bos_token_id": END}, [END, 10, 10, 10], 4),
        ({"forced_eos_token_id": END}, [10, 10, 10, 10], 4),
        ({"forced_decoder_ids": [[1, None], [2, 7]]}, [10, 7, 10, 10], 4),
        ({"suppress_tokens": [10, 11, -1, 9999]}, [12, 12, 12, 12], 5),
        ({"begin_suppress_tokens": [10]}, [11, 10, 10, 10], 5),
        ({"begin_suppress_tokens": [10], "forced_bos_token_id": 5}, [5, 11, 10, 10], 4),
        ({"bad_words_ids": [[10], [11, 11]]}, [11, 12, 11, 12], 5),
        ({"bad_words_ids": [[10]], "eos_token_id": [END, 10]}, [], 1),
        ({"min_length": 3, "eos_token_id": 10}, [11, 11], 3),
        ({"min_new_tokens": 1, "eos_token_id": 10}, [11], 2),
        ({"max_new_tokens": 2}, [10], 2),
        ({"no_repeat_ngram_size": 2}, [10, 10, 11, 10], 5),
        ({"repetition_penalty": 2.5}, [10, 11, 10, 10], 5),
        ({"sequence_bias": [[[10, 12], 5.0]]}, [10, 12, 10, 12], 5),
        ({"decoder_start_token_id": None, "bos_token_id": START}, [10, 10, 10, 10], 5),
        (WHISPER, [20, 40, 10, 10, 10], 5),
        (
            WHISPER | {"forced_decoder_ids": [[1, None], [2, 30]], "begin_suppress_tokens": [10]},
            [20, 30, 40, 11, 10],
            4,
        ),
        (
            WHISPER | {"forced_decoder_ids": [[1, 21], [2, 30], [3, 40]], "return_timestamps": True},
            [21, 30, 10, 10, 10],
            4,
        ),
        (WHISPER | {"language": "English", "forced_decoder_ids": [[1, 20], [2, 31]]}, [21, 30, 40, 10, 10], 3),
        (WHISPER | {"task": "translate"}, [20, 31, 40, 10, 10], 4),
        ({"no_timestamps_token_id": 40, "forced_decoder_ids": [[1, 40]]}, [40, 10, 10, 10], 4),
    ],
)
def test_a_reply_is_the_one_that_a_loader_generates(settings, reply, choices, tmp_path):
    assert reply_of(write_export(tmp_path, USUAL | settings)) == (reply, choices)


def test_older_exports_have_the_settings_in_their_config(tmp_path):
    config = {"forced_bos_token_id": 5, "suppress_tokens": [11], "eos_token_id": None, "decoder": USUAL}
    assert reply_of(write_export(tmp_path, {"suppress_tokens": [10]}, config))[0] == [5, 11, 11, 11]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"decoder_start_token_id": None}, "has a decoder_start_token_id or a bos_token_id"),
        ({"suppress_tokens": "all"}, "suppress_tokens"),
        ({"forced_bos_token_id": 999}, "force token 999"),
        (WHISPER | {"language": "de"}, "the language"),
    ],
)
def test_bad_settings_are_a_message(settings, message, tmp_path):
    with pytest.raises(oxq.OxqError, match=message):
        reply_of(write_export(tmp_path, USUAL | settings))


@pytest.mark.parametrize(("swapping", "agreement"), [([11, 12], 0), ([10, 200], 100)])
def test_the_verdict_counts_only_what_a_loader_could_choose(swapping, agreement, tmp_path):
    settings = USUAL | {"forced_bos_token_id": 5, "suppress_tokens": [10, 200]}
    first = write_export(tmp_path / "first", settings)
    second = write_export(tmp_path / "second", settings, swapping=swapping)
    assert oxq.diff(first, second, texts(8)).agreement == agreement
