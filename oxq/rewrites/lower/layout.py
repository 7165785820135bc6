"""Keep the integer body channels-last to its end."""

from __future__ import annotations

from oxq.graph import Builder, Graph, Node
from oxq.rewrites.normalize.reshapes import fixed_target


def pool_channels_last(graph: Graph, node: Node) -> bool:
    """A Transpose between a global pool and its Flatten, where it moves nothing.

    onnxruntime carries its channels-last layout past a swish only if it sees a Transpose ahead to cancel against.
    Without one, it transposes the last feature map back, and pools it with slower kernels.
    """
    pool = graph.producer(node.input(0), "GlobalAveragePool") if node.op in ("Reshape", "Squeeze", "Flatten") else None
    if not pool or graph.rank(node.output) != 2 or not (target := fixed_target(graph, node.output)):
        return False
    if not graph.producer(pool.inputs[0], "Mul", "MaxPool"):
        return False
    build = Builder(graph, node)
    build.op("Reshape", build.channels_last(pool.output), target, out=node.output)
    return True
