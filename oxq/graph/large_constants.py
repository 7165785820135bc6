"""The float constants that are worth storing in 8 bits, whatever reads them."""

from __future__ import annotations

import numpy as np

from oxq.graph.ir import Array, Graph, Node
from oxq.graph.layers import as_layer
from oxq.graph.nested import LEAST_WEIGHTS, are_weights, bodies, inner_weights, outer_weights

# A shorter vector is a bias or a norm's gain, whose every value counts.
_LEAST_VECTOR = 1 << 15


def large_constants(graph: Graph, node: Node) -> list[str]:
    if node.op in ("LSTM", "GRU", "RNN", "If", "Loop", "Scan"):
        return outer_weights(graph, node)
    constants = {name: graph.constants[name] for name in node.reads if name in graph.constants}
    has_codes = any(values.itemsize == 1 and values.dtype != bool for values in constants.values())
    if has_codes or "uantize" in node.op:
        return []  # Its floats are the scales of what is quantized already.
    return [name for name, values in constants.items() if _can_shrink(values)]


def weight_inputs(graph: Graph, node: Node) -> list[str]:
    """Name the inputs that hold the node's weights. Those that a subgraph reads or holds are not among them."""
    if as_layer(graph, node):
        return [node.inputs[1]]
    return [name for name in large_constants(graph, node) if name in node.inputs]


def fits_in_int8(values: Array) -> bool:
    """Whether these are small whole numbers, as in a mask, and so lose nothing."""
    return bool((np.abs(values) <= 127).all() and (values == np.rint(values)).all())


def _can_shrink(values: Array) -> bool:
    if values.dtype != np.float32 or values.size < LEAST_WEIGHTS:
        return False
    return are_weights(values, may_be_flat=values.size >= _LEAST_VECTOR) or fits_in_int8(values)


def weight_count(graph: Graph, node: Node) -> int:
    """Count the numbers that would shrink if the node's weights were stored in 8 bits."""
    if layer := as_layer(graph, node):
        return layer.weights.size
    inner = [weights for body in bodies(node) for weights in inner_weights(body).values()]
    return sum(graph.constants[name].size for name in large_constants(graph, node)) + sum(each.size for each in inner)
