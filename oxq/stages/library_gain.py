"""Estimate what oxq's library would gain on a model that was made without it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from oxq.allocate.kernels import with_kernels
from oxq.allocate.slow_groups import keep_slow_groups_in_float
from oxq.allocate.ways import PRICINGS
from oxq.graph import Array, Graph, Kernel
from oxq.graph.ways import STATIC
from oxq.kernels import KINDS, kernels_on_codes
from oxq.kernels.costs import CostsWithKernels
from oxq.ops.cost import Work
from oxq.ops.rates import CALL_OVERHEAD
from oxq.plan import Placement, Plan, place
from oxq.rewrites.suiting import lowered, prepared
from oxq.stages.calibration import Job


def library_speedup(source: Graph, job: Job, plan: Plan) -> float:
    """Return how many times faster the cost model expects `--fused-blocks` to make the plan of this graph."""
    costs = CostsWithKernels(plan.graph, job.calls[0], job.target.rates_or_guess)
    now = costs.time(_works(plan.placement, costs))
    on_codes = costs.time(_works(plan.placement, costs, kernels_on_codes(plan)))
    times = [on_codes, *_times_on_floats(source, job)]
    return max(float(np.mean((now + CALL_OVERHEAD) / (time + CALL_OVERHEAD))) for time in times)


def _times_on_floats(source: Graph, job: Job) -> Iterator[Array]:
    """Yield the time with the kernels on floats, if any is worth its time."""
    example = job.calls[0]
    cpus = job.target.rates_or_guess
    graph, _ = prepared(source, job.target, job.without)
    faster = lowered(graph, job.target, example, job.without).graph
    fused = with_kernels(graph, CostsWithKernels(graph, example, cpus, faster))
    if fused.kernels:
        fused = keep_slow_groups_in_float(fused, job.target, example, job.without)
        costs = CostsWithKernels(fused, example, cpus, faster)
        yield costs.time(_works(place(fused), costs))


def _works(placement: Placement, costs: CostsWithKernels, on_codes: Sequence[Kernel] = ()) -> Iterator[Work]:
    """Yield the work of each node in its way or in its kernel, and of each conversion between floats and codes."""
    graph = placement.graph
    kernels = {placement.by_name[name]: kernel for kernel in on_codes for name in kernel.nodes}
    coded = {*placement.static, *kernels}
    for node, way in placement.ways.items():
        if kernel := kernels.get(node):
            yield KINDS[kernel.op].work(costs, kernel, node, STATIC)
        elif node.name in graph.kernels:
            yield costs.in_kernel(node, way)
        else:
            yield PRICINGS[way].work(costs, node, way)
    for tensor in placement.quantized:
        if graph.producer(tensor) not in coded:
            yield costs.conversion(tensor, "quantize")
        elif graph.is_exposed(tensor) or any(node not in coded for node in graph.value_readers(tensor)):
            yield costs.conversion(tensor, "dequantize")
