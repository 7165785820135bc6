"""List what was recognised and what stays float, in the user's names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from oxq.facts.parts import Block, FloatNode
from oxq.graph.claims import Claim
from oxq.ops import RESHAPES, WEIGHT_OPS
from oxq.patterns.blocks import KINDS
from oxq.patterns.survey import Survey
from oxq.plan.placement import Placement


def block_of(claim: Claim, name: str = "", parent: str | None = None) -> Block:
    origins = list(dict.fromkeys(origin for node in claim.nodes for origin in node.origins))
    return Block(claim.name, name or claim.nodes[-1].label, origins, parent)


def blocks(found: Survey) -> list[Block]:
    return [block_of(block.claim, block.name, block.parent.name if block.parent else None) for block in found.blocks]


def pattern_counts(found: Sequence[Block]) -> dict[str, int]:
    """Whole blocks first."""
    first = [*KINDS[:-1], "squeeze-excite", KINDS[-1]]
    counts = Counter(block.pattern for block in found)
    return {name: counts[name] for name in (*first, *counts) if counts[name]}


def float_nodes(placement: Placement) -> list[FloatNode]:
    """Layers first. A reshape computes nothing, so its type is not worth a line."""
    nodes = [node for node in placement.reasons if node.op not in (*RESHAPES, "Transpose") or node.held]
    nodes = [node for node in nodes if node not in placement.dynamic or node.op not in (*WEIGHT_OPS, "LSTM")]
    return [FloatNode(n.label, n.op, placement.reasons[n]) for n in sorted(nodes, key=lambda n: n.op not in WEIGHT_OPS)]
