"""The guard against one scale: rule out integers around the tensors that no single grid can hold.

It needs no gradients, so it works with `--fast` too. The allocator chooses among the ways that are left.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from oxq.calibrate import Statistics
from oxq.graph import Array, Constraint, Graph, Node
from oxq.graph.grid import TOP_CODE
from oxq.graph.layers import Layer
from oxq.graph.ways import FLOAT, WEIGHT_ONLY
from oxq.noise import rounding_variance, step_for
from oxq.ops import GATES, ON_CODES, WEIGHT_OPS, activations, final_readers, source_of
from oxq.ops.record import Trait
from oxq.ops.table import having, op_of
from oxq.plan import Placement, place
from oxq.plan.channels import Group, channel_groups
from oxq.plan.constraints.edits import narrow
from oxq.plan.edges import rounded_tensors
from oxq.plan.pins import bits_of, is_settled
from oxq.targets import Target

#: A part that spans fewer codes than this is taken as destroyed.
_FEWEST_CODES = 8
# A layer is taken as destroyed where rounding its input alone leaves less than 15 dB.
_MOST_NOISE = 10**-1.5
# A channel's range is taken to span this many standard deviations.
_DEVIATIONS = 6
# Where no layer shows which channels matter, a few quiet ones are taken as inactive: fewer of them in an output.
_MOST_QUIET_IN_OUTPUT = 0.1
_MOST_QUIET_INSIDE = 0.4
_PICKING = having(Trait.PICKS)


def keep_destroyed_in_float(placement: Placement, statistics: Statistics, target: Target) -> Placement:
    """Constrain the nodes around each destroyed tensor to float, until none is left. Their weights may be 8-bit."""
    while found := destroyed(placement, statistics, target):
        graph = placement.graph.copy()
        for tensor, reason in found.items():
            nodes = [node for node in _nodes_around(placement.graph, tensor) if node in placement.static]
            narrow(graph, nodes, Constraint((FLOAT, WEIGHT_ONLY), reason))
        placement = place(graph)
    return placement


def _nodes_around(graph: Graph, tensor: str) -> list[Node]:
    """List the nodes that need the tensor as codes, back to where it is first rounded."""
    source = source_of(graph, tensor, ON_CODES)
    nodes = [*graph.readers(tensor), *graph.between({source}, [tensor])]
    writer = graph.producer(source)
    # A Gemm can stay integer and still hand over floats.
    if writer and Trait.FLOAT_RESULT not in op_of(writer).traits:
        nodes.append(writer)
    return nodes


def destroyed(placement: Placement, statistics: Statistics, target: Target) -> dict[str, str]:
    """Find the quantized tensors that a single scale would ruin, each with the reason."""
    graph = placement.graph
    found: dict[str, str] = {}
    for node in graph.nodes:
        if node in placement.static:
            found.update(_small_parts(graph, node, statistics))
    for group in channel_groups(placement):
        found.update(_quiet_channels(graph, group, statistics))
    found = {name: reason for name, reason in found.items() if bits_of(graph, placement, name) == 8}
    for name in placement.quantized:
        if statistics[name].wild or not statistics[name].values:
            fault = "it meets NaN or infinite values" if statistics[name].values else "no sample gave it any values"
            found.setdefault(name, fault)
    rounded = rounded_tensors(graph, placement, target, {})
    return {name: why for name, why in found.items() if name in rounded and not is_settled(graph, placement, name)}


def _small_parts(graph: Graph, node: Node, statistics: Statistics) -> Iterator[tuple[str, str]]:
    """Find an operand that is lost in a sum or a Concat, or a slice that is lost in the tensor that it is cut from."""
    if node.op in ("Slice", "Split", "Gather"):
        whole = node.inputs[0]
        parts = list(node.outputs)
    elif node.op in ("Concat", "Where", "Add", "Sub"):
        whole = node.output
        parts = activations(graph, node)
    else:
        return
    if whole not in statistics:
        return
    step = step_for(*statistics[whole].channel_ranges)
    for part in filter(statistics.__contains__, parts):
        own = step_for(*statistics[part].channel_ranges)
        if 0 < own * TOP_CODE < _FEWEST_CODES * step and not _is_residual(graph, node):
            yield (
                whole,
                f"one scale would erase a part of {node.op} {node.label!r} that is {step / own:.0f} times smaller",
            )


def _is_residual(graph: Graph, node: Node) -> bool:
    """Whether it sums two learnt branches. A term too small to survive there is also too small to matter.

    That fails where a reader picks the largest values, since a huge term then only rules some of them out.
    """
    if node.op not in ("Add", "Sub") or any(reader.op in _PICKING for reader in final_readers(graph, node.output)):
        return False
    return all(any(step.op in WEIGHT_OPS for step in graph.between((), [x])) for x in node.inputs)


def _quiet_channels(graph: Graph, group: Group, statistics: Statistics) -> Iterator[tuple[str, str]]:
    weights = [_reader_weights(group, layer) for layer in group.readers]
    for tensor, channels in group.channels.items():
        low, high = statistics[tensor].channel_ranges
        # One row says nothing of how a feature varies.
        if len(low) != len(channels) or statistics[tensor].values < _FEWEST_CODES:
            continue
        signal = np.square((high - low) / _DEVIATIONS)
        noise = np.minimum(signal, rounding_variance(step_for(low, high)))
        whole = len(set(channels.tolist())) == group.count
        lost = whole and any(w[channels] @ noise > _MOST_NOISE * (w[channels] @ signal) > 0 for w in weights)
        if tensor in group.exits and not graph.producer(source_of(graph, tensor, ON_CODES), *GATES):
            peaks = np.maximum(high, -low)
            quiet = (peaks > 0) & (peaks < _FEWEST_CODES * step_for(low, high))
            lost |= float(quiet.mean()) > (_MOST_QUIET_IN_OUTPUT if tensor in graph.outputs else _MOST_QUIET_INSIDE)
        if lost and not _is_a_summary(graph, tensor):
            yield tensor, "its channels differ so much in size that one scale would erase the quiet ones"


def _is_a_summary(graph: Graph, tensor: str) -> bool:
    """Whether the tensor is pooled. It then varies little about its mean, and that is no sign of damage."""
    return graph.producer(source_of(graph, tensor, ON_CODES), "GlobalAveragePool") is not None


def _reader_weights(group: Group, layer: Layer) -> Array:
    """Say how strongly the layer passes on noise in each of the group's channels."""
    squares = np.square(layer.weights).reshape(*layer.weights.shape[:2], -1).sum(axis=2, dtype=np.float64)
    by_input = squares.reshape(layer.groups, -1, squares.shape[1]).sum(axis=1)
    return np.bincount(group.channels[layer.x], by_input.ravel(), group.count)
