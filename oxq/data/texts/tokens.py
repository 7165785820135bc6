"""Turn texts into a model's inputs, with its own tokenizer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from oxq.config import Config
from oxq.data.feeds import Inputs
from oxq.data.preprocessors import TOKENIZER_FILES, folder_with, pretrained
from oxq.data.tables.contents import whole_characters
from oxq.data.texts.chats import Chat
from oxq.data.texts.positions import positions_of
from oxq.data.texts.sources import Text
from oxq.errors import OxqError
from oxq.graph import Feed
from oxq.models.source import Source

# Longer texts take much time and memory, and show nothing new.
_MOST_TOKENS = 512
# Most of a decoder's texts are cut to one length, to share their gradients' graph. A few reach late positions.
_USUAL_PROMPT = 128
_LONG_ONE_IN = 8
# In characters, and many times what tokens have on average.
_LONGEST_TOKEN = 100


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
    """Give a feed for each text, with the mask, the token types and the positions that the model takes."""
    tokens = token_input(inputs)
    assert tokens is not None
    tokenizer = _tokenizer(source, config)
    positions = positions_of(source)
    size = (inputs[tokens].shape or ())[1]
    fixed = size if isinstance(size, int) else None
    most = fixed or min(tokenizer.model_max_length, positions.most or _MOST_TOKENS, _MOST_TOKENS)
    if fixed:
        _settle_padding(tokenizer, fixed)
    for number, text in enumerate(texts, 1):
        parts = (text.rendered(tokenizer, number),) if isinstance(text, Chat) else text
        # A template may have written the start token, which the tokenizer would add again.
        may_have_start = tokenizer.bos_token and (is_decoder or isinstance(text, Chat))
        has_start = may_have_start and parts[0].lstrip().startswith(tokenizer.bos_token)
        is_cut_short = is_decoder and not fixed and number % _LONG_ONE_IN
        encoded = tokenizer(
            *(_prepared(part, most, tokenizer.truncation_side, notice) for part in parts),
            add_special_tokens=not has_start,
            truncation=True,
            max_length=min(most, _USUAL_PROMPT) if is_cut_short else most,
            padding="max_length" if fixed else False,
            return_token_type_ids=True,
            return_attention_mask=True,
        )
        mask = np.array(encoded["attention_mask"])
        if not mask.any():
            notice("Texts in which the tokenizer finds no token were passed over.")
            continue
        if mask.sum() == most:
            notice(_cut_notice(most))
        values = {**encoded, "position_ids": positions.of(mask)}
        wanted = [name for name in inputs if name == tokens or _role(name) in values.keys() - {"input_ids"}]
        yield {name: np.array([values[_role(name)]], inputs[name].dtype) for name in wanted}


def _prepared(text: str, most: int, side: str, notice: Callable[[str], None]) -> str:
    """Give the part of a text that `most` tokens can hold, as valid Unicode. A tokenizer would read all of it."""
    longest = most * _LONGEST_TOKEN
    if len(text) > longest:
        notice(_cut_notice(most))
        text = text[-longest:] if side == "left" else text[:longest]
    if (whole := whole_characters(text)) != text:
        notice("Some texts hold half a character, such as a cut emoji. It was read as U+FFFD.")
    return whole


def _cut_notice(most: int) -> str:
    return f"Long texts were cut to {most} tokens."


def _settle_padding(tokenizer: Any, length: int) -> None:
    """Give a tokenizer that has no padding token another in its place. The mask hides it."""
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token or tokenizer.unk_token
    if not tokenizer.pad_token:
        raise OxqError(
            f"The model takes exactly {length} tokens, but its tokenizer has none to pad with. "
            "Name a pad_token in tokenizer_config.json."
        )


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
