"""List what was recognised and what stays float, in the user's names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from oxq.facts.parts import Block, FloatNode
from oxq.graph import Node
from oxq.graph.claims import Claim
from oxq.graph.operands import blends
from oxq.ops import RESHAPES, WEIGHT_OPS
from oxq.patterns.blocks import KINDS
from oxq.patterns.survey import Survey
from oxq.plan.placement import Placement
from oxq.targets import Target

_BLENDS = "onnxruntime's 8-bit kernel for it rounds down, so it computes in float between rounded tensors"


def block_of(claim: Claim, name: str = "", parent: str | None = None) -> Block:
    origins = list(dict.fromkeys(origin for node in claim.nodes for origin in node.origins))
    return Block(claim.name, name or claim.nodes[-1].label, origins, parent)


def blocks(found: Survey) -> list[Block]:
    return [block_of(block.claim, block.name, block.parent.name if block.parent else None) for block in found.blocks]


def pattern_counts(found: Sequence[Block]) -> dict[str, int]:
    """Count the claims of each pattern, with whole blocks first."""
    first = [*KINDS[:-1], "squeeze-excite", KINDS[-1]]
    counts = Counter(block.pattern for block in found)
    return {name: counts[name] for name in (*first, *counts) if counts[name]}


def float_nodes(placement: Placement, target: Target) -> list[FloatNode]:
    """List the nodes that compute in float, with the layers first."""
    reasons = {node: _reason(placement, node, target) for node in placement.reasons if _is_listed(placement, node)}
    if not target.form.plain_qdq:
        blending = [node for node in placement.graph.nodes if blends(node) and not node.spec.rounds_down]
        reasons |= {node: _BLENDS for node in blending if node in placement.static}
    nodes = sorted(reasons, key=lambda node: node.op not in WEIGHT_OPS)
    return [FloatNode(node.label, node.op, reasons[node]) for node in nodes]


def _is_listed(placement: Placement, node: Node) -> bool:
    if node.name in placement.graph.kernels:
        return False
    if node.op in (*RESHAPES, "Transpose"):
        return not node.may_be_static  # It computes nothing, so only a constraint on it is worth a line.
    # A subgraph has float ops beside its products.
    return not placement.ways[node].multiplies_in_integers or node.op not in (*WEIGHT_OPS, "LSTM")


def _reason(placement: Placement, node: Node, target: Target) -> str:
    """Give the placement's reason, unless that is a kernel which onnxruntime lacks and another runtime may have."""
    is_known = node.op in WEIGHT_OPS or node in placement.matches.around
    lacks_a_kernel = node.may_be_static and not is_known and placement.graph.is_float(node.output)
    if not lacks_a_kernel or not target.form.plain_qdq:
        return placement.reasons[node]
    name = target.runtime.name
    return f"oxq rounds only the inputs that {name} needs in 8 bits, and leaves this op's precision to it"
