"""Group the float model's nodes as people think of them: a layer with its activation, inside a block."""

from __future__ import annotations

from oxq.config import Config
from oxq.graph import Graph
from oxq.models.source import Source
from oxq.ops import CLAMPS, GATES, WEIGHT_OPS, self_gate
from oxq.patterns.survey import survey
from oxq.rewrites.normalize import normalize
from oxq.targets.importing import imported

# A node with a longer name than this is addressed by that of its block, which is easier to type.
_MAX_NAME_LENGTH = 24


class LayerBoundaries:
    """Where each layer of a float model ends, and which blocks its nodes lie in."""

    def __init__(self, source: Source) -> None:
        graph = normalize(imported(source, Config()))
        inner = _inner_tensors(graph)
        tensors = [name for node in graph.nodes for name in node.outputs]
        #: The lineage of each layer's result. The user's other tensors were folded away, or lie inside a layer.
        self.ends = [graph.lineage[name] for name in tensors if name in graph.lineage and name not in inner]

        # By the name of the user's node. In each loop, a later block takes a node from an earlier one.
        self._smallest_blocks: dict[str, str] = {}
        self._outer_blocks: dict[str, str] = {}
        blocks = survey(graph).blocks
        for block in sorted(blocks, key=lambda block: -len(block.claim.nodes)):
            for node in block.claim.nodes:
                self._smallest_blocks.update(dict.fromkeys(node.origins, block.name))
        for block in reversed([block for block in blocks if block.claim.is_block]):
            for node in block.claim.nodes:
                self._outer_blocks.update(dict.fromkeys(node.origins, block.name))

    def block_of(self, node: str) -> str | None:
        """Return the name of the block that a node is listed under, if any."""
        return self._outer_blocks.get(node)

    def alias_of(self, node: str) -> str:
        """Return a short name by which an option can address a node: its own, or that of its smallest block."""
        if len(node) <= _MAX_NAME_LENGTH:
            return node
        return self._smallest_blocks.get(node, node)


def _inner_tensors(graph: Graph) -> set[str]:
    """Return the tensors that lie inside an activation, or between a layer and its activation."""
    inner: set[str] = set()
    for node in graph.nodes:
        if gated := self_gate(graph, node):
            inner.update(member.output for member in gated.nodes[:-1])
            has_no_other_reader = set(graph.value_readers(gated.x)) <= set(gated.nodes)
            if has_no_other_reader and graph.producer(gated.x, *WEIGHT_OPS):
                inner.add(gated.x)
        elif node.op in (*CLAMPS, *GATES) and graph.sole_reader(node.inputs[0]) and not node.pin:
            inner.add(node.inputs[0])
    return inner
