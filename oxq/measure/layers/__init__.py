"""Find where an int8 model's error comes from, by pairing its tensors with the float model's."""

from __future__ import annotations

from oxq.data.samples import Samples
from oxq.facts.layers import LayerRow, Layers
from oxq.graph import Feed
from oxq.measure.layers.culprits import culprits
from oxq.measure.layers.errors import measure
from oxq.measure.layers.pairing import pair_models
from oxq.measure.layers.profile import profile
from oxq.measure.layers.worst import worst_samples
from oxq.models.source import Source
from oxq.progress import announce
from oxq.runtime import Arithmetic

# Each call holds every activation three times over. Per-layer figures settle long before this many.
_MOST_CALLS = 32


def trace(
    original: Source, quantized: Source, samples: Samples, feed: Feed, arithmetic: Arithmetic
) -> tuple[Layers, list[str]]:
    """The facts, and notices. `feed` is the call that is timed."""
    announce("Pairing tensors")
    some = samples[:: -(-len(samples) // _MOST_CALLS)]
    pairing = pair_models(original, quantized, some[0], arithmetic)
    measured = measure(pairing, some)
    announce("Timing each layer")
    steps = pairing.steps
    float_side = profile(pairing.original, [step.nodes for step in steps], feed)
    int8_side = profile(pairing.quantized, [step.int8_nodes for step in steps], feed)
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
            codes_used=totals.codes_used,
            integer=step.is_marked_integer
            if arithmetic == "literal"
            else int8_side.is_integer(index, step.is_marked_integer),
            float_ms=float_side.milliseconds[index],
            int8_ms=int8_side.milliseconds[index],
        )
        for index, (step, totals) in enumerate(zip(steps, measured, strict=True))
    ]
    layers = Layers(
        samples=some.size,
        rows=rows,
        culprits=culprits(rows, [totals.histogram for totals in measured]),
        unpaired=pairing.unpaired,
        float_kernel_ms=float_side.by_op,
        int8_kernel_ms=int8_side.by_op,
        worst_samples=worst_samples(original, quantized, samples, arithmetic),
    )
    return layers, pairing.notices
