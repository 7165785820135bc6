"""What each rounding of a plan costs the outputs, and which nodes must be float for it to go."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

import numpy as np

from oxq.calibrate import Statistics
from oxq.graph import Node
from oxq.graph.layers import Layer, as_layer
from oxq.ops import ON_CODES, Trait, op_of, source_of
from oxq.plan import Plan
from oxq.plan.pins import is_settled
from oxq.sense import Sensitivities
from oxq.spare.heads import can_be_gemm

# A float layer keeps its weights in 8 bits if they are over this share of all.
_MOST_FLOAT_WEIGHTS = 0.005
# Of the harm of weights that are rounded to nearest, about this share is left once they make up for each other.
_UNCOMPENSATED = 0.3


@dataclass(frozen=True, eq=False)
class Rounding:
    """A tensor that is rounded anew, with those that only pass its codes on."""

    tensor: str
    harm: float
    nodes: frozenset[Node]
    #: The Conv that writes it, if as a Gemm that could stay integer and give floats.
    head: Layer | None


@dataclass(frozen=True)
class Harms:
    tensors: list[Rounding]
    #: Of each integer layer.
    weights: Mapping[Node, float]
    #: Those with so few weights that, in float, they keep them exact.
    small_layers: frozenset[Node]

    @property
    def total(self) -> float:
        return sum(self.weights.values()) + sum(each.harm for each in self.tensors)

    def left(self, floats: Set[Node]) -> float:
        exact = self.small_layers & floats
        weights = sum(harm for node, harm in self.weights.items() if node not in exact)
        return weights + sum(each.harm for each in self.tensors if not each.nodes <= floats)


def harms_of(plan: Plan, statistics: Statistics, senses: Sensitivities, *, coded_outputs: bool) -> Harms:
    graph, placement = plan.graph, plan.placement
    layers = [layer for node in graph.nodes if node in placement.integer and (layer := as_layer(graph, node))]
    # Integer outputs are rounded whatever is done before them.
    bound = {source_of(graph, name, ON_CODES) for name in graph.outputs if coded_outputs}
    few = _MOST_FLOAT_WEIGHTS * sum(layer.weights.size for layer in layers)
    return Harms(
        [each for each in _roundings(plan, statistics, senses) if each.tensor not in bound],
        {layer.node: _weight_harm(plan, layer, statistics, senses) for layer in layers},
        frozenset(layer.node for layer in layers if layer.weights.size <= few) - placement.sharing,
    )


def is_open(node: Node) -> bool:
    """Whether neither the user nor the model itself has settled how it is rounded."""
    return not (node.pin or node.style.need or node.style.weights or node.style.range_method or node.style.per_tensor)


def _roundings(plan: Plan, statistics: Statistics, senses: Sensitivities) -> Iterator[Rounding]:
    graph, integer = plan.graph, plan.placement.integer
    for tensor in filter(senses.__contains__, plan.placement.quantized):
        writer = node if (node := graph.producer(tensor)) in integer else None
        if (writer and writer.op in ON_CODES) or is_settled(graph, plan.placement, tensor):
            continue
        layer = as_layer(graph, writer)
        head = layer if layer and is_open(layer.node) and can_be_gemm(graph, layer) else None
        nodes = {writer} if writer and not head and Trait.FLOAT_RESULT not in op_of(writer).traits else set()
        pending = [tensor]
        while pending:
            readers = [node for node in graph.value_readers(pending.pop()) if node in integer]
            pending += [name for node in readers if node.op in ON_CODES for name in node.outputs]
            nodes.update(readers)
        harm = senses[tensor].rounding(statistics[tensor], plan.grids[tensor].scale)
        yield Rounding(tensor, harm, frozenset(nodes), head)


def _weight_harm(plan: Plan, layer: Layer, statistics: Statistics, senses: Sensitivities) -> float:
    sensitivity, stats = senses.get(layer.node.output), statistics.get(layer.x)
    if not sensitivity or not stats or len(stats.low) != layer.in_channels:
        return 0.0
    inputs = layer.by_input(stats.variance).reshape(layer.out_channels, -1).sum(axis=1) * layer.weights[0, 0].size
    noise = np.square(plan.weights[layer.node.output].scales, dtype=np.float64) / 12 * inputs
    return _UNCOMPENSATED * float(noise @ np.resize(sensitivity.by_channel, len(noise)))
