"""The blocks that networks are built from. They are made of the smaller patterns, and only give those a name."""

from __future__ import annotations

from oxq.graph import Graph, Node
from oxq.patterns import Claim, Matches, Miss
from oxq.patterns.blocks import bottlenecks, segmentation
from oxq.patterns.blocks.units import Units

# Where two fit, the one that covers more nodes wins, and then the earlier one here.
_FINDERS = {
    "bottleneck": bottlenecks.bottleneck,
    "inverted-bottleneck": bottlenecks.inverted,
    "fused-inverted-bottleneck": bottlenecks.fused,
    "universal-inverted-bottleneck": bottlenecks.universal,
    "aspp": segmentation.aspp,
    "segmentation-head": segmentation.head,
}
#: The outermost first.
KINDS = (*_FINDERS, "conv-bn")


def find_blocks(graph: Graph, matches: Matches) -> tuple[list[Claim], list[Miss]]:
    """Each finder starts at a block's last Conv, and gives every extent that fits, or why none does."""
    units = Units(graph, matches)
    order = {node: index for index, node in enumerate(graph.nodes)}
    candidates = []
    misses = []
    for unit in units.all:
        for kind, find in _FINDERS.items():
            for found in find(units, unit):
                if isinstance(found, str):
                    misses.append(Miss(kind, unit.layer.node, found))
                else:
                    candidates.append(Claim(sorted(set(found), key=order.__getitem__), name=kind, is_block=True))
    blocks: list[Claim] = []
    taken: set[Node] = set()
    for claim in sorted(candidates, key=lambda claim: (-len(claim.nodes), KINDS.index(claim.name))):
        if taken.isdisjoint(claim.nodes):
            blocks.append(claim)
            taken.update(claim.nodes)
    single = [Claim(unit.nodes, name="conv-bn") for unit in units.all]
    first_misses: dict[Node, Miss] = {}
    for miss in misses:
        if miss.node not in taken:
            first_misses.setdefault(miss.node, miss)
    return blocks + single, list(first_misses.values())
