"""Choose, for each Gemm between float ops, a scale that is fixed or one that is found at run time."""

from __future__ import annotations

from oxq.calibrate import Statistics
from oxq.graph import Node
from oxq.ops import ON_CODES, source_of
from oxq.ops.cost import Clock
from oxq.plan import Plan
from oxq.sense import Sensitivities
from oxq.spare.harms import Rounding, is_open

# A call with fewer rows holds one sample's features. With more they are tokens, and a rare one is far the largest.
_LEAST_TOKENS = 8
# Where the usual call spans this share of what all do together, a fixed scale does as well, and saves a pass.
_STEADY = 0.9


def unsteady_layers(
    plan: Plan, rounding: Rounding, statistics: Statistics, senses: Sensitivities, clock: Clock, *, is_touchy: bool
) -> list[Node]:
    """Those that read the rounded tensor, if they should find its scale anew in each call.

    A range can look steady only because the samples lack the rare token. A touchy model cannot take that chance.
    """
    graph, tensor = plan.graph, rounding.tensor
    layers = sorted((node for node in rounding.nodes if node.op not in ON_CODES), key=lambda node: node.name)
    if not layers or graph.producer(tensor) in plan.placement.integer or not all(map(is_open, layers)):
        return []
    if source_of(graph, tensor) in graph.inputs:
        return []
    if any(node.op != "Gemm" or node.output in plan.placement.quantized for node in layers):
        return []
    tokens = clock.sizes.get(tensor, 0) / graph.constants[layers[0].inputs[1]].shape[1]
    low, high = statistics[tensor].range
    is_steady = not is_touchy and float(senses[tensor].span or 0) >= _STEADY * (max(high, 0) - min(low, 0))
    return [] if is_steady or tokens < _LEAST_TOKENS else layers
