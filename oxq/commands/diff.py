"""`oxq.diff`: how a second model differs from a first."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from oxq.commands.loading import open_model
from oxq.config import Config, ConfigLike, configure
from oxq.data.feeds import describe
from oxq.data.labels import LabelsLike, read_labels
from oxq.data.reader import DataLike, DataReader
from oxq.errors import OxqError
from oxq.facts.parts import Size, Speed
from oxq.graph import TensorType
from oxq.measure import limits
from oxq.measure.conversion import check_conversion
from oxq.measure.fidelity import Comparison, outputs_of
from oxq.measure.labels import LabelScorer
from oxq.measure.soundness import fusion_gap, unrounded
from oxq.measure.timing import measure_speed, timing_feed
from oxq.models.runnable import Runnable, reference_of
from oxq.models.source import ModelLike, Source, load_model
from oxq.progress import announce, track
from oxq.report.documents import Diff
from oxq.runtime import optimized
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
    A missed `min_sqnr`, `min_agreement` or `min_speedup` is listed in the result's `shortfalls`.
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
    feed, batch = timing_feed(samples[0], first.inputs, config.batch)
    scorer = None if labels is None else LabelScorer(read_labels(labels, samples, notices.append))

    comparison = Comparison()
    results = zip(samples.calls, outputs_of(reference, samples), outputs_of(model, samples), strict=True)
    for call, expected, actual in track(results, "Comparing", len(samples)):
        comparison.add(expected, actual)
        if scorer:
            scorer.add(expected, actual, call.indices)
    exact = unrounded(first.proto) if first.is_quantized else reference
    gap = fusion_gap(exact, model, Runnable(second.proto, second.name, level="none"), samples)

    announce("Timing")
    timed = [Runnable(source.proto, source.name, threads=config.threads) for source in sources]
    speed = measure_speed(timed, feed, batch, config.threads, _TIMING_SECONDS)
    float_kernels, kernels = (count_kernels(optimized(source.proto, source.name)) for source in sources)
    skipped = [name for name in reference.session.outputs if name not in comparison.signals]
    warnings = [
        *["These figures come from generated data. Give real samples with --data."] * samples.generated,
        *(f"Output {name!r} is not a tensor of numbers, so it was not compared." for name in skipped),
        *limits.fidelity_warnings(comparison.outputs, "" if config.layers else "--layers shows where it is lost."),
        *limits.speed_warnings(speed),
        *limits.saturation_warnings(kernels),
        *[f"{gap}. A fusion is wrong, or kernels saturate on this CPU."] * bool(gap),
    ]
    found = Diff(
        samples=samples.size,
        generated=samples.generated,
        sqnr_db=comparison.sqnr_db,
        outputs=comparison.outputs,
        labels=scorer.score if scorer else None,
        speed=speed,
        size=Size(first.size, second.size),
        float_kernels=float_kernels,
        kernels=kernels,
        shortfalls=_shortfalls(comparison, speed, config),
        warnings=warnings,
        notices=notices,
    )
    if not config.layers:
        return found
    from oxq.measure.layers import trace  # It brings Pillow, which a plain run should not wait for.

    layers, more = trace(first, second, samples, feed, "native")
    return replace(found, layers=layers, notices=[*notices, *more])


def _shortfalls(comparison: Comparison, speed: Speed, config: Config) -> list[str]:
    missed = limits.shortfalls(comparison.outputs, config.min_sqnr, config.min_agreement)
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
