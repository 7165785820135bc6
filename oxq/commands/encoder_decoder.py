"""Quantize the parts of an encoder-decoder export one after another, and judge them together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from oxq import bulk
from oxq.commands.loading import open_model
from oxq.commands.next_step import next_step
from oxq.commands.one_model import quantized
from oxq.commands.result import Result
from oxq.commands.setup import Setup, prepare
from oxq.config import Config
from oxq.data.forms import DataLike
from oxq.data.samples import Samples
from oxq.errors import OxqError
from oxq.facts.parts import PartSummary, Size
from oxq.graph import Feed
from oxq.measure.tasks.recognition import tasks_of
from oxq.measure.verdict import limits
from oxq.measure.verdict.judge import Judge, Judgement
from oxq.measure.verdict.ruling import RANKS
from oxq.models.encoder_decoder import REPLY, EncoderDecoder, Part
from oxq.models.exports import ENCODER, FOR_PROMPTS, FOR_STEPS, MERGED, Export
from oxq.models.runnable import Executable, Runnable, reference_of
from oxq.models.source import Source
from oxq.progress import announce, track
from oxq.report.documents import Report
from oxq.targets import target_of

# These speak of one model's nodes, ends or figures.
_OF_ONE_MODEL = (
    "plan",
    "point",
    "inputs",
    "outputs",
    "io",
    "labels",
    "metric",
    "min_sqnr",
    "min_agreement",
    "state",
    "layers",
)
# Every token is evidence, so few replies will do. A single step brings the encoder's whole cache, so fewer still.
_MOST_REPLIES, _STEPPED_REPLIES, _MOST_STEPS = 48, 4, 12
_TIMED_TOKENS = 16
_ADVICE = "The parts' own figures show where it is lost. Quantize that file alone, with --min-sqnr."


def quantized_together(
    export: Export, data: DataLike | None, eval_data: DataLike | None, labels: object, config: Config
) -> Result:
    _check_options(export, data, labels, config)
    sources = {name: open_model(path, config) for name, path in export.models.items()}
    setup = prepare(sources[ENCODER], data, eval_data, None, config)
    results = {ENCODER: quantized(sources[ENCODER], setup)}

    floats = {name: reference_of(source) for name, source in sources.items()}
    routes = _routes(sources)
    whole = _joined(sources, floats, routes[0])
    fitted = _with_replies(export, whole, setup.samples.used or setup.samples.calibration)
    is_in_sample = setup.samples.test_source == "in-sample"
    test = fitted if is_in_sample else _with_replies(export, whole, setup.samples.test)
    for name in [name for name in sources if name != ENCODER]:
        route = _joined(sources, floats, next(route for route in routes if name in route))
        results[name] = _decoder(sources[name], route, fitted, config, is_for_steps=name == FOR_STEPS)

    announce("Verifying the whole")
    load = partial(Runnable, arithmetic=setup.target.arithmetic)
    int8 = {name: load(bulk.lightened(result.model), name) for name, result in results.items()}
    doubt = "the samples that shaped the model cannot also judge it. Give more" if is_in_sample else ""
    judged = [_judged(sources, floats, int8, route, test, config, doubt) for route in routes]
    worst = max(judged, key=lambda each: RANKS.index(each.worst.verdict or ""))
    first = results[routes[0][0]]
    report = _report(setup, sources, results, routes[0], worst, test)
    return replace(first, report=report)._in_folder(
        export, {export.models[name]: each for name, each in results.items()}
    )


def _check_options(export: Export, data: DataLike | None, labels: object, config: Config) -> None:
    usual = Config()
    named = [name for name in _OF_ONE_MODEL if getattr(config, name) and getattr(config, name) != getattr(usual, name)]
    if named or labels is not None:
        option = named[0] if named else "labels"
        raise OxqError(f"Option {option} is for one model, and {export.folder} has several. Leave it out.")
    if data is None and config.data is None:
        raise OxqError(f"{export.folder} holds an encoder and its decoder, which need samples. Give them with --data.")
    if not target_of(config).on_cpu_kernels:
        raise OxqError("An encoder and its decoder are quantized together only for the targets cpu, vnni and arm64.")


def _routes(sources: Mapping[str, Source]) -> list[tuple[str, str]]:
    """List the decoders that a loader may use, for the first token and for the later ones."""
    routes = [(MERGED, MERGED), (FOR_PROMPTS, FOR_STEPS if FOR_STEPS in sources else FOR_PROMPTS)]
    if FOR_STEPS in sources and FOR_PROMPTS not in sources:
        routes[1] = (MERGED, FOR_STEPS)
    return [route for route in routes if route[0] in sources]


def _joined(sources: Mapping[str, Source], models: Mapping[str, Executable], route: tuple[str, str]) -> EncoderDecoder:
    return EncoderDecoder(models[ENCODER], *(Part.of(sources[name], models[name]) for name in route))


def _with_replies(export: Export, whole: EncoderDecoder, samples: Samples) -> Samples:
    """Add to each of the encoder's calls what float replies to it."""
    start, ends = export.token("decoder_start_token_id"), export.token("eos_token_id")
    samples, calls = samples[:_MOST_REPLIES], []
    for call in track(samples.calls, "Decoding in float", len(samples)):
        reply = np.array([whole.reply(whole.encoded(call.read()), start, ends)])
        calls.append(replace(call, read=partial(lambda own, ids: own.read() | {REPLY: ids}, call, reply)))
    return replace(samples, calls=tuple(calls))


def _decoder(source: Source, whole: EncoderDecoder, fitted: Samples, config: Config, *, is_for_steps: bool) -> Result:
    def prompts() -> Iterator[Feed]:
        return (whole.first.call(feed[REPLY][0], whole.encoded(feed)) for feed in fitted)

    def steps() -> Iterator[Feed]:
        for feed in fitted[:_STEPPED_REPLIES]:
            tokens = np.resize(feed[REPLY][0], _MOST_STEPS).tolist()
            yield from (call for call, _ in islice(whole.steps(whole.encoded(feed), tokens), 1, None))

    # A few single tokens are too little to fit the rounding of weights to.
    own = replace(config, eval_data=None, samples=None, input_shape={}, input_value={})
    own = replace(own, preprocess=None, mean=None, std=None, fast=config.fast or is_for_steps)
    return quantized(source, prepare(source, list(steps()) if is_for_steps else prompts(), None, None, own))


def _judged(
    sources: Mapping[str, Source],
    floats: Mapping[str, Executable],
    int8: Mapping[str, Executable],
    route: tuple[str, str],
    test: Samples,
    config: Config,
    doubt: str,
) -> Judgement:
    reference = _joined(sources, floats, route)
    tasks = tasks_of(sources[route[0]], reference, test, replace(config, task="classes"))
    return Judge(reference, tasks).judge(_joined(sources, int8, route), test, doubt=doubt)


def _report(
    setup: Setup,
    sources: Mapping[str, Source],
    results: Mapping[str, Result],
    route: tuple[str, str],
    judgement: Judgement,
    test: Samples,
) -> Report:
    """The verdict, the size and the speed are those of the whole. The rest is the first decoder's."""
    load = partial(Runnable, threads=setup.config.threads)
    names = dict.fromkeys([ENCODER, *route])
    before = _joined(sources, {name: load(sources[name].proto, name) for name in names}, route)
    after = _joined(sources, {name: load(bulk.lightened(results[name].model), name) for name in names}, route)
    timed = test[0] | {REPLY: np.resize(test[0][REPLY], (1, _TIMED_TOKENS))}
    reports = {name: result.report for name, result in results.items()}
    sizes = [report.size for report in reports.values()]
    # A part's own verdict gives way to that of the whole.
    own = [f"{name}: {line}" for name, each in reports.items() for line in each.warnings if "Fidelity is" not in line]
    return replace(
        reports[route[0]],
        **limits.verdict_of(judgement),
        sqnr_db=judgement.sqnr_db,
        outputs=judgement.outputs,
        samples=replace(reports[ENCODER].samples, report=test.size),
        size=Size(sum(size.float_bytes for size in sizes), sum(size.int8_bytes for size in sizes)),
        speed=replace(setup.watch, feed=timed, batch=1).speed(before, after),
        token_speed=None,
        frontier=[],
        next_step=next_step(judgement, _ADVICE, generated=False, uses_library=False),
        parts=[
            PartSummary(name, r.sqnr_db, r.size, r.kernels, r.token_speed or r.speed) for name, r in reports.items()
        ],
        warnings=[*limits.verdict_warnings(judgement.outputs, _ADVICE), *own],
        notices=reports[ENCODER].notices,
    )
