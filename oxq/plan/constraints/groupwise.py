"""Give group-wise weights to the products of a language model, or of any model whose user asks for them."""

from __future__ import annotations

from oxq.graph import Constraint, Graph, Node, Way
from oxq.graph.layers import as_layer
from oxq.graph.nested import holds_products
from oxq.graph.ways import DYNAMIC, FLOAT, GROUPWISE, HALF_WEIGHTS, SMOOTHED_DYNAMIC
from oxq.plan import place
from oxq.plan.constraints.edits import narrowed

_WEIGHTS_ALONE = Constraint.weight_only(
    "there are no real samples to find its range on, so only its weights are rounded"
)


def with_groupwise_weights(source: Graph, bits: int, *, weights_alone: bool) -> Graph:
    """Copy the graph, with group-wise weights wherever they fit.

    With `weights_alone`, the layers that cannot have them stay in float, on 8-bit weights.
    """
    graph = source.copy()
    for node, way in place(source).ways.items():
        if node.is_unconstrained and way is not FLOAT and (ways := _groupwise_ways(graph, node, bits)):
            graph.constrain(node, Constraint(ways, ways[0].description))
    return narrowed(graph, place(graph).static, _WEIGHTS_ALONE) if weights_alone else graph


def _groupwise_ways(graph: Graph, node: Node, bits: int) -> tuple[Way, ...]:
    """List those of at least that width, starting with the narrowest weights in the largest groups."""
    wide_enough = [way for way in GROUPWISE if way.weight_bits >= bits]
    layer = as_layer(graph, node)
    if not layer:
        # The allocator cannot see the products inside a subgraph, so they all take one way.
        inner = (wide_enough[0], DYNAMIC, FLOAT) if bits == 8 else (wide_enough[0],)
        return inner if holds_products(graph, node) else ()
    fitting = [way for way in wide_enough if layer.in_channels % way.group_size == 0]
    if layer.kernel or not fitting:
        return ()
    return (*fitting, SMOOTHED_DYNAMIC, HALF_WEIGHTS, FLOAT) if bits == 8 else (*fitting, FLOAT)
