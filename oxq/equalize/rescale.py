"""Apply gains and shifts to a graph, and undo them wherever the true values are needed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oxq.equalize.gains import Rescaling
from oxq.graph import Array, Builder, Constraint, Graph, Node
from oxq.graph.builder import bypass
from oxq.graph.layers import as_layer
from oxq.graph.operands import along, with_constant

_REASON = "it rescales channels at the edge of an integer stretch, so that each fills the grid"


def rescale(source: Graph, rescalings: Sequence[Rescaling]) -> tuple[Graph, dict[str, str]]:
    """Give the rescaled graph, and for each tensor of the groups the name that its scaled values have there."""
    graph = source.copy()
    scaled = dict[str, str]()
    for rescaling in rescalings:
        group = rescaling.group
        inside = {node.name for node in (*group.links, *group.gates, *(layer.node for layer in group.readers))}
        scaled |= {tensor: tensor for tensor in group.axes}
        scaled |= {tensor: _enter(graph, rescaling, tensor, inside) for tensor in group.entries}
        scaled |= {tensor: _leave(graph, rescaling, tensor, inside) for tensor in group.exits}
        for tensor in group.axes:
            _note_lineage(graph, rescaling, tensor, scaled[tensor])
        for gate in group.gates:
            _feed_gate(graph, rescaling, gate)
    _absorb(graph, rescalings)
    return graph, scaled


def drop_unit_gain(graph: Graph, node: Node) -> bool:
    """Remove a Mul by ones, or a depthwise Conv that copies its input."""
    scaled = with_constant(graph, node, "Mul")
    layer = as_layer(graph, node)
    if (
        scaled
        and not node.may_be_static
        and (scaled[1] == 1).all()
        and graph.shape(scaled[0]) == graph.shape(node.output)
    ):
        return bypass(graph, node, scaled[0])
    is_copy = layer and layer.is_depthwise and layer.weights[0].size == 1 and not node.attrs.keys() - {"group"}
    if layer and is_copy and (layer.weights == 1).all() and not layer.bias.any() and not node.may_be_static:
        return bypass(graph, node, layer.x)
    return False


def _vectors(graph: Graph, rescaling: Rescaling, tensor: str) -> tuple[Array, Array | None]:
    """The tensor's gains and shifts, shaped to broadcast against it."""
    group = rescaling.group
    rank = graph.rank(tensor) or 2
    gains, shifts = (
        None if values is None else along(values[group.channels[tensor]], rank, group.axes[tensor])
        for values in (rescaling.gains, rescaling.shifts)
    )
    assert gains is not None
    return gains, shifts


def _note_lineage(graph: Graph, rescaling: Rescaling, tensor: str, scaled: str) -> None:
    if lineage := graph.lineage.get(tensor):
        gains, shifts = _vectors(graph, rescaling, tensor)
        graph.lineage[scaled] = lineage.rescaled(gains, 0 if shifts is None else shifts)


def _float_builder(graph: Graph, beside: Node) -> Builder:
    build = Builder(graph, beside)
    build.constraint = Constraint.in_float(_REASON)
    return build


def _enter(graph: Graph, rescaling: Rescaling, tensor: str, inside: set[str]) -> str:
    readers = [node for node in graph.readers(tensor) if node.name in inside]
    gains, shifts = _vectors(graph, rescaling, tensor)
    build = _float_builder(graph, graph.producer(tensor) or readers[0])
    centred = tensor if shifts is None else build.op("Add", tensor, -shifts)
    scaled = build.op("Mul", centred, 1 / gains)
    graph.types[scaled] = graph.type(tensor)
    graph.redirect(tensor, scaled, readers)
    return scaled


def _leave(graph: Graph, rescaling: Rescaling, tensor: str, inside: set[str]) -> str:
    producer = graph.producer(tensor)
    assert producer is not None
    gains, shifts = _vectors(graph, rescaling, tensor)
    scaled = graph.fresh(f"{producer.label}/scaled")
    graph.types[scaled] = graph.type(tensor)
    graph.update(producer, outputs=tuple(scaled if name == tensor else name for name in producer.outputs))
    build = _float_builder(graph, producer)
    if shifts is None:
        build.op("Mul", scaled, gains, out=tensor)
    else:
        build.op("Add", build.op("Mul", scaled, gains), shifts, out=tensor)
    graph.redirect(tensor, scaled, [node for node in graph.readers(tensor) if node.name in inside])
    return scaled


def _feed_gate(graph: Graph, rescaling: Rescaling, stale: Node) -> None:
    """`swish(x) / g = (x / g) * sigmoid(g * (x / g))`: one Mul gives the gate its input back."""
    gate = graph.producer(stale.output)
    assert gate is not None
    gains, _ = _vectors(graph, rescaling, next(name for name in stale.inputs if name in rescaling.group.axes))
    if scaled := with_constant(graph, gate, "Mul"):
        graph.update(gate, inputs=(scaled[0], Builder(graph).constant(scaled[1] * gains)))
    else:
        graph.update(gate, inputs=(Builder(graph, gate).op("Mul", gate.inputs[0], gains),))


def _absorb(graph: Graph, rescalings: Sequence[Rescaling]) -> None:
    reads = {layer.node.name: (r, layer.x) for r in rescalings for layer in r.group.readers}
    writes = {layer.node.name: (r, layer.node.output) for r in rescalings for layer in r.group.writers}
    for node in graph.nodes:
        if (node.name not in reads and node.name not in writes) or not (layer := as_layer(graph, node)):
            continue
        weights = layer.weights
        bias = layer.bias.astype(np.float64)
        if node.name in reads:
            gains, shifts = _vectors(graph, *reads[node.name])
            weights = weights * layer.by_input(gains.astype(np.float32))
            bias = bias if shifts is None else bias + layer.response_to(shifts)
        if node.name in writes:
            gains, shifts = _vectors(graph, *writes[node.name])
            weights = weights / layer.by_output(gains.astype(np.float32))
            bias = (bias if shifts is None else bias - shifts.ravel()) / gains.ravel()
        layer.rebuild(Builder(graph, node), weights, bias)
