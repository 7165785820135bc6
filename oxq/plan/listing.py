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
    """Whole blocks first."""
    first = [*KINDS[:-1], "squeeze-excite", KINDS[-1]]
    counts = Counter(block.pattern for block in found)
    return {name: counts[name] for name in (*first, *counts) if counts[name]}


def float_nodes(placement: Placement, target: Target) -> list[FloatNode]:
    """Layers first. A reshape computes nothing, so its type is not worth a line."""
    reasons = {
        node: reason if target.on_cpu_kernels else _on_another_runtime(placement, node, target)
        for node, reason in placement.reasons.items()
        if not node.spec.fused and (node.held or node.op not in (*RESHAPES, "Transpose"))
        if not (node in placement.dynamic or node in placement.blockwise) or node.op not in (*WEIGHT_OPS, "LSTM")
    }
    if target.on_cpu_kernels:
        blending = [node for node in placement.graph.nodes if blends(node) and not node.spec.truncates]
        reasons |= {node: _BLENDS for node in blending if node in placement.integer}
    return [FloatNode(n.label, n.op, reasons[n]) for n in sorted(reasons, key=lambda n: n.op not in WEIGHT_OPS)]


def _on_another_runtime(placement: Placement, node: Node, target: Target) -> str:
    """Which kernels onnxruntime lacks says nothing about it."""
    if (
        node.held
        or node.op in WEIGHT_OPS
        or node in placement.matches.around
        or not placement.graph.is_float(node.output)
    ):
        return placement.reasons[node]
    return (
        f"oxq rounds only the inputs that {target.runtime.name} needs in 8 bits, and leaves this op's precision to it"
    )
