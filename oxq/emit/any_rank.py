"""Products that find their scales at run time take any rank, so the Reshapes that made them Gemms can go.

For a single token, those small kernels would take a tenth of the time.
"""

from __future__ import annotations

from oxq.emit.writer import Writer
from oxq.graph import Graph, Node
from oxq.graph.operands import with_constant
from oxq.graph.ways import Scaling
from oxq.ops import source_of

_AT_ANY_RANK = (Scaling.BY_ROW, Scaling.BY_GROUP)


def drop_reshapes(writer: Writer) -> None:
    graph = writer.graph
    planned = writer.plan.graph
    for rows in (node.output for node in planned.nodes if node.op == "Reshape"):
        layers = _readers_past_gains(planned, rows)
        if not all(writer.plan.placement.ways[layer].activations in _AT_ANY_RANK for layer in layers):
            continue
        sources = {_unflattened_input(planned, rows, layer) for layer in layers}
        if len(sources) != 1 or not (x := sources.pop()):
            continue
        graph.redirect(rows, writer.real(x), graph.readers(rows))
        for layer in layers:
            (restoring,) = graph.readers(layer.output)
            last = graph.producer(layer.output)
            assert last is not None
            graph.update(last, outputs=restoring.outputs)


def _readers_past_gains(graph: Graph, tensor: str) -> list[Node]:
    """List a tensor's readers past whatever scales or shifts each channel, since that works at any rank."""
    found = []
    for node in graph.readers(tensor):
        operands = with_constant(graph, node, "Mul") or with_constant(graph, node, "Add")
        by_channel = operands and operands[1].shape[:-1] in ((), (1,)) and not graph.is_exposed(node.output)
        found += _readers_past_gains(graph, node.output) if by_channel else [node]
    return found


def _unflattened_input(graph: Graph, rows: str, layer: Node) -> str:
    """Give the tensor that `rows` flattens, if the layer's result only goes back to that tensor's leading axes."""
    if layer.op != "Gemm" or graph.is_exposed(rows):
        return ""
    restoring = graph.sole_reader(layer.output, "Reshape")
    joined = graph.producer(restoring.inputs[1], "Concat") if restoring else None
    leading = graph.producer(joined.inputs[0], "Slice") if joined else None
    shape = graph.producer(leading.inputs[0], "Shape") if leading else None
    if not (joined and leading and shape) or shape.attrs:
        return ""
    x = shape.inputs[0]
    outputs = len(graph.constants[layer.inputs[1]])
    settings = [graph.constants.get(name) for name in (*leading.inputs[1:], *joined.inputs[1:])]
    restores = [None if each is None else each.tolist() for each in settings] == [[0], [-1], [outputs]]
    has_same_values = source_of(graph, x, ("Reshape",)) == source_of(graph, rows, ("Reshape",))
    return x if restores and has_same_values and graph.rank(x) != 1 else ""
