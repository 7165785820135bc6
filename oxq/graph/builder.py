"""How rewrites add nodes, and the loop that applies them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oxq.graph.ir import Array, Graph, Node
from oxq.graph.shapes import infer_outputs

#: A tensor's name, or the value of a new constant.
Operand = str | Array | np.generic | float | Sequence[int]
#: Edits the graph around a node and returns True, or declines and leaves it alone.
Rule = Callable[[Graph, Node], bool]

_MOST_ROUNDS = 200


class Builder:
    """Adds nodes that stand for `sources`. They are named after the first, and inherit the origins of all."""

    def __init__(self, graph: Graph, *sources: Node) -> None:
        self.graph = graph
        self.stem = sources[0].label if sources else "oxq"
        self.origins = tuple(dict.fromkeys(origin for source in sources for origin in source.origins))
        self.held = next((source.held for source in sources if source.held), "")

    def constant(self, value: Operand) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        name = self.graph.fresh(f"c{len(self.graph.names)}")
        self.graph.constants[name] = array.astype(np.float32) if array.dtype == np.float64 else array
        return name

    def op(self, op: str, *operands: Operand, out: str = "", **attrs: Any) -> str:
        """Add one node and return its output: a new tensor, or `out`, which it then defines anew."""
        name = self.graph.fresh(f"{self.stem}/{op}")
        inputs = tuple(map(self.constant, operands))
        node = Node(name, op, inputs, (out or name,), attrs, self.origins, held=self.held)
        if not out:
            self.graph.types.update(infer_outputs(self.graph, node))
        self.graph.add(node)
        return node.output

    def channels_last(self, x: str) -> str:
        return self.op("Transpose", x, perm=[0, *range(2, self.graph.rank(x) or 0), 1])

    def channels_first(self, x: str, out: str = "") -> str:
        rank = self.graph.rank(x) or 0
        return self.op("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)], out=out)


def bypass(graph: Graph, node: Node, source: str) -> bool:
    """Have the readers of `node` take `source`, which holds the same values."""
    if not graph.is_exposed(node.output):
        graph.redirect(node.output, source, graph.readers(node.output))
    elif (before := graph.producer(source)) and len(before.outputs) == 1 and not graph.is_exposed(source):
        # The name must live on, so the earlier node takes it over.
        graph.update(before, outputs=node.outputs[:1])
        graph.redirect(source, node.output, graph.readers(source))
    elif node.op == "Identity" and node.inputs == (source,):
        return False
    else:
        Builder(graph, node).op("Identity", source, out=node.output)
    return True


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Counter[str]:
    """Apply the first rule that fits each node until none fits, and count the uses of each."""
    applied: Counter[str] = Counter()
    for _ in range(_MOST_ROUNDS):
        before = applied.total()
        for tensor in [next(filter(None, node.outputs)) for node in graph.nodes]:
            if node := graph.producer(tensor):
                applied.update(next(([rule.__name__] for rule in rules if rule(graph, node)), []))
        if applied.total() == before:
            return applied
    raise RuntimeError(f"these rewrites keep undoing each other: {applied.most_common(3)}")
