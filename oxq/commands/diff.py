"""`oxq.diff`: how a second model differs from a first."""

from __future__ import annotations

from typing import Any

from oxq.commands.advice import options_in, with_layers
from oxq.commands.loading import open_model
from oxq.commands.setup import Setup
from oxq.config import Config, ConfigLike, configure
from oxq.data.feeds import describe
from oxq.data.forms import DataLike
from oxq.data.labels import LabelsLike, read_labels
from oxq.data.reader import DataReader
from oxq.data.split import split
from oxq.errors import OxqError
from oxq.facts.parts import Size, Speed
from oxq.graph import TensorType
from oxq.measure import limits
from oxq.measure.conversion import check_conversion
from oxq.measure.fused import both_ways
from oxq.measure.judging import Judge, Judgement
from oxq.measure.labels import LabelScorer
from oxq.measure.reading import tasks_of
from oxq.measure.soundness import fusion_gap, unrounded
from oxq.measure.timing import Stopwatch, timing_feed
from oxq.models.runnable import Executable, Runnable, reference_of
from oxq.models.source import ModelLike, Source, load_model
from oxq.progress import announce
from oxq.report.documents import Diff
from oxq.runtime import optimized
from oxq.targets import target_of
from oxq.targets.cpu.kernels import count_kernels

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
    """Compare two models with one interface, whoever quantized them. The second runs in a default onnxruntime session.

    The models, `data` and `config` take the forms that `quantize` does. `labels` is an array, a file or a folder of
    class subfolders, with a class or a regression target per sample. `layers=True` shows where the error comes from.
    Each limit that is missed, `require_faithful` included, is listed in the result's `shortfalls`.
    """
    config = configure(config, options, "diff")
    data, labels = (config.data if data is None else data), (config.labels if labels is None else labels)
    if labels is not None and data is None:
        raise OxqError("Labels belong to samples, but no data was given. Give the samples with --data.")
    first, second = sources = open_model(float_model, config), load_model(int8_model, config)
    _check_interfaces(first, second)
    reference, model = reference_of(first), Runnable(second.proto, second.name)
    reader = DataReader(first, reference.run, config, takes_pixels=bool(model.codings), labels=labels)
    samples = reader.given_or_generated(data, capped=False)
    notices = [*samples.notices, *check_conversion(first, reference, samples)]
    notices += check_conversion(second, reference_of(second), samples) if second.original else []
    watch = Stopwatch(*timing_feed(samples[0], first.inputs, config.batch), config.threads, _TIMING_SECONDS)
    judge = Judge(reference, tasks_of(first, reference, samples, config))
    truth = None if labels is None else read_labels(labels, samples, notices.append)

    def judged(loaded: Executable) -> Judgement:
        return judge.judge(loaded, samples, scorer=None if truth is None else LabelScorer(truth, judge.tasks))

    ways = both_ways(second.proto, first.proto, judged(model), judged, watch, "native")
    judgement = ways.judgement
    exact = unrounded(first.proto) if first.is_quantized else reference
    gap = fusion_gap(exact, model, Runnable(second.proto, second.name, level="none"), samples)

    announce("Timing")
    timed = [Runnable(source.proto, source.name, threads=config.threads) for source in sources]
    speed = watch.speed(*timed)
    float_kernels, kernels = (count_kernels(optimized(source.proto, source.name)) for source in sources)
    advice = "The culprits show where it is lost." if config.layers else "--layers shows where, and tries mends."
    warnings = [
        *limits.verdict_warnings(judgement.outputs, advice),
        *limits.speed_warnings(speed),
        *limits.saturation_warnings(kernels),
        *ways.warnings,
    ]
    if gap:
        warnings.append(f"{gap}. A fusion is wrong, or kernels saturate on this CPU.")
    found = Diff(
        **limits.verdict_of(judgement),
        states=dict(samples.stream.states) if samples.stream else {},
        samples=samples.size,
        generated=samples.generated,
        sqnr_db=judgement.sqnr_db,
        outputs=judgement.outputs,
        labels=judgement.labels,
        speed=speed,
        fused=ways.fused,
        size=Size(first.size, second.size),
        float_kernels=float_kernels,
        kernels=kernels,
        shortfalls=_shortfalls(judgement, speed, sources, config),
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
        split(samples, samples, choosing=False),
        None,
        watch,
        [],
        (),
    )
    return with_layers(found, setup, second, samples, "native")


def _shortfalls(judgement: Judgement, speed: Speed, sources: tuple[Source, Source], config: Config) -> list[str]:
    missed = limits.fidelity_shortfalls(judgement.outputs, config)
    missed += limits.verdict_shortfalls(judgement.worst.verdict, config)
    if config.metric:
        missed += limits.metric_shortfalls(config, limits.metric_score(config, sources[0].proto), sources[1].proto)
    if config.min_speedup is not None and speed.speedup < config.min_speedup:
        missed.append(f"the speed is {limits.rounded_down(speed.speedup, 2)}× float's, not {config.min_speedup:g}")
    return missed


def _check_interfaces(first: Source, second: Source) -> None:
    for side, ours, theirs in (("inputs", first.inputs, second.inputs), ("outputs", first.outputs, second.outputs)):
        if ours.keys() != theirs.keys():
            raise OxqError(
                f"The {side} differ: {first.name} has {list(ours)}, and {second.name} has {list(theirs)}. "
                "Compare a model with one that was made from it."
            )
        for name, kind in ours.items():
            if not _agree(kind, theirs[name]):
                raise OxqError(
                    f"{name!r} is {describe(kind)} in {first.name}, but {describe(theirs[name])} in {second.name}. "
                    "The two models must have one interface."
                )


def _agree(first: TensorType, second: TensorType) -> bool:
    if first.shape is None or second.shape is None:
        return first.dtype == second.dtype
    sizes = [
        (a, b) for a, b in zip(first.shape, second.shape, strict=False) if isinstance(a, int) and isinstance(b, int)
    ]
    return first.dtype == second.dtype and len(first.shape) == len(second.shape) and all(a == b for a, b in sizes)
