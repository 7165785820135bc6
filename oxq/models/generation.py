"""The rules by which a loader turns a decoder's scores into a reply, as an export's settings state them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from oxq.errors import OxqError, cause
from oxq.graph import Array
from oxq.models.exports import read_settings, section

_Token = Annotated[int, msgspec.Meta(ge=0)]
_Phrase = Annotated[list[_Token], msgspec.Meta(min_length=1)]
# A reply's later tokens show nothing new.
_MOST_TOKENS = 64


class _Settings(msgspec.Struct):
    """Named as in transformers' `GenerationConfig`."""

    decoder_start_token_id: _Token | _Phrase | None = None
    bos_token_id: int | None = None
    eos_token_id: int | list[int] = []
    forced_bos_token_id: _Token | None = None
    forced_eos_token_id: _Token | _Phrase | None = None
    forced_decoder_ids: list[tuple[int, _Token | None]] = []
    suppress_tokens: list[int] = []
    begin_suppress_tokens: list[int] = []
    bad_words_ids: list[_Phrase] = []
    sequence_bias: list[tuple[_Phrase, float]] = []
    repetition_penalty: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    no_repeat_ngram_size: int = 0
    min_length: int = 0
    min_new_tokens: int | None = None
    max_length: int | None = None
    max_new_tokens: int | None = None
    # The rest is Whisper's.
    language: str | None = None
    task: str | None = None
    lang_to_id: dict[str, _Token] = {}
    task_to_id: dict[str, _Token] = {}
    no_timestamps_token_id: _Token | None = None
    return_timestamps: bool = False


@dataclass(frozen=True)
class Generation:
    """A place counts a reply's tokens from 0, which is its start token."""

    start: int
    ends: Sequence[int]
    #: The places at which only some tokens may stand: one that is forced, or Whisper's languages.
    choices: Mapping[int, Sequence[int]]
    #: The first place after the forced start.
    begin: int
    #: The fewest tokens before an end, and the most of a whole reply.
    shortest: int
    longest: int
    _settings: _Settings

    def is_forced(self, place: int) -> bool:
        return len(self.choices.get(place, ())) == 1

    def adjusted(self, scores: Array, tokens: Sequence[int]) -> Array:
        """Return the scores from which the token after these is chosen. One that may not come has minus infinity."""
        vocabulary = np.arange(len(scores))
        if choices := self.choices.get(len(tokens)):
            if max(choices) >= len(scores):
                raise OxqError(
                    f"The generation settings force token {max(choices)}, but the decoder has only {len(scores)}. "
                    "Give it the generation_config.json that belongs to it."
                )
            return np.where(np.isin(vocabulary, choices), scores, -math.inf)
        for phrase, bias in self._settings.sequence_bias:
            if _leads_to(tokens, phrase):
                scores = np.where(vocabulary == phrase[-1], scores + bias, scores)
        penalty = self._settings.repetition_penalty
        penalized = np.where(scores < 0, scores * penalty, scores / penalty)
        scores = np.where(np.isin(vocabulary, tokens), penalized, scores)
        return np.where(np.isin(vocabulary, list(self._banned(tokens))), -math.inf, scores)

    def _banned(self, tokens: Sequence[int]) -> Iterator[int]:
        settings = self._settings
        yield from settings.suppress_tokens
        if len(tokens) == self.begin:
            yield from settings.begin_suppress_tokens
        if len(tokens) < self.shortest:
            yield from self.ends
        phrases: list[Sequence[int]] = [word for word in settings.bad_words_ids if word[1:] or word[0] not in self.ends]
        if (size := settings.no_repeat_ngram_size) > 0:
            phrases += [tokens[first : first + size] for first in range(len(tokens) - size + 1)]
        yield from (phrase[-1] for phrase in phrases if _leads_to(tokens, phrase))


def _leads_to(tokens: Sequence[int], phrase: Sequence[int]) -> bool:
    """Tell whether the tokens end in all of a phrase but its last one."""
    return len(phrase) == 1 or list(tokens[1 - len(phrase) :]) == list(phrase[:-1])


def read_generation(folder: Path) -> Generation:
    settings = _read(folder)
    start = settings.bos_token_id if settings.decoder_start_token_id is None else settings.decoder_start_token_id
    if start is None:
        raise OxqError(
            f"Neither generation_config.json nor config.json in {folder} has a decoder_start_token_id or a "
            "bos_token_id. Add the token that a reply starts with."
        )
    first, *others = _listed(start)
    is_whisper = bool(settings.lang_to_id) or settings.no_timestamps_token_id is not None
    choices = dict(enumerate(_whisper_prompt(settings), 1)) if is_whisper else _forced(settings, others)
    begin = max(choices, default=0) + 1
    # Whisper's prompt is given to the decoder, while other forced tokens count as generated.
    given = begin if is_whisper else 1 + len(others)
    shortest = settings.min_length if settings.min_new_tokens is None else given + settings.min_new_tokens
    longest = settings.max_length if settings.max_new_tokens is None else given + settings.max_new_tokens
    if longest and settings.forced_eos_token_id is not None and longest > begin + 1:
        choices[longest - 1] = _listed(settings.forced_eos_token_id)[:1]
    longest = max(min(longest or _MOST_TOKENS, _MOST_TOKENS), begin + 1)
    return Generation(first, _listed(settings.eos_token_id), choices, begin, shortest, longest, settings)


def _read(folder: Path) -> _Settings:
    """Older exports have these settings in config.json, at its top or in its decoder's part."""
    config = read_settings(folder / "config.json")
    tables = [section(config, part) for part in ("text_config", "generator", "decoder")]
    tables += [config, read_settings(folder / "generation_config.json")]
    stated: dict[str, Any] = {key: value for table in tables for key, value in table.items() if value is not None}
    try:
        return msgspec.convert(stated, _Settings)
    except msgspec.ValidationError as error:
        raise OxqError(
            f"Cannot use the generation settings in {folder}: {cause(error)}. "
            "Mend that in generation_config.json or config.json."
        ) from error


def _listed(tokens: int | list[int]) -> list[int]:
    return tokens if isinstance(tokens, list) else [tokens]


def _forced(settings: _Settings, after_start: Sequence[int]) -> dict[int, list[int]]:
    forced = [(1, settings.forced_bos_token_id), *settings.forced_decoder_ids, *enumerate(after_start, 1)]
    return {place: [token] for place, token in forced if token is not None}


def _whisper_prompt(settings: _Settings) -> list[list[int]]:
    """List the choices for each token after the start: the language, the task, and the mark of no timestamps."""
    is_stated = settings.language is not None or settings.task is not None
    forced = {} if is_stated else dict(settings.forced_decoder_ids)
    language = _language(settings) if settings.language else forced.get(1)
    # With no language set, a loader takes the one that the model itself scores highest.
    prompt = [list(settings.lang_to_id.values()) if language is None else [language]]
    prompt += [[token] for place, token in sorted(forced.items()) if place > 1 and token is not None]
    if is_stated and settings.task_to_id:
        prompt.append([_named(settings.task or "transcribe", settings.task_to_id, "task")])
    prompt = [choices for choices in prompt if choices and choices != [settings.no_timestamps_token_id]]
    if settings.no_timestamps_token_id is not None and not settings.return_timestamps:
        prompt.append([settings.no_timestamps_token_id])
    return prompt


def _language(settings: _Settings) -> int:
    """Find the token of a language that is given as `<|fr|>`, `fr` or `french`."""
    code = (settings.language or "").lower().strip("<|>")
    if f"<|{code}|>" not in settings.lang_to_id:
        code = _language_codes().get(code, code)
    return _named(f"<|{code}|>", settings.lang_to_id, "language")


def _language_codes() -> dict[str, str]:
    try:
        return dict(import_module("transformers.models.whisper.tokenization_whisper").TO_LANGUAGE_CODE)
    except ImportError as error:
        raise OxqError(
            "A language's name in generation_config.json takes the language extra. Write its code there, such as "
            '"fr", or in a clone of oxq run: pip install ".[language]"'
        ) from error


def _named(name: str, tokens: Mapping[str, int], kind: str) -> int:
    if name not in tokens:
        raise OxqError(f"The generation settings ask for the {kind} {name}, but have no token for it. Mend them.")
    return tokens[name]
