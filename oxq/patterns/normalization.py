"""LayerNorm and its kin, as one op or written out. They divide by a small variance, so they stay float."""

from __future__ import annotations

from oxq.graph import Graph, Need, Node
from oxq.graph.claims import Claim, pattern
from oxq.graph.operands import scalar
from oxq.ops import RESHAPES, activations, source_of

_NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_MEANS = ("ReduceMean", "GlobalAveragePool")
_LAYOUT = (*RESHAPES, "Transpose")
_ARITHMETIC = ("Mul", "Div", "Add", "Sub", "Reciprocal")


@pattern("normalization", *_NORMS, "Sqrt")
def normalization(graph: Graph, node: Node) -> Claim | None:
    x, nodes = (node.inputs[0], [node]) if node.op in _NORMS else _written_out(graph, node)
    if not nodes:
        return None
    # A residual stream has a few huge channels, and every block adds to it, so its rounding would pile up.
    stream = graph.producer(source_of(graph, x, _LAYOUT), "Add")
    members = [stream, *nodes] if stream and len(activations(graph, stream)) == 2 else nodes
    reason = "normalization, and the residual stream that it reads, need more than 8 bits"
    return Claim(tuple(members), Need.NEVER, reason, can_be_forced=False)


def _written_out(graph: Graph, root: Node) -> tuple[str, list[Node]]:
    """The input and the nodes of `(x - mean) / sqrt(mean of squares + epsilon) * gamma + beta`."""
    epsilon = graph.producer(source_of(graph, root.inputs[0], _LAYOUT), "Add")
    variance = epsilon and next(iter(activations(graph, epsilon)), None)
    # It may be the mean of the squares less the square of the mean, held above zero.
    mean = graph.producer(source_of(graph, variance, (*_LAYOUT, "Sub", "Clip", "Relu")), *_MEANS) if variance else None
    square = mean and graph.producer(source_of(graph, mean.inputs[0], _LAYOUT), "Pow", "Mul")
    if not square or not (square.inputs[0] == square.inputs[1] or scalar(graph, square.inputs[1]) == 2):
        return "", []
    centre = graph.producer(square.inputs[0], "Sub")
    centred = centre and graph.producer(source_of(graph, centre.inputs[1], _LAYOUT), *_MEANS)
    x = source_of(graph, centre.inputs[0] if centre and centred else square.inputs[0], _LAYOUT)
    nodes = dict.fromkeys(graph.between({x}, root.outputs))
    inside = {x, *(name for node in nodes for name in node.outputs)}
    pending = [root.output]
    while pending:
        for reader in graph.value_readers(pending.pop()):
            sources = activations(graph, reader)
            if reader.op in _ARITHMETIC and reader not in nodes and all(_derives(graph, s, inside) for s in sources):
                nodes.update(dict.fromkeys(graph.between(inside, reader.outputs)))
                inside.update(name for node in nodes for name in node.outputs)
                pending.append(reader.output)
    return x, list(nodes)


def _derives(graph: Graph, tensor: str, inside: set[str]) -> bool:
    """Whether `tensor` is made from those inside by arithmetic alone."""
    if tensor in inside:
        return True
    node = graph.producer(tensor, *_ARITHMETIC, *_LAYOUT)
    return node is not None and all(_derives(graph, name, inside) for name in activations(graph, node))
