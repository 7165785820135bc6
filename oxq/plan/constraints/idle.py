"""Say which overrides came to nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from oxq.config import Override
from oxq.graph import Node
from oxq.ops import REARRANGEMENTS, WEIGHT_OPS
from oxq.plan.placement import Placement

#: Each override, with the labels of the nodes that it matches.
Asked = Sequence[tuple[Override, frozenset[str]]]


def idle_overrides(asked: Asked, placement: Placement) -> list[str]:
    nodes = placement.graph.nodes
    found = []
    for index, (override, labels) in enumerate(asked):
        overruled = {label for later, others in asked[index + 1 :] if later.precision for label in others}
        matched = [node for node in nodes if node.label in labels]
        faults = _faults(override, matched, overruled, placement)
        found += [f"The override for {override.match!r} {fault}." for fault in faults]
    return found


def _faults(override: Override, nodes: list[Node], overruled: set[str], placement: Placement) -> Iterator[str]:
    integer = [node for node in nodes if node in placement.static]
    done = overruled | {node.label for node in integer}
    left = [node for node in nodes if node in placement.reasons and node.label not in done]
    if override == Override(override.match):
        yield "sets nothing"
    if override.precision not in (None, "float") and (left := [n for n in left if n.op not in REARRANGEMENTS]):
        more = f" and {len(left) - 1} more" if left[1:] else ""
        yield f"cannot make {left[0].op} {left[0].label!r}{more} {override.precision}: {placement.reasons[left[0]]}"
    holders = [node for node in nodes if _has_integer_weights(placement, node)]
    if override.per_tensor_weights and not holders:
        yield "sets per_tensor_weights, but matches no layer with 8-bit weights"
    if override.range_method and not any(name in placement.quantized for n in nodes for name in (*n.outputs, *n.reads)):
        yield "sets range_method, but none of its tensors is rounded"


def _has_integer_weights(placement: Placement, node: Node) -> bool:
    way = placement.ways[node]
    return node.op in WEIGHT_OPS if way.reads_codes else way.has_integer_weights
