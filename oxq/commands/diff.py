"""`oxq.diff`: how a second model differs from a first."""

from __future__ import annotations

from functools import partial
from typing import Any

from oxq.commands.advice import options_in, with_layers
from oxq.commands.comparing import check_interfaces, shortfalls, untimed_notices
from oxq.commands.diff_together import compared_together
from oxq.commands.loading import open_model
from oxq.commands.scope import command_scope
from oxq.commands.setup import Setup
from oxq.config import Config, ConfigLike, configure
from oxq.data.forms import DataLike
from oxq.data.labels import LabelsLike, read_labels
from oxq.data.reader import DataReader
from oxq.data.rows import has_free_batch
from oxq.data.shapes import with_shapes
from oxq.data.split import split
from oxq.errors import OxqError
from oxq.facts.parts import Size
from oxq.graph.integer_io import read_codings
from oxq.graph.protos import all_nodes
from oxq.measure.checks.conversion import check_conversion
from oxq.measure.checks.divergence import load_on
from oxq.measure.checks.model import runtime_gap
from oxq.measure.checks.unrounded import unrounded
from oxq.measure.timing import Stopwatch, timing_feed
from oxq.measure.verdict import limits
from oxq.measure.verdict.continuations import same_continuations
from oxq.measure.verdict.judge import Judge, Judgement
from oxq.measure.verdict.labels import LabelScorer
from oxq.measure.verdict.with_library import judge_with_library
from oxq.models.exports import export_in
from oxq.models.runnable import Executable, Loader, Runnable, reference_of
from oxq.models.source import ModelLike, Source, load_model
from oxq.progress import announce
from oxq.report.documents import Diff
from oxq.targets import TARGETS, target_of
from oxq.targets.cpu import ONNXRUNTIME

_TIMING_SECONDS = 1.0


def diff(
    float_model: ModelLike,
    int8_model: ModelLike,
    data: DataLike | None = None,
    *,
    labels: LabelsLike | None = None,
    config: ConfigLike | None = None,
    **options: Any,
) -> Diff:
    """Compare two models with one interface, whoever quantized them. The second runs on the `target`'s runtime.

    The models, `data` and `config` take the forms that `quantize` does. `labels` is an array, a file or a folder of
    class subfolders, with a class or a regression target per sample. `layers=True` shows where the error comes from.
    Each limit that is missed, `require_faithful` included, is listed in the result's `shortfalls`.
    """
    config = configure(config, options, "diff")
    with command_scope(config):
        data = config.data if data is None else data
        first, second = map(export_in, (float_model, int8_model))
        if first and second and first.is_encoder_decoder and second.is_encoder_decoder:
            return compared_together(first, second, data, labels, config, _TIMING_SECONDS)
        return _compared(float_model, int8_model, data, labels, config)


def _compared(
    float_model: ModelLike, int8_model: ModelLike, data: DataLike | None, labels: LabelsLike | None, config: Config
) -> Diff:
    labels = config.labels if labels is None else labels
    if labels is not None and data is None:
        raise OxqError("Labels belong to samples, but no data was given. Give the samples with --data.")
    first = open_model(float_model, config, data)
    second = load_model(int8_model, config)
    sources = (first, second)
    check_interfaces(first, second)
    target = TARGETS[config.target]
    runtime = target.runtime
    reference = reference_of(first)
    load = partial(Runnable, arithmetic=target.arithmetic) if target.runtime.is_host else partial(load_on, runtime)
    model = load(second.proto, second.name)
    reader = DataReader(
        _narrowest(first, second) if target.form.whole_graph else first,
        reference.run,
        config,
        takes_pixels=bool(read_codings(second.proto)),
        labels=labels,
        in_blocks=not config.postprocess and all(map(_takes_any_batch, sources)),
    )
    samples = reader.given_or_generated(data, capped=False)
    notices = [*samples.notices, *check_conversion(first, reference, samples)]
    notices += check_conversion(second, reference_of(second), samples) if second.original else []
    watch = Stopwatch(*timing_feed(samples[0], first.inputs, config.batch), config.threads, _TIMING_SECONDS)
    truth = None if labels is None else read_labels(labels, samples, notices.append)
    judge = Judge.of(first, reference, samples, config, truth, notices.append)

    def judged(loaded: Executable) -> Judgement:
        return judge.judge(loaded, samples, scorer=None if truth is None else LabelScorer(truth, judge.judged_tasks))

    def judged_with(loader: Loader) -> Judgement:
        return judged(loader(second.proto))

    ways = judge_with_library(second.proto, first.proto, judged(model), judged_with, watch, target.arithmetic)
    judgement = ways.judgement
    exact = unrounded(first.proto) if first.is_quantized else reference
    gap = runtime_gap(runtime.name, exact, second.proto, load, model, samples) if runtime.runs_here else ""

    announce("Timing")
    timer = runtime if runtime.runs_here and runtime.can_be_timed else ONNXRUNTIME
    pair = [timer.load(source.proto, source.name, config.threads) for source in sources]
    speed = watch.speed(*pair)
    token_speed = watch.token_speed(samples.decoder, *pair)
    del pair
    # Blocks are written for the library, and without it only keep up with float.
    deployed = ways.fused.speed if ways.fused and ways.fused.blocks and ways.fused.speed else token_speed or speed
    notices += untimed_notices(runtime)
    float_kernels = ONNXRUNTIME.census(first.proto, first.name).kernels
    census = runtime.census(second.proto, second.name)
    advice = "The culprits show where it is lost." if config.layers else "--layers shows where, and tries mends."
    warnings = [
        *limits.verdict_warnings(judgement.outputs, advice),
        *limits.label_warnings(judgement.labels),
        *limits.speed_warnings(deployed if timer is runtime else None),
        *limits.saturation_warnings(census.kernels),
        *census.faults,
        *ways.warnings,
    ]
    if gap:
        warnings.append(f"{gap} A kernel is wrong, or saturates on this CPU.")
    found = Diff(
        **limits.verdict_of(judgement),
        states=dict(samples.stream.states) if samples.stream else {},
        samples=samples.size,
        generated=samples.generated,
        sqnr_db=judgement.sqnr_db,
        outputs=judgement.outputs,
        labels=judgement.labels,
        speed=speed,
        token_speed=token_speed,
        replies=same_continuations(reference, model, samples),
        fused=ways.fused,
        size=Size(first.size, second.size),
        float_kernels=float_kernels,
        kernels=census.kernels,
        target=config.target,
        proof=runtime.basis,
        shortfalls=[*shortfalls(judgement, deployed, config), *_metric_shortfalls(first, second, config)],
        warnings=warnings,
        notices=notices,
    )
    if not config.layers:
        return found
    made_with = options_in(second, config)
    setup = Setup(
        made_with,
        target_of(made_with),
        first,
        judge,
        split(samples, samples, validating=False),
        None,
        watch,
        [],
    )
    return with_layers(found, setup, second, samples, target)


def _takes_any_batch(source: Source) -> bool:
    """Tell whether samples can share a call. They cannot if a scale is found at run time, from the whole batch."""
    is_dynamic = any(node.op_type.startswith("DynamicQuantize") for node in all_nodes(source.proto))
    return has_free_batch(source.inputs) and not is_dynamic


def _narrowest(first: Source, second: Source) -> Source:
    """Return the first model with any sizes that the second has fixed, as one for an NPU does."""
    sizes = {name: [size for size in kind.shape or () if isinstance(size, int)] for name, kind in second.inputs.items()}
    return with_shapes(first, {name: s for name, s in sizes.items() if s and tuple(s) == second.inputs[name].shape})


def _metric_shortfalls(first: Source, second: Source, config: Config) -> list[str]:
    if not config.metric:
        return []
    return list(limits.metric_shortfalls(config, limits.metric_score(config, first.proto), second.proto))
