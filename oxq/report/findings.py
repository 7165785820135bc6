"""Turn matches and measurements into facts and warnings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from oxq.graph.ops import RESHAPES, WEIGHT_OPS
from oxq.patterns import Claim, Matches
from oxq.plan import Placement
from oxq.report.facts import Block, FloatNode, Kernels, OutputFidelity, Speed

_POOR_DB, _POOR_AGREEMENT = 15.0, 90.0
# Timing noise alone reaches this.
_SLOWER = 0.97


def block_of(claim: Claim) -> Block:
    origins = list(dict.fromkeys(origin for node in claim.nodes for origin in node.origins))
    return Block(claim.pattern, claim.nodes[-1].label, origins)


def blocks(matches: Matches) -> list[Block]:
    """The outermost claims, and what lies directly inside a squeeze-excite. A swish's parts are not worth listing."""
    found = []
    for claim in matches.claims:
        around = matches.around[claim.nodes[0]]
        if all(outer.pattern == "squeeze-excite" for outer in around[: around.index(claim)]):
            found.append(block_of(claim))
    return found


def pattern_counts(found: Sequence[Block]) -> dict[str, int]:
    return dict(Counter(block.pattern for block in found))


def float_nodes(placement: Placement) -> list[FloatNode]:
    """Layers first. A reshape computes nothing, so its type is not worth a line."""
    nodes = [node for node in placement.reasons if node.op not in (*RESHAPES, "Transpose") or node.held]
    return [FloatNode(n.label, n.op, placement.reasons[n]) for n in sorted(nodes, key=lambda n: n.op not in WEIGHT_OPS)]


def fidelity_warnings(outputs: Sequence[OutputFidelity], advice: str = "") -> Iterator[str]:
    for output in outputs:
        poor = output.sqnr_db < _POOR_DB or (
            output.agreement is not None and output.agreement < _POOR_AGREEMENT and output.sqnr_db < 30
        )
        if output.shape_mismatches:
            yield f"Output {output.name!r} had another shape than float's on {output.shape_mismatches} calls."
        elif poor:
            agreement = "" if output.agreement is None else f" and {output.agreement:.1f}% agreement"
            yield f"Fidelity is poor: output {output.name!r} has {output.sqnr_db:.1f} dB{agreement}. {advice}".strip()


def speed_warnings(speed: Speed, advice: str = "") -> Iterator[str]:
    if speed.speedup < _SLOWER:
        yield f"int8 is slower than float on this CPU: {speed.speedup:.2f}× its speed. {advice}".strip()


def saturation_warnings(kernels: Kernels) -> Iterator[str]:
    if kernels.saturating:
        yield f"{kernels.saturating} kernels can saturate, and so give wrong results, on x86 without VNNI."
