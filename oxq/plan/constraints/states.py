"""Keep in float what a streaming model carries from call to call, since rounding there would build up."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from oxq.graph import Constraint, Feed, Graph, Node
from oxq.graph.layers import as_layer
from oxq.ops import WEIGHT_OPS, data_inputs, is_bounded, source_of
from oxq.plan.constraints.edits import fix_range, narrow
from oxq.targets import Target

_CARRIED = Constraint.in_float("it adds to a state, where every call's rounding would build up")
_GROWING = Constraint.weight_only("it reads a state that keeps growing, which no fixed range can hold")
# A state whose peak rises through a stream, and ends this far above where it was halfway, is not settling.
_GROWTH = 1.6


def with_states_constrained(source: Graph, states: Mapping[str, str], frames: Sequence[Feed], target: Target) -> Graph:
    """Copy the graph, with the constraints that its states need. `frames` is the stream, if there is one."""
    graph = source.copy()
    for name, output in states.items():
        path = _carry_path(graph, name, output)
        if any(node.op in ("Add", "Sub") for node in path):
            narrow(graph, path, _CARRIED)
        if _keeps_growing([float(np.abs(feed[name]).max(initial=0)) for feed in frames]):
            narrow(graph, _unbounded_readers(graph, name), _GROWING)
        readers = graph.value_readers(name)
        bound = _bound(graph, output)
        only_layers_read_it = readers and all(as_layer(graph, node) and node.may_be_static for node in readers)
        if frames and bound < np.inf and only_layers_read_it:
            # Other streams reach other states, and none of those must be clipped.
            fix_range(graph, name, (-bound, bound), target)
    return graph


def _bound(graph: Graph, tensor: str) -> float:
    """Give the size that the tensor cannot exceed whatever the inputs, as an LSTM's result cannot exceed 1."""
    node = graph.producer(source_of(graph, tensor), "Mul", "Sigmoid", "Tanh")
    if node and node.op == "Mul":
        return math.prod(_bound(graph, name) for name in node.inputs)
    return 1.0 if node else math.inf


def _unbounded_readers(graph: Graph, state: str) -> list[Node]:
    """List the nodes that a state reaches, as far as the ops that bound it."""
    reached = {state}
    nodes = []
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs) and node.op not in ("Shape", "Size"):
            nodes.append(node)
            if not is_bounded(graph, node):
                reached.update(node.outputs)
    return nodes


def _carry_path(graph: Graph, state: str, output: str) -> list[Node]:
    """List the nodes that take a state to the next with no layer or bound on the way."""
    reached = {state}
    needed = {output}
    nodes = []
    for node in graph.nodes:
        if not reached.isdisjoint(data_inputs(node)) and node.op not in WEIGHT_OPS and not is_bounded(graph, node):
            reached.update(node.outputs)
    for node in reversed(graph.nodes):
        if needed & reached & set(node.outputs):
            nodes.append(node)
            needed.update(node.inputs)
    return nodes


def _keeps_growing(peaks: list[float]) -> bool:
    if len(peaks) < 32:
        return False
    quarters = [part.max() for part in np.array_split(np.array(peaks), 4)]
    return bool((np.diff(quarters) > 0).all() and quarters[3] > _GROWTH * quarters[1])
