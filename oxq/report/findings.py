"""Turn matches and measurements into facts and warnings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from oxq.errors import OxqError
from oxq.graph.ops import RESHAPES, WEIGHT_OPS
from oxq.patterns import Claim
from oxq.patterns.blocks import KINDS
from oxq.patterns.survey import Survey
from oxq.plan import Placement
from oxq.report.facts import Block, FloatNode, Kernels, OutputFidelity, Speed
from oxq.report.wording import SLOWER, is_poor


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
    return [FloatNode(n.label, n.op, placement.reasons[n]) for n in sorted(nodes, key=lambda n: n.op not in WEIGHT_OPS)]


def fidelity_warnings(outputs: Sequence[OutputFidelity], advice: str = "") -> Iterator[str]:
    for output in outputs:
        if output.shape_mismatches:
            yield f"Output {output.name!r} had another shape than float's on {output.shape_mismatches} calls."
        elif is_poor(output):
            agreement = "" if output.agreement is None else f" and {output.agreement:.1f}% agreement"
            yield f"Fidelity is poor: output {output.name!r} has {output.sqnr_db:.1f} dB{agreement}. {advice}".strip()


def speed_warnings(speed: Speed | None, advice: str = "", reference: str = "float") -> Iterator[str]:
    if speed and speed.speedup < SLOWER:
        yield f"int8 is slower than {reference} on this CPU: {speed.speedup:.2f}× its speed. {advice}".strip()


def saturation_warnings(kernels: Kernels) -> Iterator[str]:
    if kernels.saturating:
        yield f"{kernels.saturating} kernels can saturate, and so give wrong results, on x86 without VNNI."


def shortfalls(outputs: Sequence[OutputFidelity], min_sqnr: float | None, min_agreement: float | None) -> list[str]:
    """Figures are rounded down, so that one that misses never seems to meet its limit."""
    if min_agreement is not None and all(output.agreement is None for output in outputs):
        raise OxqError("min_agreement needs an output with one row of class scores per sample. Use min_sqnr.")
    if min_sqnr is not None and not outputs:
        raise OxqError("min_sqnr needs an output that is a tensor of numbers, and the model has none.")
    missed = []
    for output in outputs:
        if min_sqnr is not None and not output.sqnr_db >= min_sqnr:
            missed.append(f"{output.name!r} has {rounded_down(output.sqnr_db, 1)} dB, not {min_sqnr:g}")
        if output.agreement is not None and output.agreement < (min_agreement or 0):
            missed.append(f"{output.name!r} agrees on {rounded_down(output.agreement, 1)}%, not {min_agreement:g}")
    return missed


def rounded_down(value: float, digits: int) -> str:
    return f"{np.floor(value * 10**digits) / 10**digits:.{digits}f}"
