"""Find where an int8 model's error comes from, by pairing its tensors with the float model's.

Both models are cut into steps. A step is the nodes from one paired tensor to the next, usually a layer with its
activation, and becomes one row of the table of layers.

- `traced_model.py` opens a model so that any of its tensors can be read.
- `pairing.py` pairs the tensors and cuts the steps. `layer_boundaries.py` says where layers end, and `gains.py`
  estimates the per-channel gains of another tool's model.
- `errors.py` measures each step's error, and `step_statistics.py` accumulates its figures.
- `culprits.py` ranks the steps, and gives the worst a likely cause and a fix.
- `profile.py` times each step.
- `worst_samples.py` finds the samples that change most, and `pictures.py` draws them.
- `streams.py` follows the error of a stream over time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from oxq.data.samples import Samples
from oxq.errors import OxqError
from oxq.facts.layers import LayerRow, Layers
from oxq.facts.parts import Speed
from oxq.graph import Feed
from oxq.measure.tasks.task import Task
from oxq.measure.trace.culprits import culprits
from oxq.measure.trace.errors import measure_steps
from oxq.measure.trace.pairing import Pairing, pair_models
from oxq.measure.trace.profile import profile
from oxq.measure.trace.step_statistics import StepStatistics
from oxq.measure.trace.streams import sqnr_over_time
from oxq.measure.trace.worst_samples import worst_samples
from oxq.models.runnable import Runnable, reference_of
from oxq.models.source import Source
from oxq.progress import announce
from oxq.targets import Target

# Each call holds every activation three times over. Per-layer figures settle long before this many.
_MAX_CALLS = 32


def trace(
    original: Source,
    quantized: Source,
    tasks: Sequence[Task],
    samples: Samples,
    feed: Feed,
    target: Target,
    speed: Speed | None,
) -> tuple[Layers, list[str]]:
    """Compare two models layer by layer, and return the facts and any notices.

    `feed` is the call that is timed. The kernels' times are scaled to add up to those of `speed`.
    """
    announce("Pairing tensors")
    stride = math.ceil(len(samples) / _MAX_CALLS)
    some = samples[::stride]
    arithmetic = target.arithmetic
    pairing = pair_models(original, quantized, some[0], arithmetic)
    statistics, notices = _measure_on_target(pairing, tasks, some, target)

    announce("Timing each layer")
    steps = pairing.steps
    float_ms = speed.float_ms if speed else None
    int8_ms = speed.int8_ms if speed else None
    float_profile = profile(pairing.original, [step.nodes for step in steps], feed, float_ms)
    int8_profile = profile(pairing.quantized, [step.int8_nodes for step in steps], feed, int8_ms)

    rows = []
    for index, step in enumerate(steps):
        is_integer = step.is_marked_integer
        if arithmetic != "literal":  # A literal run fuses nothing, so its kernels say nothing.
            is_integer = int8_profile.is_integer(index, step.is_marked_integer)
        rows.append(_row(statistics[index], is_integer, float_profile.step_ms[index], int8_profile.step_ms[index]))

    reference = reference_of(original)
    model = Runnable(quantized.proto, quantized.name, arithmetic=arithmetic)
    layers = Layers(
        samples=some.size,
        rows=rows,
        culprits=culprits(rows, [each.histogram for each in statistics]),
        unpaired=pairing.unpaired,
        float_kernel_ms=float_profile.op_ms,
        int8_kernel_ms=int8_profile.op_ms,
        worst_samples=worst_samples(reference, model, tasks, samples),
        stream_sqnr_db=sqnr_over_time(reference, model, tasks, samples),
    )
    return layers, pairing.notices + notices


def _row(statistics: StepStatistics, is_integer: bool, float_ms: float, int8_ms: float) -> LayerRow:
    step = statistics.step
    return LayerRow(
        name=step.node.name,
        op=step.node.op,
        block=step.block,
        nodes=[node.name for node in step.nodes],
        tensor=step.pair.float_tensor,
        sqnr_db=statistics.sqnr_db,
        own_sqnr_db=statistics.own_sqnr_db,
        harm_db=statistics.output_sqnr_db,
        clipped=statistics.clipped,
        clipping_share=statistics.clipping_share,
        codes_used=statistics.codes_used,
        integer=is_integer,
        float_ms=float_ms,
        int8_ms=int8_ms,
        task_harm_db=statistics.proxy_sqnr_db,
        alias=step.alias,
    )


def _measure_on_target(
    pairing: Pairing, tasks: Sequence[Task], samples: Samples, target: Target
) -> tuple[list[StepStatistics], list[str]]:
    """Measure the steps on the target's runtime if it can run them, or else on onnxruntime, with a notice of which."""
    runtime = target.runtime
    if target.runtime.is_host or not runtime.runs_here:
        return measure_steps(pairing, tasks, samples), []
    try:
        statistics = measure_steps(pairing, tasks, samples, runtime)
    except OxqError as error:
        return measure_steps(pairing, tasks, samples), [f"The layers are simulated on onnxruntime. {error}"]
    return statistics, [f"The layers' errors come from {runtime.name}, and their times from onnxruntime."]
