"""Compare two encoder-decoder exports, each as a whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import fields

from oxq.commands.comparing import check_interfaces, shortfalls, untimed_notices
from oxq.commands.loading import open_parts
from oxq.commands.replies import OF_ONE_MODEL, Reference, check_options, same_replies
from oxq.config import Config
from oxq.data.forms import DataLike
from oxq.data.reader import DataReader
from oxq.facts.parts import Kernels, Size
from oxq.measure.timing import Stopwatch
from oxq.measure.verdict import limits
from oxq.models.encoder_decoder import routes_through
from oxq.models.exports import ENCODER, Export
from oxq.models.generation import read_generation
from oxq.models.source import Source
from oxq.progress import announce
from oxq.report.documents import Diff
from oxq.targets import TARGETS
from oxq.targets.cpu import ONNXRUNTIME

_ADVICE = "To see where, compare the two encoders' files with --layers, and then the decoders'."


def compared_together(
    first: Export, second: Export, data: DataLike | None, labels: object, config: Config, seconds: float
) -> Diff:
    """Hold the second against the first's replies. Their decoders may be merged in one and apart in the other."""
    check_options(first, data, labels, config, OF_ONE_MODEL)
    assert data is not None
    generation = read_generation(first.folder)
    floats = open_parts(first, config)
    int8 = open_parts(second, config)
    for name in [name for name in floats if name in int8]:
        check_interfaces(floats[name], int8[name])
    reference = Reference.of(floats, generation)
    given = DataReader(floats[ENCODER], reference.models[ENCODER].run, config).read(data, capped=False)
    samples = reference.with_replies(given)
    judgement = reference.judge(int8, samples, config)

    announce("Timing")
    speed = reference.speed(int8, Stopwatch(samples[0], 1, config.threads, seconds), samples[0])
    runtime = TARGETS[config.target].runtime
    route = routes_through(int8)[0]
    censuses = [runtime.census(int8[name].proto, int8[name].name) for name in route.files]
    kernels = _summed(census.kernels for census in censuses)
    float_files = reference.route_like(route).files
    return Diff(
        **limits.verdict_of(judgement),
        states={},
        samples=samples.size,
        generated=False,
        sqnr_db=judgement.sqnr_db,
        outputs=judgement.outputs,
        labels=None,
        speed=speed,
        replies=same_replies(judgement),
        size=Size(_size(floats), _size(int8)),
        float_kernels=_summed(ONNXRUNTIME.census(floats[name].proto, name).kernels for name in float_files),
        kernels=kernels,
        target=config.target,
        proof=runtime.basis,
        shortfalls=shortfalls(judgement, speed, config),
        warnings=[
            *limits.verdict_warnings(judgement.outputs, _ADVICE),
            *limits.speed_warnings(speed if runtime.can_be_timed else None),
            *limits.saturation_warnings(kernels),
            *(fault for census in censuses for fault in census.faults),
        ],
        notices=[*samples.notices, *untimed_notices(runtime)],
    )


def _size(sources: Mapping[str, Source]) -> int:
    return sum(source.size for source in sources.values())


def _summed(parts: Iterable[Kernels]) -> Kernels:
    counts: Counter[str] = Counter()
    by_op: Counter[str] = Counter()
    for part in parts:
        by_op.update(part.by_op)
        counts.update({each.name: n for each in fields(part) if isinstance(n := getattr(part, each.name), int)})
    return Kernels(**counts, by_op=dict(by_op.most_common()))  # type: ignore[arg-type]
