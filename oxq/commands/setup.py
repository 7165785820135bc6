"""Everything that one call of `quantize` works with, loaded and checked before any long work starts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from oxq.config import Config, replays, steps_of, uses_library
from oxq.data.forms import DataLike
from oxq.data.labels import LabelsLike, read_labels
from oxq.data.reader import DataReader
from oxq.data.samples import Samples
from oxq.data.shapes import with_shapes, with_static_shapes
from oxq.data.split import LEAST_TO_SPLIT, MOST_CALLS, Split, split
from oxq.errors import OxqError
from oxq.fused import fused_ops_library
from oxq.graph import Array
from oxq.measure.checks.conversion import check_conversion
from oxq.measure.tasks.rare import rare_among
from oxq.measure.timing import Stopwatch, timing_feed
from oxq.measure.verdict.judge import Judge
from oxq.measure.verdict.limits import has_fidelity_limits
from oxq.models.runnable import reference_of
from oxq.models.source import Source
from oxq.progress import announce
from oxq.targets import Target, target_of

_TIMING_SECONDS = 0.15
# Generated inputs prove nothing about a replayed plan, and a simulator takes seconds for each.
_SMOKE_CALLS = 2


@dataclass(frozen=True)
class Setup:
    config: Config
    target: Target
    source: Source
    judge: Judge
    samples: Split
    #: A row for each sample that the report's were taken from.
    labels: Array | None
    watch: Stopwatch
    notices: list[str]


def prepare(
    source: Source, data: DataLike | None, eval_data: DataLike | None, labels: LabelsLike | None, config: Config
) -> Setup:
    labels = config.labels if labels is None else labels
    data = config.data if data is None else data
    eval_data = config.eval_data if eval_data is None else eval_data
    target = target_of(config)
    if config.refit and data is None:
        raise OxqError("--refit fits the scales and weights anew, so it needs samples. Give them with --data.")
    if uses_library(config) and config.tune:
        fused_ops_library()  # The alternatives are timed with it, so its lack must show before the search.
    source = with_shapes(source, config.input_shape) if target.form.whole_graph else source
    reference = reference_of(source)
    scans = not (config.samples or replays(config) or target.form.whole_graph)
    reader = DataReader(source, reference.run, config, takes_pixels=config.io != "float", labels=labels, scans=scans)
    # With every scale settled, made-up inputs need only show that the result runs.
    given = reader.given_or_generated(data, capped=True, anything=replays(config) or source.is_quantized)
    if replays(config) and given.generated:
        given = given[:_SMOKE_CALLS]
    if given.decoder and config.io != "float":
        raise OxqError("A decoder takes tokens, and no one scale can hold its cache or its logits. Leave out --io.")
    # The calls come in an order whose every start is spread over the whole.
    given, others = (given[:MOST_CALLS], given[MOST_CALLS:]) if scans and not given.stream else (given, given[:0])
    evaluation = None if eval_data is None else reader.read(eval_data, capped=False)
    reference.run(given[0])
    notices = [*check_conversion(source, reference, given), *given.notices, *(evaluation.notices if evaluation else ())]
    if target.form.whole_graph:
        source, fixed = with_static_shapes(source, given, reference.run)
        reference = reference_of(source)
        notices = [*notices, *fixed]
    if replays(config):
        samples = Split(given, given, evaluation or given, "eval-data")
    else:
        has_ranges_to_compare = bool(steps_of(config)) and not given.decoder
        is_searched = (has_ranges_to_compare or has_fidelity_limits(config)) and not config.refit
        samples = split(given, evaluation, validating=is_searched)
        if samples.test_source == "in-sample" and not (given.generated or source.is_quantized):
            announce(f"{len(given)} calls are too few to prove a model faithful. That takes {LEAST_TO_SPLIT} or more")
    watch = Stopwatch(
        *timing_feed(samples.calibration[0], source.inputs, config.batch), config.threads, _TIMING_SECONDS
    )
    truth = None if labels is None else _labels(labels, given, evaluation, notices.append)
    judge = Judge.of(source, reference, samples.calibration, config, truth, notices.append)
    samples = samples.with_rare(rare_among(others, samples.calibration, reference, judge.tasks))
    if (looked_at := given.size + others.size) < given.given and others:
        notices.append(f"Only {looked_at} of the {given.given} samples were looked through for rare ones.")
    return Setup(config, target, source, judge, samples, truth, watch, list(dict.fromkeys(notices)))


def _labels(
    labels: LabelsLike, given: Samples, evaluation: Samples | None, notice: Callable[[str], None]
) -> Array | None:
    """A config that also serves `diff` may have labels that this run has no use for."""
    if not evaluation and given.generated:
        notice("The labels were not used, since no samples were given.")
        return None
    try:
        return read_labels(labels, evaluation or given, notice)
    except OxqError:
        if not evaluation or given.generated:
            raise
    read_labels(labels, given, notice)
    notice("The labels were not used: they fit --data, and the figures come from --eval-data.")
    return None
