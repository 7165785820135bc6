"""Spare the few roundings that do most of the harm, where that costs little time."""

from __future__ import annotations

from functools import partial

from oxq.calibrate import Statistics
from oxq.graph import Graph, rewrite
from oxq.ops.cost import Clock, loss
from oxq.plan import Plan, hold
from oxq.plan.placement import with_run_time_scales
from oxq.rewrites.lower.pixel_packing import unpack_pixels
from oxq.sense import Sensitivities
from oxq.spare.floats import cheapest_floats
from oxq.spare.harms import harms_of
from oxq.spare.heads import as_gemm
from oxq.spare.run_time import unsteady_layers

_REASON = "rounding here would cause much of the model's error, and float costs little time"
# A Conv stays a Conv unless rounding its result does this share of all harm.
_LEAST_SHARE = 0.02
# A model that should reach 32 dB stays whole, and so does one that would gain less than this many.
_GOOD, _LEAST_GAIN = 10**-3.2, 0.75


def spared(
    plan: Plan, statistics: Statistics, senses: Sensitivities, clock: Clock, *, coded_outputs: bool
) -> Graph | None:
    """None if nothing is worth its time. The cost model is that of onnxruntime's CPU kernels."""
    if not plan.target.on_cpu_kernels:
        return None
    harms = harms_of(plan, statistics, senses, coded_outputs=coded_outputs)
    floats = cheapest_floats(plan, harms, clock)
    gone = [each for each in harms.tensors if each.nodes <= floats and each.harm > _LEAST_SHARE * harms.left(floats)]
    heads = [each.head for each in gone if each.head and each.head.node not in floats]
    if harms.total < _GOOD or loss(harms.total, 0) - loss(harms.left(floats), 0) < _LEAST_GAIN:
        floats, heads = frozenset(), []
    kept = [each for each in harms.tensors if each.nodes.isdisjoint(floats)]
    unsteady = partial(unsteady_layers, plan, is_touchy=harms.total >= _GOOD)
    dynamic = [node for each in kept for node in unsteady(each, statistics, senses, clock)]
    if not (floats or heads or dynamic):
        return None
    graph = with_run_time_scales(plan.graph, dynamic)
    for layer in heads:
        as_gemm(graph, layer)
    for stored in (True, False):
        nodes = [node for node in plan.graph.nodes if node in floats and stored == (node not in harms.small_layers)]
        graph = hold(graph, nodes, _REASON, stored=stored)
    rewrite(graph, [unpack_pixels])
    return graph
