"""The activations that a kernel applies to a layer's result, or to the sum with its skip."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

from oxq.fused.contract import ActivationKind
from oxq.graph import Graph, Node
from oxq.graph.operands import clamp_bounds, per_channel
from oxq.kernels.on_floats.stages import Stage, only_reader
from oxq.ops import GATES, self_gate

#: By Gelu's `approximate`: `a` and `b` in `x * sigmoid(a * x + b * x ** 3)`. That is its form with a tanh, and with the
#: other pair it is within 0.0003 of the exact one.
_GELUS = {"tanh": (1.5957691, 0.0713548), "none": (1.6003142, 0.0694018)}


def with_activation(graph: Graph, stage: Stage, free: Set[Node], axis: int = 1) -> Stage:
    """Extend a layer or a skip by the activation that takes all of its result. `axis` is that of the channels."""
    curve = activation_of(graph, stage.output, axis) if stage.layer or stage.nodes[-1].op == "Add" else None
    if not curve or not set(curve.nodes) <= free or not set(graph.readers(stage.output)) <= set(curve.nodes):
        return stage
    return replace(stage, nodes=(*stage.nodes, *curve.nodes), activation=curve.activation)


def activation_of(graph: Graph, x: str, axis: int) -> Stage | None:
    """Give the activation that alone sees the values of `x`."""
    if graph.is_exposed(x):
        return None
    for reader in graph.value_readers(x):
        gated = self_gate(graph, reader)
        if gated and gated.x == x and gated.gain.size == 1:
            nodes = gated.nodes
            activation = _gate_curve(gated.gate, float(gated.gain.item()), times_input=True)
        else:
            nodes = (reader,)
            activation = _curve(graph, reader, x, axis)
        is_private = set(graph.value_readers(x)) <= set(nodes) and all(only_reader(graph, n.output) for n in nodes[:-1])
        if activation and is_private:
            return Stage(nodes, activation=activation)
    return None


def _curve(graph: Graph, node: Node, x: str, axis: int) -> tuple[float, ...]:
    if bounds := clamp_bounds(graph, node):
        return ActivationKind.CLAMP, *bounds
    if node.op in GATES:
        return _gate_curve(node, 1.0, times_input=False)
    if node.op == "Gelu":
        return ActivationKind.GELU, *_GELUS[node.attrs.get("approximate", "none")]
    if node.op == "LeakyRelu":
        return ActivationKind.LEAKY, node.attrs.get("alpha", 0.01)
    if node.op == "PRelu" and node.inputs[1] in graph.constants:
        slopes = per_channel(graph.constants[node.inputs[1]], graph.rank(x) or 0, axis, graph.size(x, axis) or 0)
        return () if slopes is None else (ActivationKind.LEAKY, *slopes.tolist())
    return ()


def _gate_curve(node: Node, gain: float, *, times_input: bool) -> tuple[float, ...]:
    if node.op == "Sigmoid":
        return ActivationKind.SWISH if times_input else ActivationKind.SIGMOID, gain, 0.0
    kind = ActivationKind.HARD_SWISH if times_input else ActivationKind.HARD_SIGMOID
    return kind, gain * node.attrs.get("alpha", 0.2), node.attrs.get("beta", 0.5)
