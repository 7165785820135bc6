"""Products that find their scales at run time take any rank, so the Reshapes that made them Gemms can go.

For a single token, those small kernels would take a tenth of the time.
"""

from __future__ import annotations

from oxq.emit.writer import Writer
from oxq.graph import Graph, Node


def drop_reshapes(writer: Writer) -> None:
    graph, plan = writer.graph, writer.plan
    for node in plan.graph.nodes:
        if node.op != "Gemm" or not node.spec.smoothed or not (node.spec.dynamic or node.spec.block_size):
            continue
        before, after = graph.producer(node.inputs[0], "Reshape"), graph.sole_reader(node.output, "Reshape")
        if not before or not after or not _restores_shape(plan.graph, before.inputs[0], after, node):
            continue
        graph.redirect(before.output, before.inputs[0], graph.between({before.output}, [node.output]))
        last = graph.producer(node.output)
        assert last is not None
        graph.update(last, outputs=after.outputs)


def _restores_shape(graph: Graph, x: str, after: Node, layer: Node) -> bool:
    """Whether the Reshape after the layer gives its result the leading axes of `x`."""
    outputs = len(graph.constants[layer.inputs[1]])
    joined = graph.producer(after.inputs[1], "Concat")
    leading = graph.producer(joined.inputs[0], "Slice") if joined else None
    shape = graph.producer(leading.inputs[0], "Shape") if leading else None
    if not (joined and leading and shape) or shape.inputs[0] != x or shape.attrs:
        return False
    settings = [graph.constants.get(name) for name in (*leading.inputs[1:], *joined.inputs[1:])]
    return [None if each is None else each.tolist() for each in settings] == [[0], [-1], [outputs]]
