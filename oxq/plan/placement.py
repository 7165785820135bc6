"""Which nodes run in integers, and why the others do not."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oxq.graph import Graph, Need, Node
from oxq.graph.large_constants import large_constants
from oxq.graph.layers import Layer, as_layer
from oxq.graph.nested import holds_products, outer_weights
from oxq.ops import REARRANGEMENTS, WEIGHT_OPS, activations, data_inputs
from oxq.ops.qdq import DQ
from oxq.ops.record import Trait
from oxq.ops.table import having
from oxq.patterns import Claim, Matches, match

_FLOAT_RESULT = having(Trait.FLOAT_RESULT)
#: Fewer weights than this save too little by being stored once.
LEAST_SHARED = 1024
_NO_KERNEL = "onnxruntime has no integer kernel for it"
DYNAMIC_REASON = "it multiplies in integers, on a scale that is found at run time"
BLOCKWISE_REASON = "it multiplies in integers, on a scale for each block of its weights and its input"
_NO_GAIN = "it lies next to float ops or an output, so 8 bits would only add error"


@dataclass(frozen=True)
class Placement:
    graph: Graph
    matches: Matches
    integer: frozenset[Node]
    #: Float nodes whose weights are stored in 8 bits.
    stored: frozenset[Node]
    #: Why each other node that computes floats does so.
    reasons: Mapping[Node, str]
    #: The tensors that need a grid, in the order in which they are computed.
    quantized: tuple[str, ...]

    @cached_property
    def dynamic(self) -> frozenset[Node]:
        """Those of the `stored` that take and give floats, and multiply in integers."""
        return frozenset(node for node in self.stored if node.spec.dynamic)

    @cached_property
    def blockwise(self) -> frozenset[Node]:
        return frozenset(node for node in self.stored if node.spec.block_size)

    @cached_property
    def run_time_layers(self) -> list[Layer]:
        """Those in a fused block or on blockwise weights. Their inputs have no grids."""
        nodes = [node for node in self.graph.nodes if node.spec.scales_at_run_time]
        return [layer for node in nodes if (layer := as_layer(self.graph, node))]

    @property
    def fused_layers(self) -> list[Layer]:
        return [layer for layer in self.run_time_layers if layer.node.spec.fused]

    @property
    def integer_layers(self) -> int:
        return sum(node.op in WEIGHT_OPS for node in self.integer | self.dynamic | self.blockwise)

    @cached_property
    def tied(self) -> dict[Node, Node]:
        """For each table that is also a language model's last layer: that layer. The file holds their codes once."""
        heads = [node for node in self.graph.nodes if node in self.blockwise or node in self.dynamic]
        heads = [node for node in heads if node.spec.smoothed and node.spec.weight_bits == 8]
        return {table: head for head in heads for table in self._tables if self._hold_the_same(table, head)}

    def is_tied(self, head: Node) -> bool:
        return head.op == "Gemm" and any(self._hold_the_same(table, head) for table in self._tables)

    @cached_property
    def _tables(self) -> list[Node]:
        return list(filter(self.is_table, self.graph.nodes))

    def _hold_the_same(self, table: Node, head: Node) -> bool:
        return np.array_equal(self.graph.constants[table.inputs[0]], self.graph.constants[head.inputs[1]])

    def is_table(self, node: Node) -> bool:
        """Whether the node reads rows of a stored table, and widens only those."""
        claims = self.matches.around.get(node, ())
        return node.op == "Gather" and node in self.stored and any(claim.need is Need.STORED for claim in claims)

    @cached_property
    def sharing(self) -> frozenset[Node]:
        """The layers whose weights another has too. They must stay equal, so that the file holds them once."""
        twins: dict[object, list[Layer]] = {}
        for layer in filter(None, (as_layer(self.graph, node) for node in self.integer)):
            if layer.weights.size >= LEAST_SHARED:
                twins.setdefault(
                    (layer.weights.shape, layer.weights[0].tobytes(), layer.weights[-1].tobytes()), []
                ).append(layer)
        return frozenset(layer.node for layers in twins.values() if len(layers) > 1 for layer in layers)


def hold(graph: Graph, nodes: Iterable[Node], reason: str, *, stored: bool = False) -> Graph:
    """A copy of the graph in which these nodes must stay float. With `stored`, their weights are still 8-bit."""
    held = graph.copy()
    for stale in nodes:
        node = held.producer(next(filter(None, stale.outputs)))
        if node and not node.pin and (not node.held or node.spec.dynamic or (node.spec.stored and not stored)):
            held.update(held.specify(node, stored=stored, dynamic=False, block_size=0), held=reason)
    return held


def can_be_dynamic(graph: Graph, node: Node) -> bool:
    if node.op == "LSTM":
        return len(outer_weights(graph, node)) == 2 and not node.attrs.get("layout")
    return (node.op == "Gemm" and as_layer(graph, node) is not None) or holds_products(graph, node)


def with_dynamic_quantization(graph: Graph, nodes: Iterable[Node]) -> Graph:
    """A copy of the graph in which these nodes find their inputs' scales anew in each call."""
    marked = graph.copy()
    for node in nodes:
        marked.update(marked.specify(node, stored=True, dynamic=True), held=DYNAMIC_REASON)
    return marked


def place(graph: Graph) -> Placement:
    """It matches every pattern, which is slow: pass the result on."""
    matches, nodes = match(graph), graph.nodes
    marked = {node: need for node in nodes if (need := _marked_need(node))}
    reasons = _float_reasons(graph, [node for node in nodes if node not in marked], matches)
    units = [
        (claim, [node for node in claim.nodes if node not in reasons and node not in marked])
        for claim in _deciding_claims(matches, reasons)
    ]
    units += [(Claim([node], need), [node]) for node, need in marked.items() if graph.is_float(node.output)]
    integer = _paying_nodes(graph, nodes, units)
    reasons |= {node: _NO_GAIN for _, members in units for node in members if node not in integer}
    stored = {node for node in nodes if node not in integer and _is_stored(graph, node, matches)}
    shown = {node: reasons[node] for node in nodes if node in reasons and _computes_floats(graph, node)}
    quantized = _quantized(graph, nodes, integer, matches)
    return Placement(graph, matches, frozenset(integer), frozenset(stored), shown, quantized)


def _marked_need(node: Node) -> Need | None:
    """What a pin, the user or the target has settled, whatever the patterns say."""
    if node.pin:
        return Need.ALWAYS
    return None if node.held else node.spec.need


def _float_reasons(graph: Graph, nodes: list[Node], matches: Matches) -> dict[Node, str]:
    """Of the nodes that stay float whatever their neighbours do."""
    misses = {miss.node: miss.reason for miss in matches.misses}
    reasons = {}
    for node in nodes:
        claims = matches.around.get(node, [])
        floating = [claim for claim in claims if claim.need in (Need.NEVER, Need.STORED)]
        if node.held:
            reasons[node] = node.held
        elif floating:
            reasons[node] = floating[0].reason
        elif not claims or (claims[-1].is_block and node in misses):
            reasons[node] = misses.get(node, _unclaimed(graph, node))
    return reasons


def _paying_nodes(graph: Graph, nodes: list[Node], units: list[tuple[Claim, list[Node]]]) -> set[Node]:
    """Start with every unit in integers, and drop those that gain nothing until none is left."""
    integer = {node for _, members in units for node in members}
    while True:
        firm = _firm_tensors(graph, nodes, integer)
        standing = [(claim, members) for claim, members in units if members and members[0] in integer]
        idle = [members for claim, members in standing if not _pays(graph, claim, members, integer, firm)]
        if not idle:
            return integer
        integer.difference_update(*idle)


def _deciding_claims(matches: Matches, floats: Container[Node]) -> Iterator[Claim]:
    """A block that is partly float cannot be integer from end to end, so each of its parts must pay for itself."""
    for claim in matches.outermost:
        if claim.need is Need.ALWAYS and any(node in floats for node in claim.nodes):
            yield from dict.fromkeys(part for node in claim.nodes for part in matches.around[node][1:2])
        else:
            yield claim


def _unclaimed(graph: Graph, node: Node) -> str:
    if node.op in ("If", "Loop", "Scan"):
        return "it holds no large weights, and oxq quantizes nothing else inside a subgraph"
    return _NO_KERNEL if graph.is_float(node.output) else "it does not give float32, or its type is unknown"


def _computes_floats(graph: Graph, node: Node) -> bool:
    dtypes = [graph.type(name).dtype for name in node.outputs if name]
    return node.op != DQ and any(dtype is None or dtype.kind == "f" for dtype in dtypes)


def _is_stored(graph: Graph, node: Node, matches: Matches) -> bool:
    claims = matches.around.get(node, [])
    if any(claim.need is Need.STORED for claim in claims):
        return not node.held or node.spec.stored
    # A layer with no claim has weights that cannot be rounded.
    has_weights = bool(claims) if as_layer(graph, node) else bool(node.spec.stored and large_constants(graph, node))
    return bool(node.held) and node.spec.stored and has_weights


def _firm_tensors(graph: Graph, nodes: list[Node], integer: set[Node]) -> set[str]:
    """Tensors that exist as codes whatever reads them: the results of Convs, and what is made from those."""
    firm = set(graph.pins)
    for node in nodes:
        from_conv = node.op == "Conv" or node.pin or not firm.isdisjoint(data_inputs(node))
        if from_conv and node in integer and node.op not in _FLOAT_RESULT:
            firm.update(node.outputs)
    return firm


def _pays(graph: Graph, claim: Claim, members: list[Node], integer: set[Node], firm: set[str]) -> bool:
    if claim.need is Need.ALWAYS:
        return True
    made = [name for node in members for name in node.outputs]
    sources = [name for node in members for name in activations(graph, node) if name not in made]
    needed = any(
        _wants_codes(graph, reader, name, integer) and reader not in members
        for name in made
        for reader in graph.readers(name)
    )
    from_codes = all(graph.producer(name) in integer or name in graph.pins for name in sources)
    fed = all(graph.producer(name) in integer or name in graph.inputs for name in sources)
    from_firm = not firm.isdisjoint(sources)
    if claim.need is Need.EAGER:
        ends = any(name in graph.outputs for name in made)
        return (fed and (needed or from_firm or ends)) or (needed and from_firm)
    if claim.need is Need.FOLLOWS:
        # Part of a float input may span far less than all of it, so only a whole one is quantized early.
        whole = fed and members[0].op in (*REARRANGEMENTS, "Resize", "Pad")
        return (from_codes or whole) and (needed or from_firm)
    return from_codes and needed


def _wants_codes(graph: Graph, reader: Node, tensor: str, integer: set[Node]) -> bool:
    """A change of layout takes either form, so it is the readers after it that decide."""
    if reader not in integer or tensor not in data_inputs(reader):
        return False
    if reader.pin:
        return graph.sole_reader(tensor) is reader
    if reader.op not in REARRANGEMENTS:
        return True
    return any(_wants_codes(graph, after, reader.output, integer) for after in graph.readers(reader.output))


def _quantized(graph: Graph, nodes: list[Node], integer: set[Node], matches: Matches) -> tuple[str, ...]:
    """A pin takes floats as well as codes. Of an op that no pattern knows, every float input counts as data."""
    tensors = list(graph.pins)
    for node in nodes:
        if node not in integer:
            continue
        is_known = node in matches.around
        reads = data_inputs(node) if is_known else node.inputs
        results = () if node.op in _FLOAT_RESULT else node.outputs
        named = [name for name in (results if node.pin else (*reads, *results)) if name and name not in graph.constants]
        tensors += named if is_known else filter(graph.is_float, named)
    return tuple(dict.fromkeys(tensors))
