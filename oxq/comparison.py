"""`oxq.diff`: how a second model differs from a first."""

from __future__ import annotations

import os
from typing import Any

import numpy.typing as npt

from oxq.config import Config, configure
from oxq.errors import OxqError
from oxq.graph import Array, TensorType
from oxq.load.arrays import read_arrays
from oxq.load.data import given_or_generated
from oxq.load.feeds import as_array, describe
from oxq.load.model import ModelLike, Source, load_model
from oxq.load.samples import DataLike
from oxq.progress import announce, track
from oxq.report import findings
from oxq.report.facts import Diff, Size
from oxq.runtime import optimized
from oxq.verify.fidelity import Comparison, outputs_of
from oxq.verify.kernels import count_kernels
from oxq.verify.labels import LabelScorer
from oxq.verify.runnable import Runnable
from oxq.verify.timing import measure_speed, timing_feed

_TIMING_SECONDS = 1.0


def diff(
    float_model: ModelLike,
    int8_model: ModelLike,
    data: DataLike | None = None,
    *,
    labels: str | os.PathLike[str] | npt.ArrayLike | None = None,
    config: Config | None = None,
    **options: Any,
) -> Diff:
    """Compare two models with one interface, whoever quantized them, each in a default onnxruntime session.

    `data` takes the forms that `quantize` does. `labels` is an array or an `.npy` path, with a class index or a
    regression target per sample. Of `Config`, `threads`, `batch`, `input_shape` and `input_range` apply.
    """
    config = configure(config, options)
    announce("Loading")
    sources = load_model(float_model), load_model(int8_model)
    _check_interfaces(*sources)
    if labels is not None and data is None:
        raise OxqError("Labels belong to samples, but no data was given. Give the samples with --data.")
    samples = given_or_generated(sources[0], data, config)
    feed, batch = timing_feed(samples[0], sources[0].inputs, config.batch)
    scorer = None if labels is None else LabelScorer(_read_labels(labels), samples.size)
    models = [Runnable(source.proto, source.name) for source in sources]

    comparison = Comparison()
    results = zip(samples.calls, *(outputs_of(model, samples) for model in models), strict=True)
    for call, expected, actual in track(results, "Comparing", len(samples)):
        comparison.add(expected, actual)
        if scorer:
            scorer.add(expected, actual, call.samples)

    announce("Timing")
    if config.threads > 1:
        models = [Runnable(source.proto, source.name, threads=config.threads) for source in sources]
    speed = measure_speed(models[0], models[1], feed, batch, config.threads, _TIMING_SECONDS)
    float_kernels, kernels = (count_kernels(optimized(source.proto, source.name)) for source in sources)
    warnings = ["These figures come from generated data. Give real samples with --data."] * samples.generated
    skipped = [name for name in models[0].session.outputs if name not in {output.name for output in comparison.outputs}]
    warnings += [f"Output {name!r} is not a tensor of numbers, so it was not compared." for name in skipped]
    warnings += [
        *findings.fidelity_warnings(comparison.outputs),
        *findings.speed_warnings(speed),
        *findings.saturation_warnings(kernels),
    ]
    return Diff(
        samples=samples.size,
        generated=samples.generated,
        sqnr_db=comparison.sqnr_db,
        outputs=comparison.outputs,
        labels=scorer.score if scorer else None,
        speed=speed,
        size=Size(sources[0].size, sources[1].size),
        float_kernels=float_kernels,
        kernels=kernels,
        warnings=warnings,
    )


def _read_labels(labels: str | os.PathLike[str] | npt.ArrayLike) -> Array:
    found = read_arrays(labels) if isinstance(labels, str | os.PathLike) else as_array(labels, "the labels")
    if isinstance(found, dict):
        raise OxqError(f"Expected one array of labels, but {labels!s} is an .npz. Give an .npy.")
    return found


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
