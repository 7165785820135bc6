"""Take the mean token out of a language model's last layer, and out of the table that it is tied to.

Such a layer often has a few loud inputs whose weights are nearly the same for every token. They move all logits alike,
yet they would set the scales of the weights and of the input. So the mean of the rows is multiplied apart, in float.
"""

from __future__ import annotations

import numpy as np

from oxq.graph import Array, Builder, Constraint, Graph, Node
from oxq.graph.layers import Layer, as_layer
from oxq.graph.nested import bodies
from oxq.ops import final_readers

_IN_FLOAT = Constraint.in_float("it computes what all tokens share")


def split_off_mean_token(graph: Graph, node: Node) -> bool:
    layer = as_layer(graph, node)
    if not layer or not _is_head(graph, layer):
        return False
    # A subgraph may read the same table, and would then need a copy of its own.
    if any(map(bodies, graph.nodes)):
        return False
    mean = layer.weights.mean(axis=0, dtype=np.float64).astype(np.float32)
    if not _fills_a_channel(mean, layer.weights):
        return False
    tables = [each for each in graph.nodes if _looks_up(graph, each, layer.weights)]
    # The new ops stand for none of the user's, or the report would list the layer itself as float.
    build = Builder(graph)
    build.constraint = _IN_FLOAT
    rest = build.constant(layer.weights - mean)
    shared_logit = build.op("ReduceSum", build.op("Mul", layer.x, mean), [1])
    build.op("Add", _reading(graph, node, (layer.x, rest, *node.inputs[2:])), shared_logit, out=node.output)
    for table in tables:
        build.op("Add", _reading(graph, table, (rest, table.inputs[1])), mean, out=table.output)
    return True


def _is_head(graph: Graph, layer: Layer) -> bool:
    """Whether it gives a decoder's logits. Only a decoder's products start on smoothed weights."""
    return layer.node.constraint.ways[0].smoothed and not layer.kernel and not final_readers(graph, layer.node.output)


def _fills_a_channel(mean: Array, weights: Array) -> bool:
    """Whether the mean is most of the power of some input channel's weights."""
    power = np.einsum("oi,oi->i", weights, weights) / len(weights)
    return len(weights) > len(mean) and bool(np.any(np.square(mean) > power / 2))


def _looks_up(graph: Graph, node: Node, table: Array) -> bool:
    is_of_rows = node.op == "Gather" and node.attrs.get("axis", 0) == 0 and node.inputs[0] in graph.constants
    return is_of_rows and np.array_equal(graph.constants[node.inputs[0]], table)


def _reading(graph: Graph, node: Node, inputs: tuple[str, ...]) -> str:
    """Add a twin of the node that reads these inputs, and give its result. It keeps the name that configs match."""
    result = graph.fresh(f"{node.label}/centred")
    graph.types[result] = graph.type(node.output)
    return graph.update(node, inputs=inputs, outputs=(result,)).output
