"""Run an encoder and its decoders as their loader does: one token at a time, on the decoder's cache."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array, Feed
from oxq.models.decoder import Decoder, decoder_of
from oxq.models.runnable import Executable
from oxq.models.source import Source

#: In a call of the whole, the encoder's inputs are joined by the decoder's tokens under this name.
REPLY = "decoder_input_ids"
_MOST_TOKENS = 64


@dataclass(frozen=True)
class Part:
    decoder: Decoder
    model: Executable

    @classmethod
    def of(cls, source: Source, model: Executable) -> Part:
        if not (decoder := decoder_of(source, needs_cache=False)):
            raise OxqError(f"{source.name} is no decoder: it should take input_ids and give logits.")
        return cls(decoder, model)

    def call(self, tokens: Sequence[int], given: Feed) -> Feed:
        """Make a call from whatever it takes of the encoder's results and the cache."""
        taken = {name: value for name, value in given.items() if name in self.decoder.inputs}
        return self.decoder.completed(taken | {self.decoder.tokens: np.array([tokens], np.int64)})


@dataclass(frozen=True)
class EncoderDecoder:
    encoder: Executable
    first: Part
    #: The same as the first, if the export is merged or has no cache.
    later: Part

    def encoded(self, feed: Feed) -> Feed:
        """Run the encoder, and name its results as a decoder takes them."""
        states = next(iter(self.encoder.run({name: x for name, x in feed.items() if name != REPLY}).values()))
        mask = feed.get("attention_mask", np.ones(states.shape[:2], np.int64))
        return {"encoder_hidden_states": states, "encoder_attention_mask": mask}

    def steps(self, encoded: Feed, tokens: Sequence[int]) -> Iterator[tuple[Feed, Array]]:
        """Give each token's call, and its scores for the next. The tokens may grow meanwhile."""
        cache: Feed = {}
        for place, token in enumerate(tokens):
            part = self.later if place else self.first
            call = part.call([token] if cache else tokens[: place + 1], encoded | cache)
            outputs = part.model.run(call)
            cache = self.later.decoder.cache_after(cache, outputs)
            yield call, outputs[part.decoder.logits][0, -1]

    def reply(self, encoded: Feed, start: Sequence[int], ends: Container[int]) -> list[int]:
        """Decode greedily. The reply has its start, and not its end."""
        tokens = list(start)
        for _, scores in islice(self.steps(encoded, tokens), len(start) - 1, _MOST_TOKENS):
            if (token := int(scores.argmax())) not in ends:
                tokens.append(token)
        return tokens

    def run(self, feed: Feed) -> dict[str, Any]:
        """Give the scores after each token of the call's reply."""
        scores = [each for _, each in self.steps(self.encoded(feed), feed[REPLY][0].tolist())]
        return {self.first.decoder.logits: np.array([scores])}

    def bound(self, feed: Feed) -> Callable[[], object]:
        return partial(self.run, feed)
