"""Find where an int8 model's error comes from, by pairing its tensors with the float model's."""

from __future__ import annotations

from collections.abc import Sequence

from oxq.data.samples import Samples
from oxq.errors import OxqError
from oxq.facts.layers import LayerRow, Layers
from oxq.facts.parts import Speed
from oxq.graph import Feed
from oxq.measure.tasks.task import Task
from oxq.measure.trace.culprits import culprits
from oxq.measure.trace.errors import measure
from oxq.measure.trace.pairing import Pairing, pair_models
from oxq.measure.trace.profile import profile
from oxq.measure.trace.totals import Totals
from oxq.measure.trace.worst import along_stream, worst_samples
from oxq.models.runnable import Runnable, reference_of
from oxq.models.source import Source
from oxq.progress import announce
from oxq.targets import Target

# Each call holds every activation three times over. Per-layer figures settle long before this many.
_MOST_CALLS = 32


def trace(
    original: Source,
    quantized: Source,
    tasks: Sequence[Task],
    samples: Samples,
    feed: Feed,
    target: Target,
    speed: Speed | None,
) -> tuple[Layers, list[str]]:
    """The facts, and notices. `feed` is the call that is timed, and the kernels' times add up to those of `speed`."""
    announce("Pairing tensors")
    some = samples[:: -(-len(samples) // _MOST_CALLS)]
    arithmetic = target.arithmetic
    pairing = pair_models(original, quantized, some[0], arithmetic)
    measured, notices = _on_the_runtime(pairing, tasks, some, target)
    announce("Timing each layer")
    steps = pairing.steps
    float_side = profile(pairing.original, [step.nodes for step in steps], feed, speed.float_ms if speed else None)
    int8_side = profile(pairing.quantized, [step.int8_nodes for step in steps], feed, speed.int8_ms if speed else None)
    rows = [
        LayerRow(
            name=step.node.name,
            op=step.node.op,
            block=step.block,
            nodes=[node.name for node in step.nodes],
            tensor=step.pair.lineage.original,
            sqnr_db=totals.sqnr_db,
            own_sqnr_db=totals.own_sqnr_db,
            harm_db=totals.harm_db,
            clipped=totals.clipped,
            clipping_share=totals.clipping_share,
            codes_used=totals.codes_used,
            integer=step.is_marked_integer
            if arithmetic == "literal"
            else int8_side.is_integer(index, step.is_marked_integer),
            float_ms=float_side.milliseconds[index],
            int8_ms=int8_side.milliseconds[index],
            task_harm_db=totals.task_harm_db,
            alias=step.alias,
        )
        for index, (step, totals) in enumerate(zip(steps, measured, strict=True))
    ]
    models = reference_of(original), Runnable(quantized.proto, quantized.name, arithmetic=arithmetic)
    layers = Layers(
        samples=some.size,
        rows=rows,
        culprits=culprits(rows, [totals.histogram for totals in measured]),
        unpaired=pairing.unpaired,
        float_kernel_ms=float_side.by_op,
        int8_kernel_ms=int8_side.by_op,
        worst_samples=worst_samples(*models, tasks, samples),
        stream_sqnr_db=along_stream(*models, tasks, samples),
    )
    return layers, pairing.notices + notices


def _on_the_runtime(
    pairing: Pairing, tasks: Sequence[Task], samples: Samples, target: Target
) -> tuple[list[Totals], list[str]]:
    runtime = target.runtime
    if target.on_cpu_kernels or not runtime.runs_here:
        return measure(pairing, tasks, samples), []
    try:
        found = measure(pairing, tasks, samples, runtime)
    except OxqError as error:
        return measure(pairing, tasks, samples), [f"The layers are simulated on onnxruntime. {error}"]
    return found, [f"The layers' errors come from {runtime.name}, and their times from onnxruntime."]
