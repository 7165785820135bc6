"""Which tensors a target wants rounded. Its runtime runs what lies between them as it sees fit."""

from __future__ import annotations

from oxq.graph import Graph, Node
from oxq.ops import CLAMPS, REARRANGEMENTS, WEIGHT_OPS, activations
from oxq.plan.placement import Placement
from oxq.targets import Target


def rounded_tensors(graph: Graph, placement: Placement, target: Target) -> set[str]:
    if target.on_cpu_kernels:
        return set(placement.quantized)
    if not target.rounded_ops:
        # A Relu belongs to the op before it.
        return {
            name
            for name in placement.quantized
            if graph.sole_reader(name, *CLAMPS) not in placement.integer
            or graph.producer(name) not in placement.integer
        }
    rounded = {node.output for node in placement.integer if node.pin} | set(graph.pins)
    for node in placement.integer:
        for tensor in _rounded_inputs(graph, node, target):
            rounded.add(tensor)
            # Rounded early, the layer before can give its result in 8 bits.
            while (step := graph.producer(tensor, *REARRANGEMENTS, "MaxPool")) and step in placement.integer:
                rounded.add(tensor := step.inputs[0])
    return rounded


def _rounded_inputs(graph: Graph, node: Node, target: Target) -> list[str]:
    sources = activations(graph, node)
    if node.op not in target.rounded_ops or (node.op in ("Add", "Mul") and len(sources) < 2):
        return []
    if node.op != "Add" or not target.skip_only:
        return sources
    fresh = [name for name in sources if graph.producer(name, *WEIGHT_OPS) and graph.sole_reader(name)]
    body = max(fresh, key=lambda name: len(graph.between((), [name])), default=None)
    return [name for name in sources if body and name != body]
