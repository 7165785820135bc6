"""Rule out integers for the grouped Convs that would be slower in them, even once they are lowered.

The allocator is reluctant to leave a layer in float, and with `--fast` or a small model it does not weigh time at
all. So this is a constraint, and comes before calibration.
"""

from __future__ import annotations

from collections.abc import Collection

from oxq.graph import Constraint, Feed, Graph, Node
from oxq.graph.layers import as_layer
from oxq.ops.cost import CostModel, is_grouped
from oxq.plan.constraints.edits import narrowed
from oxq.rewrites.suiting import lowered
from oxq.targets import Target

_SLOWER = Constraint.weight_only("onnxruntime's integer kernel is slower than its float one for such narrow groups")


def keep_slow_groups_in_float(graph: Graph, target: Target, example: Feed, without: Collection[str]) -> Graph:
    """Constrain them to float on 8-bit weights. `without` names the rewrites that are left out."""
    grouped = [node for node in graph.nodes if _is_free_to_leave(graph, node)]
    if not grouped or not target.rates:
        return graph
    costs = CostModel(graph, example, target.rates, lowered(graph, target, example, without).graph)
    return narrowed(graph, [node for node in grouped if _is_slower_in_integers(costs, node)], _SLOWER)


def _is_free_to_leave(graph: Graph, node: Node) -> bool:
    """Whether it is a grouped Conv that neither the user, a rule nor the model itself has asked to be integer."""
    layer = as_layer(graph, node)
    return bool(layer and is_grouped(layer) and node.may_be_static and not node.spec.need and not node.spec.weights)


def _is_slower_in_integers(costs: CostModel, node: Node) -> bool:
    """Whether float wins on the average CPU, though it pays for a conversion on each side."""
    ratios = costs.time([costs.in_integers(node)]) / costs.time([costs.in_float_between_codes(node)])
    return bool(ratios.mean() > 1)
