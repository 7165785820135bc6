"""Run an encoder and its decoders as their loader does: one token at a time, on the decoder's cache."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array, Feed
from oxq.models.decoder import Decoder, decoder_of
from oxq.models.exports import ENCODER, FOR_PROMPTS, FOR_STEPS, MERGED
from oxq.models.generation import Generation
from oxq.models.runnable import Executable
from oxq.models.source import Source

#: In a call of the whole, the encoder's inputs are joined by the decoder's tokens under this name.
REPLY = "decoder_input_ids"


class Route(NamedTuple):
    """The decoders that a loader uses, by their files' names."""

    first: str
    #: For the tokens after the first. It is the same, if the export is merged or has no cache.
    later: str

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys([ENCODER, *self]))


def routes_through(files: Collection[str]) -> list[Route]:
    """List the routes that a loader may take through an export's decoders. The first is the usual one."""
    routes = [Route(MERGED, MERGED)] if MERGED in files else []
    if FOR_STEPS in files:
        routes.append(Route(FOR_PROMPTS if FOR_PROMPTS in files else MERGED, FOR_STEPS))
    elif FOR_PROMPTS in files:
        routes.append(Route(FOR_PROMPTS, FOR_PROMPTS))
    return routes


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
    later: Part
    generation: Generation

    @classmethod
    def of(
        cls, sources: Mapping[str, Source], models: Mapping[str, Executable], route: Route, generation: Generation
    ) -> EncoderDecoder:
        first, later = (Part.of(sources[name], models[name]) for name in route)
        return cls(models[ENCODER], first, later, generation)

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

    def reply(self, encoded: Feed) -> list[int]:
        """Decode greedily. The reply has its start, and not its last token, which no decoder reads."""
        rules = self.generation
        tokens = [rules.start]
        for _, scores in self.steps(encoded, tokens):
            token = int(rules.adjusted(scores, tokens).argmax())
            is_end = token in rules.ends and len(tokens) >= rules.begin
            if is_end or len(tokens) + 1 >= rules.longest:
                break
            tokens.append(token)
        return tokens

    def run(self, feed: Feed) -> dict[str, Any]:
        """Give the scores for each choice along the call's reply. A forced token is no choice, and has none."""
        rules = self.generation
        tokens = feed[REPLY][0].tolist()
        steps = enumerate(self.steps(self.encoded(feed), tokens), 1)
        rows = [rules.adjusted(scores, tokens[:place]) for place, (_, scores) in steps if not rules.is_forced(place)]
        return {self.first.decoder.logits: np.array([rows])}

    def bound(self, feed: Feed) -> Callable[[], object]:
        """Return the call to time: the models alone, without the rules that a loader applies to their scores."""
        tokens = feed[REPLY][0].tolist()
        return lambda: list(self.steps(self.encoded(feed), tokens))
