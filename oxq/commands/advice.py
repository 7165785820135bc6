"""Find the layers that cause most of the output error, and try what might mend each before advising it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import onnx

from oxq.commands.deciding import decide, exporter_of
from oxq.commands.setup import Setup
from oxq.config import Config, Override
from oxq.data.samples import Samples
from oxq.data.split import Split
from oxq.errors import OxqError, cause
from oxq.facts.commands import ComparisonFacts
from oxq.facts.layers import Culprit, Layers, Trial
from oxq.facts.parts import Speed
from oxq.graph.protos import metadata
from oxq.measure.sqnr import decibels
from oxq.measure.tasks.outputs import proxy_errors
from oxq.models.runnable import Runnable
from oxq.models.source import Source
from oxq.targets import Target

Compared = TypeVar("Compared", bound=ComparisonFacts)

# Each trial quantizes the model again, on a third of these calls. The rest judge it.
_MOST_TRIALS = 3
_MOST_CALLS = 48
_LEAST_CALLS = 6
_TIMING_SECONDS = 0.3
# Two equally good fits differ by less than this.
_LEAST_GAIN_DB = 1.0
# Mending a layer with a smaller percent of the error could hardly gain that.
_LEAST_SHARE = 15
_SHAPING = ("target", "activation_bits", "opset", "fast", "skip", "keep_float")


def with_layers(facts: Compared, setup: Setup, quantized: Source, samples: Samples, target: Target) -> Compared:
    layers, added = _traced(setup, quantized, samples, target, facts.speed)
    return replace(facts, layers=layers, notices=[*facts.notices, *added])


def _traced(
    setup: Setup, quantized: Source, samples: Samples, target: Target, speed: Speed | None
) -> tuple[Layers, list[str]]:
    from oxq.measure.trace import trace  # It brings Pillow, which a plain run should not wait for.

    layers, notices = trace(setup.source, quantized, setup.judge.tasks, samples, setup.watch.feed, target, speed)
    is_own = metadata(quantized.proto, "oxq.version") is not None
    if not layers.culprits or (is_own and layers.culprits[0].share < _LEAST_SHARE):
        return layers, notices
    try:
        culprits, more = _tried(
            layers.culprits, setup, Runnable(quantized.proto, quantized.name, arithmetic=target.arithmetic)
        )
    except OxqError as error:
        return layers, [*notices, f"No mend could be tried, so none is advised: {error}"]
    return replace(layers, culprits=culprits), notices + more


def options_in(quantized: Source, config: Config) -> Config:
    """Those that shaped a model of oxq's, as it records them. For another tool's, the defaults."""
    try:
        recorded = msgspec.json.decode(metadata(quantized.proto, "oxq.options") or "{}", type=dict[str, Any])
        overrides = msgspec.convert(recorded.get("overrides", []), list[dict[str, Any]])
        shaping = {name: recorded[name] for name in _SHAPING if name in recorded}
        return replace(config, **shaping, overrides=[Override(**table) for table in overrides])
    except (msgspec.DecodeError, msgspec.ValidationError, TypeError) as error:
        raise OxqError(f"The oxq.options metadata of {quantized.name} is damaged: {cause(error)}.") from error


def _tried(culprits: list[Culprit], setup: Setup, given: Runnable) -> tuple[list[Culprit], list[str]]:
    pool = setup.samples.calibration[:: -(-len(setup.samples.calibration) // _MOST_CALLS)]
    if pool.generated or len(pool) < _LEAST_CALLS:
        raise OxqError(f"that takes {_LEAST_CALLS} or more real samples.")
    if setup.source.is_quantized:
        raise OxqError("the first model is quantized too.")
    fit = pool[::3]
    judged = pool[1::3] + pool[2::3]
    unlimited: dict[str, Any] = dict.fromkeys(("min_sqnr", "min_agreement", "metric", "max_drop", "plan", "point"))
    config = replace(setup.config, **unlimited, tune=False, io="float")

    def quantized(*mends: Override) -> onnx.ModelProto:
        trial = replace(
            setup,
            config=replace(config, overrides=[*config.overrides, *mends]),
            samples=Split(fit, fit, judged, "held-out"),
        )
        decisions = decide(trial)[0]
        return exporter_of(trial, decisions)(decisions.plan)

    def closeness(model: Runnable) -> float:
        return decibels(
            1, max(float(proxy_errors(setup.judge.tasks, setup.judge.reference, model, judged).sum()), 1e-12)
        )

    def loaded(model: onnx.ModelProto) -> Runnable:
        return Runnable(model, "a trial model", arithmetic=setup.target.arithmetic)

    plain = loaded(quantized())
    watch = replace(setup.watch, threads=1, seconds=_TIMING_SECONDS)
    before = closeness(plain)
    tried = list(culprits)
    for index, culprit in enumerate(culprits[:_MOST_TRIALS]):
        if culprit.share < _LEAST_SHARE:
            break
        mended = loaded(quantized(_override(culprit)))
        gain = closeness(mended) - before
        speed = watch.speed(plain, mended) if setup.target.is_timed_on_host else None
        tried[index] = replace(culprit, trial=Trial(gain, speed.speedup if speed else None, gain >= _LEAST_GAIN_DB))
    if (lead := before - closeness(given)) < 3 * _LEAST_GAIN_DB:
        return tried, []
    return tried, [
        f"oxq quantize, tried on {fit.size} of these samples, came {lead:.1f} dB closer to float than this model."
    ]


def _override(culprit: Culprit) -> Override:
    if culprit.range_method:
        return Override(culprit.match, range_method=culprit.range_method)
    return Override(culprit.match, "float")
