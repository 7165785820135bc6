"""Follow each channel through the integer part of a graph.

A group is a set of tensors through which a factor per channel passes unchanged. Layers bound it, since their
weights can take up any such factor.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from oxq.graph import Array, Graph, Node
from oxq.graph.layers import Layer, as_layer
from oxq.ops import RESHAPES, activations, gated_operand, self_gate
from oxq.ops.axes import axis_across, channel_pairs
from oxq.ops.table import op_of
from oxq.plan.placement import Placement


@dataclass(eq=False)
class Group:
    #: The channel axis of each tensor.
    axes: dict[str, int] = field(default_factory=dict)
    #: For each tensor, which of the group's channels lies at each place along that axis.
    channels: dict[str, Array] = field(default_factory=dict)
    count: int = 0
    writers: list[Layer] = field(default_factory=list)
    readers: list[Layer] = field(default_factory=list)
    #: The integer nodes that the channels pass through.
    links: list[Node] = field(default_factory=list)
    #: Tensors that arrive from float nodes or the caller.
    entries: list[str] = field(default_factory=list)
    #: Tensors that float nodes or the caller read.
    exits: list[str] = field(default_factory=list)
    #: The gates of swishes, which need their input at its true size.
    gates: list[Node] = field(default_factory=list)
    #: Some other integer node reads or writes here, so the channels cannot be rescaled.
    fixed: bool = False

    @property
    def nodes(self) -> list[Node]:
        return [*(layer.node for layer in (*self.writers, *self.readers)), *self.links, *self.gates]

    @property
    def is_free(self) -> bool:
        """Whether weights alone can take up its gains."""
        return not (self.gates or self.entries or self.exits)


def channel_groups(placement: Placement) -> list[Group]:
    graph = placement.graph
    nodes = [node for node in graph.nodes if node in placement.static]
    layers = {node: layer for node in nodes if (layer := as_layer(graph, node))}
    quantized = set(placement.quantized)
    seeds = [(layer.x, layer.in_channels) for layer in layers.values()]
    seeds += [(node.output, layer.out_channels) for node, layer in layers.items() if node.output in quantized]
    groups: list[Group] = []
    taken: set[str] = set()
    for tensor, count in seeds:
        if tensor not in taken:
            groups.append(_grow(graph, placement, layers, tensor, count, taken))
            taken.update(groups[-1].axes)
    return groups


def _grow(
    graph: Graph, placement: Placement, layers: dict[Node, Layer], seed: str, count: int, taken: set[str]
) -> Group:
    group = Group({seed: 1})
    sizes = {seed: count}
    joins: list[_Join] = []
    pending = [seed]
    while pending:
        tensor = pending.pop()
        producer = graph.producer(tensor)
        readers = graph.value_readers(tensor)
        if producer not in placement.static:
            group.entries.append(tensor)
        elif graph.is_exposed(tensor) or any(reader not in placement.static for reader in readers):
            group.exits.append(tensor)
        group.fixed |= tensor in graph.pins
        # Gains are chosen for weights that have a scale per channel.
        group.fixed |= any(node and node.spec.per_tensor for node in [producer, *readers])
        for node in [producer, *readers]:
            if node is None or node not in placement.static or node in group.links:
                continue
            # What a quantized model came with, and what a user fixed, must keep its values.
            group.fixed |= bool(node.pin or node.spec.weights)
            if node.pin:
                continue
            if node in layers:
                group.fixed |= node in placement.sharing
                if group.axes[tensor] != 1:
                    group.fixed = True
                elif node is producer:
                    group.writers.append(layers[node])
                else:
                    group.readers.append(layers[node])
            elif node is not producer and _is_own_gate(graph, node, tensor):
                group.gates.append(node)
            elif (found := _joins(graph, node, tensor, group.axes[tensor])) and all(
                name not in taken and group.axes.get(name, axis) == axis for join in found for name, axis, _ in join
            ):
                group.links.append(node)
                joins += found
                for name, axis, _ in (end for join in found for end in join):
                    if name not in group.axes:
                        group.axes[name] = axis
                        sizes[name] = graph.size(name, axis) or 0
                        pending.append(name)
            else:
                group.fixed = True
    _number_channels(group, sizes, joins)
    return group


def _is_own_gate(graph: Graph, node: Node, tensor: str) -> bool:
    """Whether `node` starts the gate of a swish of `tensor`."""
    swishes = (self_gate(graph, reader) for reader in graph.readers(tensor))
    return any(gated and gated.x == tensor and gated.nodes[0] is node for gated in swishes)


#: Two ends that hold the same channels, each a tensor, its channel axis and places along it.
_Join = tuple[tuple[str, int, Array], tuple[str, int, Array]]


def _joins(graph: Graph, node: Node, tensor: str, axis: int) -> list[_Join]:
    """How the node ties its operands' channels to its results', given one of them. Empty if it does not."""
    if node.op in (*RESHAPES, "Transpose"):
        backward = tensor == node.output
        other = node.inputs[0] if backward else node.output
        if (far := axis_across(graph, node, axis, backward=backward)) is None or not (size := graph.size(other, far)):
            return []
        pair = channel_pairs(graph, tensor, axis, other, far) if node.op != "Transpose" else (np.arange(size),) * 2
        return [((tensor, axis, pair[0]), (other, far, pair[1]))] if pair else []
    sources = _scaled_operands(graph, node, axis)
    members = [*sources, *node.outputs]
    sizes = [graph.size(name, axis) or 0 for name in members]
    if tensor not in members or not sources or not all(sizes) or len({graph.rank(name) for name in members}) != 1:
        return []
    if node.op in ("Concat", "Split") and node.attrs.get("axis", 0) % (graph.rank(tensor) or 1) == axis:
        whole, parts = (node.output, sources) if node.op == "Concat" else (sources[0], list(node.outputs))
        lengths = [graph.size(name, axis) or 0 for name in parts]
        starts = np.cumsum([0, *lengths])
        return [
            ((whole, axis, start + np.arange(length)), (name, axis, np.arange(length)))
            for name, start, length in zip(parts, starts, lengths, strict=False)
        ]
    if len(set(sizes)) != 1:
        return []
    return [((members[0], axis, np.arange(sizes[0])), (name, axis, np.arange(sizes[0]))) for name in members[1:]]


def _scaled_operands(graph: Graph, node: Node, axis: int) -> list[str]:
    """The operands that, all scaled per channel, scale the result alike."""
    if not op_of(node).passes_gains(graph, node, axis):
        return []
    sources = activations(graph, node)
    if node.op == "Mul" and len(sources) == 2:
        gated = gated_operand(graph, node)
        return [gated] if gated else []
    return sources


def _number_channels(group: Group, sizes: dict[str, int], joins: list[_Join]) -> None:
    # It takes a fifth of a second to import, which `diff` and `inspect` need not spend.
    from scipy.sparse import coo_array, csgraph

    starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))
    total = sum(sizes.values())
    links = [[starts[name] + places for name, _, places in join] for join in joins]
    left, right = np.concatenate([np.zeros((2, 0), int), *links], axis=1)
    ties = coo_array((np.ones(len(left), bool), (left, right)), (total, total))
    group.count, numbers = csgraph.connected_components(ties, directed=False)
    group.channels = {name: numbers[starts[name] : starts[name] + size] for name, size in sizes.items()}
