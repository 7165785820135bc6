"""Which nodes run in integers, and why the others do not."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass

from oxq.graph import Graph, Need, Node
from oxq.graph.ops import REARRANGEMENTS, WEIGHT_OPS, activations, data_inputs
from oxq.graph.qdq import DQ
from oxq.patterns import Claim, Matches, match

# These kernels can give their result in float at no cost, so their readers need not be integer.
_FLOAT_RESULT = ("Gemm", "MatMul")
_NO_KERNEL = "onnxruntime has no integer kernel for it"
_NO_GAIN = "it lies next to float ops or an output, so 8 bits would only add error"


@dataclass(frozen=True)
class Placement:
    matches: Matches
    integer: frozenset[Node]
    #: Float nodes whose weights are stored in 8 bits.
    stored: frozenset[Node]
    #: Why each other node that computes floats does so.
    reasons: Mapping[Node, str]
    #: The tensors that need a grid, in the order in which they are computed.
    quantized: tuple[str, ...]

    @property
    def integer_layers(self) -> int:
        return sum(node.op in WEIGHT_OPS for node in self.integer)


def hold(graph: Graph, nodes: Iterable[Node], reason: str, *, stored: bool = False) -> Graph:
    """A copy of the graph in which these nodes must stay float. With `stored`, their weights are still 8-bit."""
    held = graph.copy()
    for stale in nodes:
        if (node := held.producer(stale.output)) and not node.held and not node.pin:
            held.update(held.restyle(node, stored=stored), held=reason)
    return held


def place(graph: Graph) -> Placement:
    matches = match(graph)
    nodes = graph.nodes
    misses = {miss.node: miss.reason for miss in matches.misses}
    reasons = {}
    directed = {
        node: need for node in nodes if (need := Need.ALWAYS if node.pin else not node.held and node.style.need)
    }
    for node in nodes:
        claims = matches.around.get(node, [])
        floating = next((claim for claim in claims if claim.need in (Need.NEVER, Need.STORED)), None)
        if node in directed:
            continue
        if node.held or floating:
            reasons[node] = node.held or (floating.reason if floating else "")
        elif not claims or (claims[-1].name == "squeeze-excite" and node in misses):
            reasons[node] = misses.get(node, _unclaimed(graph, node))
    deciding = _deciding_claims(matches, reasons)
    units = [(c, [node for node in c.nodes if node not in reasons and node not in directed]) for c in deciding]
    units += [(Claim([node], need), [node]) for node, need in directed.items() if graph.is_float(node.output)]
    integer = {node for _, members in units for node in members}
    while True:
        firm = _firm_tensors(graph, nodes, integer)
        idle = [m for claim, m in units if m and m[0] in integer and not _pays(graph, claim, m, integer, firm)]
        if not idle:
            break
        for members in idle:
            integer.difference_update(members)
            reasons.update(dict.fromkeys(members, _NO_GAIN))
    stored = {claim.nodes[0] for claim in matches.claims if _is_stored(claim)} - integer
    shown = {node: reasons[node] for node in nodes if node in reasons and _computes_floats(graph, node)}
    return Placement(matches, frozenset(integer), frozenset(stored), shown, _quantized(graph, nodes, integer, matches))


def _deciding_claims(matches: Matches, floats: Container[Node]) -> Iterator[Claim]:
    """A block that is partly float cannot be integer from end to end, so each of its parts must pay for itself."""
    for claim in matches.outermost:
        if claim.need is Need.ALWAYS and any(node in floats for node in claim.nodes):
            yield from dict.fromkeys(part for node in claim.nodes for part in matches.around[node][1:2])
        else:
            yield claim


def _unclaimed(graph: Graph, node: Node) -> str:
    if node.op in ("If", "Loop", "Scan"):
        return "oxq does not quantize inside subgraphs"
    return _NO_KERNEL if graph.is_float(node.output) else "it does not give float32, or its type is unknown"


def _computes_floats(graph: Graph, node: Node) -> bool:
    dtypes = [graph.type(name).dtype for name in node.outputs if name]
    return node.op != DQ and any(dtype is None or dtype.kind == "f" for dtype in dtypes)


def _is_stored(claim: Claim) -> bool:
    node = claim.nodes[0]
    if node.held:
        return node.style.stored and claim.name in ("conv", "gemm", "embedding")
    return claim.need is Need.STORED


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
        if node in integer:
            reads = () if node.pin else data_inputs(node) if node in matches.around else node.inputs
            results = node.outputs if node.op not in _FLOAT_RESULT else ()
            named = [name for name in (*reads, *results) if name and name not in graph.constants]
            tensors += named if node in matches.around else filter(graph.is_float, named)
    return tuple(dict.fromkeys(tensors))
