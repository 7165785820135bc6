"""Carry out what users' patterns have claimed."""

from __future__ import annotations

from collections.abc import Sequence

from oxq.graph import Constraint, Graph, Need, Pin
from oxq.patterns import Claim
from oxq.plan.constraints.edits import current, fix_range, overrule, pin_tensor, results_of
from oxq.targets import Target


def apply_claims(graph: Graph, claims: Sequence[Claim], target: Target) -> None:
    for claim in claims:
        if claim.need in (Need.NEVER, Need.OUTPUT, Need.STORED):
            reason = claim.reason or f"the pattern {claim.name!r} keeps it in float"
            constraint = Constraint.weight_only if claim.need is Need.STORED else Constraint.in_float
            overrule(graph, claim.nodes, constraint(reason))
        elif claim.need is not Need.PARTS:
            for node in current(graph, claim.nodes):
                graph.specify(node, need=claim.need)
    _pin_ranges(graph, claims, target)


def _pin_ranges(graph: Graph, claims: Sequence[Claim], target: Target) -> None:
    """Pin the tensors that the claims round, fix or tie. A fixed range holds for all that share a scale with it."""
    groups: dict[str, list[str]] = {}
    fixed: dict[str, tuple[float, float]] = {}
    for claim in claims:
        for tensor in results_of(graph, claim.nodes) if claim.need is Need.OUTPUT else ():
            groups.setdefault(tensor, [tensor])
        for tensor, span in claim.ranges.items():
            other = span if isinstance(span, str) else tensor
            joined = list(dict.fromkeys([*groups.get(other, [other]), *groups.get(tensor, [tensor])]))
            groups.update(dict.fromkeys(joined, joined))
            if not isinstance(span, str):
                fixed.setdefault(tensor, span)
    for tensor, group in groups.items():
        if ranges := [fixed[name] for name in (tensor, *group) if name in fixed]:
            fix_range(graph, tensor, ranges[0], target)
        else:
            pin_tensor(graph, tensor, Pin(tie=group[0]))
