"""The float model in the units that people think in: a layer with its activation, inside a block."""

from __future__ import annotations

from oxq.config import Config
from oxq.models.front_end import float_graph
from oxq.models.source import Source
from oxq.ops import CLAMPS, GATES, WEIGHT_OPS, self_gate
from oxq.patterns.survey import survey
from oxq.rewrites.normalize import normalize

_LONGEST_TYPED = 24


class Units:
    def __init__(self, source: Source) -> None:
        graph = normalize(float_graph(source, Config()))
        inside: set[str] = set()
        for node in graph.nodes:
            if gated := self_gate(graph, node):
                inside.update(step.output for step in gated.nodes[:-1])
                alone = set(graph.value_readers(gated.x)) <= set(gated.nodes)
                if alone and graph.producer(gated.x, *WEIGHT_OPS):
                    inside.add(gated.x)
            elif node.op in (*CLAMPS, *GATES) and graph.sole_reader(node.inputs[0]) and not node.pin:
                inside.add(node.inputs[0])
        #: The user's tensors that hold what the units give. Those in between were folded away, or lie inside one.
        self.ends = [
            graph.lineage[name]
            for node in graph.nodes
            for name in node.outputs
            if name in graph.lineage and name not in inside
        ]
        blocks = survey(graph).blocks
        # The smallest block around each node, whose name is short.
        by_size = sorted(blocks, key=lambda block: -len(block.claim.nodes))
        self._aliases = {name: block.name for block in by_size for node in block.claim.nodes for name in node.origins}
        outer = [b for b in blocks if b.claim.is_block]
        self._blocks = {
            name: block.name for block in reversed(outer) for node in block.claim.nodes for name in node.origins
        }

    def block_of(self, node: str) -> str | None:
        return self._blocks.get(node)

    def alias_of(self, node: str) -> str:
        return node if len(node) <= _LONGEST_TYPED else self._aliases.get(node, node)
