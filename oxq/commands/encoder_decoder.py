"""Quantize the parts of an encoder-decoder export one after another, and judge them together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from oxq import bulk
from oxq.commands.loading import open_parts
from oxq.commands.next_step import next_step
from oxq.commands.one_model import quantized
from oxq.commands.replies import OF_ONE_MODEL, Reference, check_options, same_replies
from oxq.commands.result import Result
from oxq.commands.setup import prepare
from oxq.config import Config
from oxq.data.forms import DataLike
from oxq.data.samples import Samples
from oxq.facts.parts import PartSummary, Size, Speed
from oxq.graph import Feed
from oxq.measure.verdict import limits
from oxq.measure.verdict.judge import Judgement
from oxq.models.encoder_decoder import REPLY, EncoderDecoder, routes_through
from oxq.models.exports import ENCODER, FOR_STEPS, Export
from oxq.models.generation import read_generation
from oxq.models.source import Source
from oxq.progress import announce
from oxq.report.documents import Report

# Each of these shapes one model.
_REFUSED = ("plan", "point", "io", "min_sqnr", "min_agreement", *OF_ONE_MODEL)
# Every token is evidence, so few replies will do.
_MOST_REPLIES = 48
# A single step brings the encoder's whole cache, so fewer still.
_STEPPED_REPLIES = 4
_MOST_STEPS = 12
# A few single tokens are too little to fit weights to.
_NEED_MANY_TOKENS = ("rounding", "bias-correction")
_ADVICE = "The parts' own figures show where it is lost. Quantize that file alone, with --min-sqnr."


def quantized_together(
    export: Export, data: DataLike | None, eval_data: DataLike | None, labels: object, config: Config
) -> Result:
    check_options(export, data, labels, config, _REFUSED)
    generation = read_generation(export.folder)
    sources = open_parts(export, config)
    setup = prepare(sources[ENCODER], data, eval_data, None, config)
    results = {ENCODER: quantized(sources[ENCODER], setup)}

    reference = Reference.of(sources, generation)
    routes = routes_through(sources)
    fitted = reference.with_replies((setup.samples.used or setup.samples.calibration)[:_MOST_REPLIES])
    for name in [name for name in sources if name != ENCODER]:
        whole = reference.whole(next(route for route in routes if name in route))
        results[name] = _decoder(sources[name], whole, fitted, config, is_for_steps=name == FOR_STEPS)

    is_in_sample = setup.samples.test_source == "in-sample"
    test = fitted if is_in_sample else reference.with_replies(setup.samples.test[:_MOST_REPLIES])
    caveat = "the samples that shaped the model cannot also judge it. Give more" if is_in_sample else ""
    announce("Verifying the whole")
    int8 = {name: Source(bulk.lightened(result.model), name, 0) for name, result in results.items()}
    judgement = reference.judge(int8, test, config, caveat)
    reports = {name: result.report for name, result in results.items()}
    first = routes[0].first
    speed = reference.speed(int8, setup.watch, test[0]) if setup.target.is_timed_on_host else None
    report = _report(reports, first, judgement, speed, test)
    inputs = tuple(file for source in sources.values() for file in source.files)
    return replace(results[first], report=report, _inputs=inputs, _parts=results)


def _decoder(source: Source, whole: EncoderDecoder, fitted: Samples, config: Config, *, is_for_steps: bool) -> Result:
    """Quantize a decoder on the calls that it gets while float replies."""

    def prompts() -> Iterator[Feed]:
        return (whole.first.call(feed[REPLY][0], whole.encoded(feed)) for feed in fitted)

    def steps() -> Iterator[Feed]:
        for feed in fitted[:_STEPPED_REPLIES]:
            tokens = np.resize(feed[REPLY][0], _MOST_STEPS).tolist()
            yield from (call for call, _ in islice(whole.steps(whole.encoded(feed), tokens), 1, None))

    own = replace(config, eval_data=None, samples=None, input_shape={}, input_value={})
    own = replace(own, preprocess=None, mean=None, std=None)
    if is_for_steps and not config.fast:
        own = replace(own, skip=(*config.skip, *_NEED_MANY_TOKENS))
    return quantized(source, prepare(source, list(steps()) if is_for_steps else prompts(), None, None, own))


def _report(
    reports: Mapping[str, Report], first: str, judgement: Judgement, speed: Speed | None, test: Samples
) -> Report:
    """Join the parts' reports. The verdict, the size and the speed are the whole's, the rest the first decoder's."""
    sizes = [report.size for report in reports.values()]
    # A part's own verdict gives way to that of the whole.
    own = [f"{name}: {line}" for name, each in reports.items() for line in each.warnings if "Fidelity is" not in line]
    return replace(
        reports[first],
        **limits.verdict_of(judgement),
        sqnr_db=judgement.sqnr_db,
        outputs=judgement.outputs,
        samples=replace(reports[ENCODER].samples, report=test.size),
        size=Size(sum(size.float_bytes for size in sizes), sum(size.int8_bytes for size in sizes)),
        speed=speed,
        token_speed=None,
        replies=same_replies(judgement),
        frontier=[],
        next_step=next_step(judgement, _ADVICE, generated=False, uses_library=False, speed=speed),
        parts=[
            PartSummary(name, r.sqnr_db, r.size, r.kernels, r.token_speed or r.speed) for name, r in reports.items()
        ],
        warnings=[*limits.verdict_warnings(judgement.outputs, _ADVICE), *limits.speed_warnings(speed), *own],
        notices=reports[ENCODER].notices,
    )
