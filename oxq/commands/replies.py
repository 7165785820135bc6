"""Judge an encoder-decoder as a whole, by the choices that it makes along the float model's replies."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oxq.config import Config
from oxq.data.samples import Call, Samples
from oxq.errors import OxqError
from oxq.facts.parts import Replies, Speed
from oxq.graph import Array, Feed
from oxq.measure.timing import Stopwatch
from oxq.measure.verdict.judge import Judge, Judgement
from oxq.measure.verdict.ruling import VERDICTS
from oxq.models.encoder_decoder import REPLY, EncoderDecoder, Route, routes_through
from oxq.models.exports import Export
from oxq.models.generation import Generation
from oxq.models.runnable import Executable, Runnable, reference_of
from oxq.models.source import Source
from oxq.progress import announce, track
from oxq.targets import target_of

# These speak of one model's nodes, ends or figures.
OF_ONE_MODEL = ("inputs", "outputs", "labels", "metric", "postprocess", "state", "layers")
_TIMED_TOKENS = 16


def check_options(export: Export, data: object, labels: object, config: Config, refused: Iterable[str]) -> None:
    """Refuse a run with no samples, or with options that cannot hold for several models at once."""
    usual = Config()
    named = [name for name in refused if getattr(config, name) and getattr(config, name) != getattr(usual, name)]
    if named or labels is not None:
        option = named[0] if named else "labels"
        raise OxqError(f"Option {option} is for one model, and {export.folder} has several. Leave it out.")
    if data is None and config.data is None:
        raise OxqError(f"{export.folder} holds an encoder and its decoder, which need samples. Give them with --data.")
    if not target_of(config).runtime.is_host:
        raise OxqError("An encoder and its decoder are taken together only for the targets cpu, vnni, arm64 and web.")


@dataclass(frozen=True)
class Reference:
    """The float models of an export, loaded, with the rules by which they reply."""

    sources: Mapping[str, Source]
    models: Mapping[str, Executable]
    generation: Generation

    @classmethod
    def of(cls, sources: Mapping[str, Source], generation: Generation) -> Reference:
        return cls(sources, {name: reference_of(source) for name, source in sources.items()}, generation)

    def route_like(self, route: Route | None = None) -> Route:
        """Return that route if these models have it, or else their usual one."""
        own = routes_through(self.sources)
        return route if route and route in own else own[0]

    def whole(self, route: Route | None = None) -> EncoderDecoder:
        return EncoderDecoder.of(self.sources, self.models, self.route_like(route), self.generation)

    def with_replies(self, samples: Samples) -> Samples:
        """Add to each of the encoder's calls what float replies to it."""
        whole = self.whole()
        calls = []
        for call in track(samples.calls, "Decoding in float", len(samples)):
            reply = np.array([whole.reply(whole.encoded(call.read()))])
            calls.append(replace(call, read=partial(_with_reply, call, reply)))
        return replace(samples, calls=tuple(calls))

    def judge(self, others: Mapping[str, Source], test: Samples, config: Config, caveat: str = "") -> Judgement:
        """Judge other models of the same kind, by the worst route that a loader may take through them."""
        arithmetic = target_of(config).arithmetic
        models = {name: Runnable(source.proto, source.name, arithmetic=arithmetic) for name, source in others.items()}
        judgements = []
        for route in routes_through(others):
            reference = self.whole(route)
            decoder = self.sources[self.route_like(route).first]
            judge = Judge.of(decoder, reference, test, replace(config, task="classes"), labels=None, notice=announce)
            judgements.append(
                judge.judge(EncoderDecoder.of(others, models, route, self.generation), test, caveat=caveat)
            )
        return max(judgements, key=_severity)

    def speed(self, others: Mapping[str, Source], watch: Stopwatch, call: Feed) -> Speed:
        """Time the encoder and a short reply, in these models and in the others."""
        route = routes_through(others)[0]
        before = self._timed(self.sources, self.route_like(route), watch.threads)
        after = self._timed(others, route, watch.threads)
        timed = call | {REPLY: np.resize(call[REPLY], (1, _TIMED_TOKENS))}
        return replace(watch, feed=timed, batch=1).speed(before, after)

    def _timed(self, sources: Mapping[str, Source], route: Route, threads: int) -> EncoderDecoder:
        models = {name: Runnable(sources[name].proto, name, threads=threads) for name in route.files}
        return EncoderDecoder.of(sources, models, route, self.generation)


def same_replies(judgement: Judgement) -> Replies | None:
    """Count the whole replies that stay. A model that makes each of float's choices along a reply gives that reply."""
    total = judgement.outputs[0].distinct_samples
    return Replies(judgement.unchanged_samples, total) if total else None


def _with_reply(call: Call, reply: Array) -> Feed:
    return call.read() | {REPLY: reply}


def _severity(judgement: Judgement) -> tuple[int, float]:
    return VERDICTS.index(judgement.worst.verdict or ""), -(judgement.worst.agreement or 0)
