"""Recognise a language model's decoder and its KV cache, by the names that exporters give them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxq.graph import Array, Feed, TensorType
from oxq.models.source import Source

_CACHE_WORDS = re.compile(r"past_key_values|past|present|cache")
_MASKS, _POSITIONS, _BRANCH = (
    ("decoder_attention_mask", "attention_mask"),
    ("position_ids", "cache_position"),
    "use_cache_branch",
)
# How many tokens at the end of a text are given one at a time.
_STEPS = 8


@dataclass(frozen=True, eq=False)
class Decoder:
    inputs: Mapping[str, TensorType]
    tokens: str
    logits: str
    #: The inputs of the cache.
    cache: tuple[str, ...]
    #: All outputs that only hand the cache on.
    hidden: frozenset[str]

    @property
    def derived(self) -> list[str]:
        """The inputs that follow from the tokens."""
        return [*self.cache, *(name for name in (self._mask, *_POSITIONS, _BRANCH) if name in self.inputs)]

    @property
    def takes_steps(self) -> bool:
        """Whether one model reads both a prompt and single tokens."""
        return bool(self.cache) and not isinstance((self.inputs[self.tokens].shape or (None, None))[1], int)

    def completed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Add what a call leaves out: an empty cache, a mask of ones, and the positions."""
        if np.ndim(given.get(self.tokens, ())) != 2:
            return dict(given)
        (batch, count), before = np.shape(given[self.tokens]), self._cached_length(given)
        places = np.arange(before, before + count)
        usual = {
            self._mask: np.ones((batch, before + count)),
            "position_ids": np.tile(places, (batch, 1)),
            "cache_position": places,
            _BRANCH: np.array([before > 0]),
            **{name: np.zeros(self._empty_shape(name, batch)) for name in self.cache if name not in given},
        }
        added = {name: usual[name].astype(self.inputs[name].dtype) for name in self.derived if name not in given}
        return {**added, **given}

    def decode(self, run: Callable[[Feed], dict[str, Any]], feed: Feed) -> dict[str, Any]:
        """Run a text as a prompt and then as single tokens, on the model's own cache. Give the results for them all."""
        count = feed[self.tokens].shape[1]
        first = max(count - _STEPS, 1) if self.takes_steps else count
        call = self.part(feed, 0, first)
        outputs = run(call)
        results = [{name: y for name, y in outputs.items() if name not in self.hidden}]
        for place in range(first, count):
            call = self.part(feed, place, place + 1) | self.cache_after(call, outputs)
            outputs = run(call)
            results.append({name: outputs[name] for name in results[0]})
        if len(results) == 1:
            return results[0]
        if any(np.shape(y)[1:2] != (first,) for y in results[0].values()):  # It gives only the last token's.
            return results[-1]
        return {name: np.concatenate([each[name] for each in results], axis=1) for name in results[0]}

    def part(self, feed: Feed, start: int, end: int) -> Feed:
        """Cut a call down to some of its tokens. Unless they are the first, it then needs the cache of those before."""
        by_token = [name for name in (self.tokens, "token_type_ids", *_POSITIONS) if name in feed]
        part = feed | {name: feed[name][..., start:end] for name in by_token}
        if self._mask in feed:
            part[self._mask] = feed[self._mask][:, : self._cached_length(feed) + end]
        return part | {_BRANCH: np.array([True])} if start and _BRANCH in feed else part

    def cache_after(self, before: Feed, outputs: Mapping[str, Array]) -> Feed:
        """Give the cache for the next call. An encoder's part is computed once, with the prompt."""
        given = {_key(name): value for name, value in outputs.items()}
        is_step = self._cached_length(before) > 0
        kept = [name for name in self.cache if _key(name) not in given or (is_step and "encoder" in name)]
        return {name: before[name] if name in kept else given[_key(name)] for name in self.cache}

    def last_step(self, run: Callable[[Feed], dict[str, Any]], feed: Feed) -> Feed | None:
        """Give the call for a text's last token, if there are others before it."""
        count = feed[self.tokens].shape[1]
        if count < 2 or not self.takes_steps:
            return None
        prompt = self.part(feed, 0, count - 1)
        return self.part(feed, count - 1, count) | self.cache_after(prompt, run(prompt))

    @property
    def _mask(self) -> str:
        """Beside `decoder_input_ids`, a plain `attention_mask` is the encoder's."""
        return _MASKS[0] if self.tokens.startswith("decoder") else _MASKS[1]

    def _cached_length(self, feed: Mapping[str, Any]) -> int:
        name = next((name for name in self.cache if "encoder" not in name and name in feed), None)
        return int(np.shape(feed[name])[_free_axes(self.inputs[name])[-1]]) if name else 0

    def _empty_shape(self, name: str, batch: int) -> list[int]:
        shape = [size if isinstance(size, int) else batch for size in self.inputs[name].shape or ()]
        shape[_free_axes(self.inputs[name])[-1]] = 0
        return shape


def decoder_of(source: Source, *, needs_cache: bool = True) -> Decoder | None:
    inputs, outputs = source.inputs, source.outputs
    tokens = next((name for name in ("decoder_input_ids", "input_ids") if name in inputs), None)
    presents = {_key(name): name for name, kind in outputs.items() if _is_cache(name, kind)}
    others = [name for name in outputs if name not in presents.values()]
    if not tokens or (needs_cache and not presents) or not others or len(inputs[tokens].shape or (None, None)) != 2:
        return None
    pasts = [name for name, kind in inputs.items() if _is_cache(name, kind)]
    # A cache of a fixed length is a buffer that the caller manages.
    if not all(_free_axes(inputs[name]) for name in pasts):
        return None
    if any(_key(name) not in presents and "encoder" not in name for name in pasts):
        return None
    return Decoder(
        inputs, tokens, "logits" if "logits" in others else others[0], tuple(pasts), frozenset(presents.values())
    )


def _is_cache(name: str, kind: TensorType) -> bool:
    return bool(_CACHE_WORDS.search(name)) and kind.dtype is not None and kind.dtype.kind == "f"


def _key(name: str) -> str:
    return _CACHE_WORDS.sub("", name).strip("._")


def _free_axes(kind: TensorType) -> list[int]:
    """Apart from the first. The last of them is the cache's length."""
    return [axis for axis, size in enumerate(kind.shape or ()) if axis and not isinstance(size, int)]
