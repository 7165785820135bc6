"""The kernels of oxq's library, with one record for each kind. Their C is in `oxq/fused`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from oxq.graph import Kernel, Node
from oxq.graph.ways import FLOAT
from oxq.kernels.kind import Kind, Scope, nodes_of
from oxq.kernels.on_codes.blend import BLEND
from oxq.kernels.on_codes.curves import SELF_GATE, TABLE
from oxq.kernels.on_codes.gate import GATE
from oxq.kernels.on_floats.block import BLOCK
from oxq.kernels.on_floats.mlp import MLP
from oxq.kernels.on_floats.winograd import WINOGRAD
from oxq.plan import Placement, Plan

__all__ = ["KINDS", "Kind", "Scope", "kernels_between", "kernels_on_codes", "kernels_on_floats", "with_fused_ops"]

KINDS = {kind.op: kind for kind in (MLP, WINOGRAD, BLOCK, TABLE, SELF_GATE, GATE, BLEND)}
_RANKS = range(2, 6)


def kernels_on_floats(scope: Scope) -> list[Kernel]:
    """Match the kernels that take floats. Where two kinds want a node, the earlier one has it."""
    free = {node for node in scope.placement.ways if node in scope.nodes}
    kernels: list[Kernel] = []
    for kind in KINDS.values():
        if not kind.on_codes:
            kernels += kind.match(replace(scope, nodes=free))
            free -= {scope.placement.by_name[name] for kernel in kernels for name in kernel.nodes}
    return kernels


def kernels_on_codes(plan: Plan) -> list[Kernel]:
    """Match the kernels that can stand for a finished plan's static nodes."""
    return kernels_between(plan.placement, [name for name in plan.placement.quantized if plan.grids[name].bits == 8])


def kernels_between(placement: Placement, tensors: Iterable[str]) -> list[Kernel]:
    """Match the kernels on codes, given the tensors that have 8 bits."""
    scope = Scope(placement, coded={name for name in tensors if placement.graph.rank(name) in _RANKS})
    return [kernel for kind in KINDS.values() if kind.on_codes for kernel in kind.match(scope)]


def with_fused_ops(plan: Plan) -> Plan:
    """Add the kernels that change no decision."""
    return replace(plan, kernels=(*plan.kernels, *_blocks_in_float(plan), *kernels_on_codes(plan)))


def _blocks_in_float(plan: Plan) -> list[Kernel]:
    """Match blocks for what the plan leaves to onnxruntime's float kernels."""
    placement = plan.placement
    if placement.integer_layers and not plan.kernels:
        return []
    nodes = {node for node in placement.ways if node.name not in plan.graph.kernels and _is_plain_float(plan, node)}
    # Winograd would round what the plan leaves in float.
    kernels = kernels_on_floats(Scope(placement, nodes, is_wanted=lambda kernel: kernel.op != WINOGRAD.op))
    if plan.kernels:
        # Among blocks, onnxruntime's float Conv would reorder the channels before it and again after it.
        return [kernel for kernel in kernels if any(node.op == "Conv" for node in nodes_of(plan, kernel))]
    return kernels


def _is_plain_float(plan: Plan, node: Node) -> bool:
    """Whether the node computes in float, on constants that are float32 or signed 8-bit weights."""
    if weights := plan.weights.get(node.output):
        return weights.zero_points is None
    return node in plan.placement.reasons and plan.placement.ways[node] is FLOAT
