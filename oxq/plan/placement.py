"""The way that each node takes, given its constraint and the patterns around it."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oxq.graph import Graph, Need, Node, Way
from oxq.graph.large_constants import large_constants
from oxq.graph.layers import Layer, as_layer
from oxq.graph.ways import DYNAMIC, FLOAT, FLOAT_RESULT, GROUPWISE, SMOOTHED_DYNAMIC, STATIC, WEIGHT_ONLY
from oxq.ops import WEIGHT_OPS, Trait, data_inputs, op_of
from oxq.ops.qdq import DQ
from oxq.patterns import Claim, Matches, match
from oxq.plan.regions import Unit, static_nodes

#: Fewer weights than this save too little by being stored once.
LEAST_SHARED = 1024
_NO_KERNEL = "onnxruntime has no integer kernel for it"
_NO_GAIN = "it lies next to float ops or an output, so 8 bits would only add error"
#: A table can read its rows from the weights of a layer that runs in one of these.
_TYING_WAYS = [way for way in (SMOOTHED_DYNAMIC, *GROUPWISE) if way.weight_bits == 8]


@dataclass(frozen=True)
class Placement:
    graph: Graph
    matches: Matches
    #: Of every node.
    ways: Mapping[Node, Way]
    #: Why each node that gives floats is not static.
    reasons: Mapping[Node, str]
    #: The tensors that need a grid, in the order in which they are computed.
    quantized: tuple[str, ...]

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.ways}

    @cached_property
    def static(self) -> frozenset[Node]:
        """The nodes that read codes on fixed grids."""
        return frozenset(node for node, way in self.ways.items() if way.reads_codes)

    @cached_property
    def unrounded_layers(self) -> list[Layer]:
        """The layers in a kernel of the library, or of a language model. Their inputs have no grids."""
        nodes = [node for node, way in self.ways.items() if way.smoothed or node.name in self.graph.kernels]
        return [layer for node in nodes if (layer := as_layer(self.graph, node))]

    @property
    def integer_layers(self) -> int:
        """How many of onnxruntime's own layers multiply in integers."""
        stock = [node for node in self.ways if node.op in WEIGHT_OPS and node.name not in self.graph.kernels]
        return sum(self.ways[node].multiplies_in_integers for node in stock)

    def smoothed_with(self, layer: Layer) -> list[Layer]:
        """List the layers that share this one's gains, so that their input is scaled and rounded only once."""
        if layer.node.name in self.graph.kernels:
            return [layer]
        readers = [node for node in self.graph.readers(layer.x) if node.name not in self.graph.kernels]
        readers.sort(key=lambda node: node.name)
        return [each for node in readers if self.ways[node].smoothed and (each := as_layer(self.graph, node))]

    def is_table(self, node: Node) -> bool:
        """Whether the node reads rows of a stored table, and widens only those."""
        is_stored_gather = node.op == "Gather" and self.ways.get(node) is WEIGHT_ONLY
        return is_stored_gather and _is_claimed_as_stored(node, self.matches)

    @cached_property
    def tied(self) -> dict[Node, Node]:
        """For each table that is also a language model's last layer: that layer. The file holds their codes once."""
        heads = [node for node, way in self.ways.items() if node.op == "Gemm" and way in _TYING_WAYS]
        return {table: head for head in heads for table in self._tables if self._have_equal_weights(table, head)}

    def is_tied(self, head: Node) -> bool:
        return head.op == "Gemm" and any(self._have_equal_weights(table, head) for table in self._tables)

    @cached_property
    def _tables(self) -> list[Node]:
        return list(filter(self.is_table, self.ways))

    def _have_equal_weights(self, table: Node, head: Node) -> bool:
        return np.array_equal(self.graph.constants[table.inputs[0]], self.graph.constants[head.inputs[1]])

    @cached_property
    def sharing(self) -> frozenset[Node]:
        """The layers whose weights another has too. They must stay equal, so that the file holds them once."""
        twins: dict[object, list[Node]] = {}
        for node in [node for node, way in self.ways.items() if way.reads_codes or way is DYNAMIC]:
            layer = as_layer(self.graph, node)
            if layer and layer.weights.size >= LEAST_SHARED:
                fingerprint = layer.weights.shape, layer.weights[0].tobytes(), layer.weights[-1].tobytes()
                twins.setdefault(fingerprint, []).append(node)
        return frozenset(node for nodes in twins.values() if len(nodes) > 1 for node in nodes)


def place(graph: Graph) -> Placement:
    """Find each node's way. This matches every pattern, which is slow, so pass the result on where you can."""
    matches = match(graph)
    nodes = graph.nodes
    demanded = {node: need for node in nodes if (need := _demanded_need(node))}
    reasons = _float_reasons(graph, [node for node in nodes if node not in demanded], matches)
    units = [
        Unit(claim.need, [node for node in claim.nodes if node not in reasons and node not in demanded])
        for claim in _deciding_claims(matches, reasons)
    ]
    units += [Unit(need, [node]) for node, need in demanded.items() if graph.is_float(node.output)]
    static = static_nodes(graph, units)
    reasons |= {node: _NO_GAIN for unit in units for node in unit.nodes if node not in static}
    ways = {node: _static_way(node) if node in static else _other_way(graph, node, matches) for node in nodes}
    shown = {node: reasons[node] for node in nodes if node in reasons and _computes_floats(graph, node)}
    return Placement(graph, matches, ways, shown, _quantized(graph, nodes, static, matches))


def _demanded_need(node: Node) -> Need | None:
    """Give what a pin, the user or the target has settled, whatever the patterns say."""
    if node.pin:
        return Need.ALWAYS
    return node.spec.need if node.may_be_static else None


def _float_reasons(graph: Graph, nodes: list[Node], matches: Matches) -> dict[Node, str]:
    """Give the reason of each node that cannot be static, whatever its neighbours do."""
    misses = {miss.node: miss.reason for miss in matches.misses}
    reasons = {}
    for node in nodes:
        claims = matches.around.get(node, [])
        floating = [claim for claim in claims if claim.need in (Need.NEVER, Need.STORED)]
        if not node.may_be_static:
            reasons[node] = node.constraint.reason
        elif floating:
            reasons[node] = floating[0].reason
        elif not claims or (claims[-1].is_block and node in misses):
            reasons[node] = misses.get(node, _why_unclaimed(graph, node))
    return reasons


def _deciding_claims(matches: Matches, floats: Container[Node]) -> Iterator[Claim]:
    """List the outermost claims. A block that is partly float gives way to its parts, which each decide alone."""
    for claim in matches.outermost:
        if claim.need is Need.ALWAYS and any(node in floats for node in claim.nodes):
            yield from dict.fromkeys(part for node in claim.nodes for part in matches.around[node][1:2])
        else:
            yield claim


def _why_unclaimed(graph: Graph, node: Node) -> str:
    if node.op in ("If", "Loop", "Scan"):
        return "it holds no large weights, and oxq quantizes nothing else inside a subgraph"
    return _NO_KERNEL if graph.is_float(node.output) else "it does not give float32, or its type is unknown"


def _computes_floats(graph: Graph, node: Node) -> bool:
    dtypes = [graph.type(name).dtype for name in node.outputs if name]
    return node.op != DQ and any(dtype is None or dtype.kind == "f" for dtype in dtypes)


def _static_way(node: Node) -> Way:
    """Give a static node's way. The changes of layout that are lowered from a layer also inherit its constraint."""
    gives_floats = node.constraint.ways[0] is FLOAT_RESULT and node.op in WEIGHT_OPS
    return FLOAT_RESULT if gives_floats else STATIC


def _other_way(graph: Graph, node: Node, matches: Matches) -> Way:
    """Give the first way that the node's constraint leaves, if the node has weights for it."""
    if node.may_be_static:
        return WEIGHT_ONLY if _is_claimed_as_stored(node, matches) else FLOAT
    way = node.constraint.ways[0]
    return way if way is not FLOAT and _has_weights(graph, node, matches) else FLOAT


def _has_weights(graph: Graph, node: Node, matches: Matches) -> bool:
    if as_layer(graph, node):
        return node in matches.around  # Without a claim, its weights are not finite.
    return _is_claimed_as_stored(node, matches) or bool(large_constants(graph, node))


def _is_claimed_as_stored(node: Node, matches: Matches) -> bool:
    return any(claim.need is Need.STORED for claim in matches.around.get(node, ()))


def _quantized(graph: Graph, nodes: list[Node], static: set[Node], matches: Matches) -> tuple[str, ...]:
    """List the tensors that static nodes read and write as codes."""
    tensors = list(graph.pins)
    for node in filter(static.__contains__, nodes):
        # Of an op that no pattern knows, every float input counts as data. A pin takes floats as well as codes.
        is_known = node in matches.around
        reads = data_inputs(node) if is_known else node.inputs
        results = () if Trait.FLOAT_RESULT in op_of(node).traits else node.outputs
        touched = results if node.pin else (*reads, *results)
        computed = [name for name in touched if name and name not in graph.constants]
        tensors += computed if is_known else filter(graph.is_float, computed)
    return tuple(dict.fromkeys(tensors))
