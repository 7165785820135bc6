"""Recognise blocks and ops. A pattern edits nothing: it claims nodes, or declines with a reason."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from oxq.graph import Graph, Node
from oxq.graph.claims import Claim, Miss, Pattern
from oxq.ops import OPS
from oxq.ops.record import Trait
from oxq.ops.table import op_of
from oxq.patterns import arithmetic, curves, front_end, layers, normalization, squeeze_excite, swish

__all__ = ["REGISTRY", "Claim", "Matches", "Miss", "Pattern", "match"]


def _of_single_ops() -> list[Pattern]:
    """The pattern of each op's record, rooted at all the ops that share it."""
    roots: dict[Pattern, list[str]] = {}
    for op in OPS.values():
        if op.pattern:
            roots.setdefault(op.pattern, []).append(op.name)
    return [replace(pattern, roots=tuple(names)) for pattern, names in roots.items()]


#: Where two patterns overlap, the earlier one wins. A later one may lie wholly inside it.
REGISTRY: tuple[Pattern, ...] = (
    front_end.front_end,
    normalization.normalization,
    curves.written_out,
    squeeze_excite.squeeze_excite,
    swish.self_gated,
    layers.product,
    layers.embedding,
    arithmetic.mul,
    arithmetic.add,
    arithmetic.concat,
    arithmetic.where,
    *_of_single_ops(),
)


@dataclass(frozen=True)
class Matches:
    claims: list[Claim]
    misses: list[Miss]
    #: For each claimed node, its claims from the outermost in.
    around: dict[Node, list[Claim]]
    #: Claims that lost to an earlier one.
    overlaps: list[Miss]

    @property
    def outermost(self) -> list[Claim]:
        return [claim for claim in self.claims if self.around[claim.nodes[0]][0] is claim]


def match(graph: Graph, patterns: Sequence[Pattern] = REGISTRY) -> Matches:
    matches = Matches([], [], {}, [])
    nodes = [node for node in graph.nodes if graph.is_float(node.output) or Trait.NESTS in op_of(node).traits]
    for pattern in patterns:
        for node in nodes:
            found = pattern.find(graph, node) if node.op in pattern.roots else None
            if isinstance(found, str):
                matches.misses.append(Miss(pattern.name, node, found))
            elif found and len({tuple(matches.around.get(member, ())) for member in found.nodes}) == 1:
                matches.claims.append(claim := replace(found, name=found.name or pattern.name))
                for member in claim.nodes:
                    matches.around.setdefault(member, []).append(claim)
            elif found:
                winner = next(claims[-1] for member in found.nodes if (claims := matches.around.get(member)))
                matches.overlaps.append(
                    Miss(pattern.name, node, f"it overlaps a claim of {winner.name!r}, which comes first")
                )
    return matches
