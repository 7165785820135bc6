"""Turn texts into a model's inputs, with its own tokenizer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from oxq.config import Config
from oxq.data.feeds import Inputs
from oxq.data.preprocessors import TOKENIZER_FILES, folder_with, pretrained
from oxq.data.texts.sources import Text
from oxq.errors import OxqError
from oxq.graph import Feed
from oxq.models.exports import read_settings
from oxq.models.source import Source

# Longer texts take much time and memory, and show nothing new.
_MOST_TOKENS = 512
# Most of a decoder's texts are cut to one length, to share their gradients' graph. A few reach late positions.
_USUAL_PROMPT, _LONG_ONE_IN = 128, 8


def token_input(inputs: Inputs) -> str | None:
    """Name the input that takes a text's token ids, if there is one."""
    rows = [name for name, kind in inputs.items() if np.dtype(kind.dtype).kind in "iu" and len(kind.shape or ()) == 2]
    return next(
        (name for name in ("input_ids", "decoder_input_ids", *rows) if name in rows and _role(name) == "input_ids"),
        None,
    )


def token_feeds(
    texts: Sequence[Text],
    source: Source,
    inputs: Inputs,
    config: Config,
    notice: Callable[[str], None],
    *,
    is_decoder: bool,
) -> Iterator[Feed]:
    tokens, tokenizer = token_input(inputs), _tokenizer(source, config)
    assert tokens is not None
    fixed = (inputs[tokens].shape or ())[1]
    most = fixed if isinstance(fixed, int) else min(tokenizer.model_max_length, _positions(source), _MOST_TOKENS)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    for index, text in enumerate(texts):
        is_cut_short = is_decoder and not isinstance(fixed, int) and index % _LONG_ONE_IN != _LONG_ONE_IN - 1
        encoded = tokenizer(
            *text,
            truncation=True,
            max_length=min(most, _USUAL_PROMPT) if is_cut_short else most,
            padding="max_length" if isinstance(fixed, int) else False,
            return_token_type_ids=True,
            return_attention_mask=True,
        )
        values = {**encoded, "position_ids": range(len(encoded["input_ids"]))}
        if len(encoded["input_ids"]) == most and all(encoded["attention_mask"]):
            notice(f"Long texts were cut to {most} tokens.")
        wanted = [name for name in inputs if name == tokens or _role(name) in values.keys() - {"input_ids"}]
        yield {name: np.array([values[_role(name)]], inputs[name].dtype) for name in wanted}


def _role(name: str) -> str:
    roles = {
        "mask": "attention_mask",
        "type": "token_type_ids",
        "segment": "token_type_ids",
        "position_id": "position_ids",
    }
    return next((role for word, role in roles.items() if word in name.lower()), "input_ids")


def _tokenizer(source: Source, config: Config) -> Any:
    if not (place := config.tokenizer or folder_with(source.files, TOKENIZER_FILES)):
        raise OxqError(
            f"The samples are text, but there is no tokenizer.json beside {source.name}. "
            "Give --tokenizer a folder that has one, or the model's name on the Hugging Face hub."
        )
    return pretrained("AutoTokenizer", place, "Reading text")


def _positions(source: Source) -> int:
    """Many tokenizers do not know how many the model has."""
    folder = folder_with(source.files, ["config.json"])
    settings = read_settings(folder / "config.json") if folder else {}
    return int(settings.get("max_position_embeddings") or settings.get("n_positions") or _MOST_TOKENS)
