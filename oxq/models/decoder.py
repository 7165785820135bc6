"""Recognise a language model's decoder, and make its calls as the exporters' own loaders do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxq.graph import Array, Feed, TensorType
from oxq.models.caches import CacheEntry, cache_entry, cache_key, caches_among, is_of_encoder
from oxq.models.source import Source

_POSITIONS = ("position_ids", "cache_position")
_BRANCH = "use_cache_branch"
_KEPT_LOGITS = ("num_logits_to_keep", "logits_to_keep")
#: The inputs whose one axis counts places in the text, and so is no batch.
PLACE_LISTS = ("cache_position", *_KEPT_LOGITS)
# How many tokens at the end of a text are given one at a time.
_STEPS = 8


@dataclass(frozen=True, eq=False)
class Decoder:
    inputs: Mapping[str, TensorType]
    tokens: str
    logits: str
    #: By the names of their inputs.
    cache: Mapping[str, CacheEntry]
    #: All outputs that only hand the cache on.
    hidden: frozenset[str]

    @property
    def derived(self) -> list[str]:
        """The inputs that follow from the tokens."""
        others = (self._mask, *_POSITIONS, _BRANCH, *_KEPT_LOGITS)
        return [*self.cache, *(name for name in others if name in self.inputs)]

    @property
    def takes_steps(self) -> bool:
        """Whether one model reads both a prompt and single tokens."""
        return bool(self.cache) and not isinstance(_token_shape(self.inputs[self.tokens])[1], int)

    def completed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Add what a call leaves out: an empty cache, a mask of ones, the positions, and a wish for all logits."""
        if np.ndim(given.get(self.tokens, ())) != 2:
            return dict(given)
        missing = [name for name in self.derived if name not in given]
        return {**{name: self._usual(name, given).astype(self.inputs[name].dtype) for name in missing}, **given}

    def decode(self, run: Callable[[Feed], dict[str, Any]], feed: Feed) -> dict[str, Any]:
        """Run a text as a prompt and then as single tokens, on the model's own cache. Give the results for them all."""
        count = feed[self.tokens].shape[1]
        first = max(count - _STEPS, 1) if self.takes_steps else count
        call = self.part(feed, 0, first)
        outputs = run(call)
        results = {name: [y] for name, y in outputs.items() if name not in self.hidden}
        for place in range(first, count):
            call = self.part(feed, place, place + 1) | self.cache_after(call, outputs)
            outputs = run(call)
            for name, pieces in results.items():
                pieces.append(outputs[name])
        return {name: _joined(pieces) for name, pieces in results.items()}

    def part(self, feed: Feed, start: int, end: int) -> Feed:
        """Cut a call down to some of its tokens. Unless they are the first, it then needs the cache of those before."""
        by_token = [name for name in (self.tokens, "token_type_ids", *_POSITIONS) if name in feed]
        part = feed | {name: feed[name][..., start:end] for name in by_token}
        if self._mask in feed:
            later = max(feed[self.tokens].shape[1] - end, 0)
            part[self._mask] = feed[self._mask][..., : -later or None]
        if start and _BRANCH in feed:
            part[_BRANCH] = np.ones_like(feed[_BRANCH])
        for name in filter(self._lists_places, feed):
            part[name] = np.arange(part[self.tokens].shape[1], dtype=feed[name].dtype)
        return part

    def cache_after(self, before: Feed, outputs: Mapping[str, Array]) -> Feed:
        """Give the cache for the next call. An encoder's part is computed once, with the prompt."""
        given = {cache_key(name): value for name, value in outputs.items()}
        is_step = self._cached_length(before) > 0
        kept = [name for name in self.cache if cache_key(name) not in given or (is_step and is_of_encoder(name))]
        return {name: before[name] if name in kept else given[cache_key(name)] for name in self.cache}

    def last_step(self, run: Callable[[Feed], dict[str, Any]], feed: Feed) -> Feed | None:
        """Give the call for a text's last token, if there are others before it."""
        count = feed[self.tokens].shape[1]
        if count < 2 or not self.takes_steps:
            return None
        prompt = self.part(feed, 0, count - 1)
        return self.part(feed, count - 1, count) | self.cache_after(prompt, run(prompt))

    @property
    def _mask(self) -> str:
        """The name of the tokens' mask. Beside `decoder_input_ids`, a plain `attention_mask` is the encoder's."""
        return "decoder_attention_mask" if self.tokens == "decoder_input_ids" else "attention_mask"

    def _usual(self, name: str, given: Mapping[str, Any]) -> Array:
        """Give the value of a derived input for a call's tokens."""
        batch, count = np.shape(given[self.tokens])
        before = self._cached_length(given)
        places = np.arange(before, before + count)
        shape = self.inputs[name].shape or ()
        if name in self.cache:
            return np.zeros(self.cache[name].first_shape(batch))
        if name == self._mask:
            return np.ones((batch, before + count))
        if name == "position_ids":
            # Rotary positions for pictures have an axis in front, along which those of a text are all the same.
            axes = [size if isinstance(size, int) else 3 for size in shape[:-2]]
            return np.tile(places, (*axes, batch, 1))
        if name == "cache_position":
            return places
        if name == _BRANCH:
            return np.array([before > 0])
        # To keep zero logits is to keep them all.
        return np.arange(count) if self._lists_places(name) else np.zeros([1] * len(shape))

    def _lists_places(self, name: str) -> bool:
        """Whether an input lists the places whose logits are wanted, rather than count them from the end."""
        return name in _KEPT_LOGITS and any(not isinstance(size, int) for size in self.inputs[name].shape or ())

    def _cached_length(self, feed: Mapping[str, Any]) -> int:
        """Count the tokens in a call's cache. A layer with a sliding window may hold fewer than the others."""
        lengths = [
            np.shape(feed[name])[entry.length_axis]
            for name, entry in self.cache.items()
            if name in feed and entry.length_axis is not None and not is_of_encoder(name)
        ]
        return int(max(lengths, default=0))


def decoder_of(source: Source, *, needs_cache: bool = True) -> Decoder | None:
    """Give the model as a decoder, if it takes tokens and hands on a cache that oxq can start."""
    inputs = source.inputs
    outputs = source.outputs
    tokens = next((name for name in ("decoder_input_ids", "input_ids") if name in inputs), None)
    if not tokens or len(token_shape := _token_shape(inputs[tokens])) != 2:
        return None
    presents = {cache_key(name): name for name in caches_among(outputs, inputs)}
    results = [name for name in outputs if name not in presents.values()]
    if not results or (needs_cache and not presents):
        return None
    pasts = caches_among(inputs, outputs)
    if any(cache_key(name) not in presents and not is_of_encoder(name) for name in pasts):
        return None
    cache = {name: cache_entry(source, name, presents.get(cache_key(name)), token_shape[0]) for name in pasts}
    if not _starts_empty(list(cache.values()), takes_any_length=not isinstance(token_shape[1], int)):
        return None
    logits = "logits" if "logits" in results else results[0]
    return Decoder(inputs, tokens, logits, cache, frozenset(presents.values()))


def _token_shape(kind: TensorType) -> tuple[int | str | None, ...]:
    return kind.shape or (None, None)


def _starts_empty(entries: Sequence[CacheEntry], *, takes_any_length: bool) -> bool:
    """Whether a text can start on an empty cache, with its states at zero.

    Keys of a fixed length are a buffer that the caller manages. States alone, with one token a call, are a stream's.
    """
    if not entries or any(entry.length_axis is not None for entry in entries):
        return all(entry.sizes for entry in entries)
    return takes_any_length and all(entry.is_state and entry.sizes for entry in entries)


def _joined(pieces: Sequence[Any]) -> Any:
    """Join an output of a prompt with those of the tokens after it. If it has no axis of tokens, give the last."""
    prompt, *steps = pieces
    if steps and all(np.shape(step) == (*np.shape(prompt)[:1], 1, *np.shape(prompt)[2:]) for step in steps):
        return np.concatenate(pieces, axis=1)
    return pieces[-1]
