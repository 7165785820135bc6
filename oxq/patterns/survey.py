"""Everything that was recognised in a graph, under names that a user can address."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from operator import is_not

from oxq.graph import Graph, Node
from oxq.patterns import REGISTRY, Claim, Matches, Miss, Pattern, match
from oxq.patterns.blocks import find_blocks


@dataclass(frozen=True, eq=False)
class NamedClaim:
    claim: Claim
    #: Its kind, and its number among those of that kind from the input on.
    name: str
    parent: NamedClaim | None


@dataclass(frozen=True)
class Survey:
    #: In the order of the graph, each before the ones inside it.
    blocks: list[NamedClaim]
    misses: list[Miss]
    #: The claims of the user's patterns that stand.
    own: list[Claim]


def survey(graph: Graph, own: Sequence[Pattern] = ()) -> Survey:
    users = match(graph, own)
    built_in = match(graph)
    matches = match(graph, (*own, *REGISTRY)) if own else built_in
    compound, block_misses = find_blocks(graph, built_in)
    # A user's claim inside a squeeze-excite wins over it, but does not take away its name.
    compound += [claim for claim in built_in.claims if claim.is_block and _holds_some(claim, users)]
    # What a swish or a normalization is made of is not worth a name.
    simple = [
        claim
        for claim in matches.claims
        if all(outer.is_block for outer in takewhile(partial(is_not, claim), matches.around[claim.nodes[0]]))
    ]
    order = {node: index for index, node in enumerate(graph.nodes)}
    # Of two with the same nodes, the compound one is the outer.
    claims = sorted([*compound, *simple], key=lambda claim: -len(claim.nodes))
    counts: Counter[str] = Counter()
    names = {}
    for claim in sorted(claims, key=lambda claim: order[claim.nodes[-1]]):
        counts[claim.name] += 1
        names[claim] = f"{claim.name}_{counts[claim.name]}"
    innermost: dict[Node, NamedClaim] = {}
    blocks = []
    for claim in claims:
        parents = {innermost.get(node) for node in claim.nodes}
        blocks.append(NamedClaim(claim, names[claim], parents.pop() if len(parents) == 1 else None))
        innermost.update(dict.fromkeys(claim.nodes, blocks[-1]))
    blocks.sort(key=lambda block: min(order[node] for node in block.claim.nodes))
    return Survey(blocks, [*users.overlaps, *matches.misses, *block_misses], users.claims)


def _holds_some(block: Claim, users: Matches) -> bool:
    touched = [claim for node in block.nodes for claim in users.around.get(node, ())]
    return bool(touched) and all(set(claim.nodes) < set(block.nodes) for claim in touched)
