"""Winograd: a dense 3x3 Conv of stride 1, with its activation and a skip, on 16-bit integers."""

from __future__ import annotations

import math

from oxq.graph import Kernel, Node, Way
from oxq.graph.layers import Layer, as_layer
from oxq.graph.ways import SMOOTHED_WEIGHT_ONLY
from oxq.kernels.functions import KernelCall
from oxq.kernels.kind import Kind, Scope, Written
from oxq.kernels.on_floats import stages
from oxq.kernels.on_floats.activations import with_activation
from oxq.kernels.on_floats.calls import Layout, kernel_of_stages, write_call
from oxq.kernels.on_floats.pricing import work_in_loops
from oxq.ops.cost import TILE, CostModel, Work, round_up

# A tile gives so many pixels a side, from so many products for each pair of channels.
_SIDE = 4
_POSITIONS = 36


def _match(scope: Scope) -> list[Kernel]:
    graph = scope.placement.graph
    free = {node for node in graph.nodes if node in scope.nodes}
    kernels = []
    for node in graph.nodes:
        conv = stages.dense(graph, node, node.input(0)) if node in free else None
        if not conv or not conv.layer or not _fits(conv.layer):
            continue
        found = {"conv": with_activation(graph, conv, free)}
        y = found["conv"].output
        reader = stages.only_reader(graph, y)
        skip = stages.skip(graph, reader, y) if reader else None
        if skip and free.issuperset(skip.nodes):
            found["skip"] = with_activation(graph, skip, free)
        kernel = kernel_of_stages("Winograd", conv.layer.x, conv.layer.in_channels, found)
        if scope.is_wanted(kernel):
            kernels.append(kernel)
            free.difference_update(node for stage in found.values() for node in stage.nodes)
    return kernels


def _fits(layer: Layer) -> bool:
    return layer.kernel == (3, 3) and layer.groups == 1 and {*layer.strides, *layer.dilations} == {1}


def _ways(layer: Layer) -> tuple[Way, ...]:
    """Its 16 bits lose far less than weights of 8 do, so it counts as rounding only those."""
    return (SMOOTHED_WEIGHT_ONLY,)


def _work(costs: CostModel, kernel: Kernel, node: Node, way: Way) -> Work:
    if not (layer := as_layer(costs.graph, node)):
        return work_in_loops(costs, kernel, node, way)
    batch, _, height, width = (costs.graph.size(node.output, axis) or 1 for axis in range(4))
    positions = _POSITIONS * batch * math.ceil(height / _SIDE) * math.ceil(width / _SIDE)
    outputs = round_up(layer.out_channels, TILE)
    return {
        "winograd weight": 2 * _POSITIONS * layer.in_channels * outputs,
        "winograd input": positions * round_up(layer.in_channels, TILE),
        "winograd output": positions * outputs,
        "winograd product": positions * layer.in_channels * outputs,
    }


def _write(written: Written, kernel: Kernel) -> KernelCall:
    return write_call(written, kernel, Layout(input=True, others=True))


WINOGRAD = Kind("Winograd", on_codes=False, match=_match, work=_work, write=_write, ways=_ways)
