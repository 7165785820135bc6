"""Give blockwise weights to the products of a language model, or of any model whose user asks for them."""

from __future__ import annotations

from oxq.graph import Graph, Node
from oxq.graph.layers import as_layer
from oxq.graph.nested import holds_products
from oxq.graph.spec import Spec
from oxq.plan import hold, place
from oxq.plan.placement import BLOCKWISE_REASON

#: By their bits: the block that weights start with. The allocator may choose another.
USUAL_BLOCKS = {4: 32, 8: 64}
_WEIGHTS_ALONE = "there are no real samples to find its range on, so only its weights are rounded"


def with_blockwise_weights(source: Graph, bits: int, *, weights_alone: bool) -> Graph:
    """With `weights_alone`, the layers that cannot have them stay in float, on 8-bit weights."""
    graph, placement = source.copy(), place(source)
    for node in source.nodes:
        is_free = not node.held and node.spec == Spec() and (node in placement.integer or node in placement.stored)
        if is_free and (size := _block_size(graph, node, bits)):
            marked = graph.specify(node, stored=True, smoothed=node.op == "Gemm", weight_bits=bits, block_size=size)
            graph.update(marked, held=BLOCKWISE_REASON)
    if weights_alone:
        return hold(graph, place(graph).integer, _WEIGHTS_ALONE, stored=True)
    return graph


def _block_size(graph: Graph, node: Node, bits: int) -> int:
    if layer := as_layer(graph, node):
        sizes = [size for size in (USUAL_BLOCKS[bits], USUAL_BLOCKS[4]) if layer.in_channels % size == 0]
        return sizes[0] if sizes and not layer.kernel else 0
    return USUAL_BLOCKS[bits] if holds_products(graph, node) else 0
