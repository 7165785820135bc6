"""Squeeze-excite: pool a feature map, pass it through small layers to a gate, and scale a feature map by that."""

from __future__ import annotations

from oxq.graph import Graph, Need, Node
from oxq.graph.claims import Claim, pattern
from oxq.graph.layers import as_layer
from oxq.ops import CLAMPS, GATES, REARRANGEMENTS, activations, self_gate

_PASSES = (*REARRANGEMENTS, *CLAMPS, *GATES, "LeakyRelu", "Tanh", "Mul", "Add")


@pattern("squeeze-excite", "Mul")
def squeeze_excite(graph: Graph, node: Node) -> Claim | str | None:
    """The pooled tensor need not be the gated one: decoders gate a skip by what they pooled after it."""
    if len(activations(graph, node)) != 2 or self_gate(graph, node) or (graph.rank(node.output) or 0) < 3:
        return None
    attempts = [_branch(graph, gate) for gate in node.inputs]
    for branch in attempts:
        if isinstance(branch, list):
            return Claim((*branch, node), Need.ALWAYS, is_block=True)
    return next((reason for reason in attempts if isinstance(reason, str)), None)


def _branch(graph: Graph, tensor: str) -> list[Node] | str | None:
    """The nodes from the pool to `tensor`, or why they are no squeeze-excite branch."""
    nodes: list[Node] = []
    obstacle = ""
    while (node := graph.producer(tensor)) and node.op != "GlobalAveragePool":
        if gated := self_gate(graph, node):
            nodes = [*gated.nodes, *nodes]
            tensor = gated.x
            continue
        if node.op in ("GlobalMaxPool", "ReduceMax"):
            return f"it pools by {node.op}, not by a mean" if _has(nodes, GATES) else None
        if len(sources := activations(graph, node)) != 1 or _is_feature_map(graph, node):
            return None
        if node.op not in _PASSES and not as_layer(graph, node):
            obstacle = f"{node.op} {node.label!r} between its pool and its gate has no integer form"
        nodes = [node, *nodes]
        tensor = sources[0]
    if node is None or not nodes:
        return None
    layers = [index for index, member in enumerate(nodes) if as_layer(graph, member)]
    if obstacle or not layers:
        return obstacle or ("no Conv or Gemm lies between its pool and its gate" if _has(nodes, GATES) else None)
    last = [member for member in nodes[layers[-1] + 1 :] if member.op not in REARRANGEMENTS]
    if not _has(last, GATES) or self_gate(graph, last[-1]):
        return f"it ends in {(last or [nodes[layers[-1]]])[-1].op}, not in a sigmoid or hard-sigmoid"
    return [node, *nodes]


def _has(nodes: list[Node], ops: tuple[str, ...]) -> bool:
    return any(node.op in ops for node in nodes)


def _is_feature_map(graph: Graph, node: Node) -> bool:
    """A Conv over more than one pixel: the walk has left the pooled branch. ECA's 1-D Conv over channels has not."""
    return node.op == "Conv" and graph.size(node.output, 1) != 1 and set((graph.shape(node.output) or ())[2:]) != {1}
