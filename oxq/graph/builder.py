"""How rewrites add nodes, and the loop that applies them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oxq import bulk
from oxq.graph.ir import Array, Graph, Node
from oxq.graph.shapes import infer_outputs
from oxq.graph.spec import Pin, Spec
from oxq.graph.ways import UNCONSTRAINED

#: A tensor's name, or the value of a new constant.
Operand = str | Array | np.generic | float | Sequence[int]
#: Edits the graph around a node and returns True, or declines and leaves it alone.
Rule = Callable[[Graph, Node], bool]

_MOST_ROUNDS = 200
# TensorFlow joins the names of fused ops. Repeated in each new node, they can outweigh a small model's weights.
_LONGEST_STEM = 100


class Builder:
    """Adds nodes that stand for `sources`. They are named after the first, and inherit the origins of all."""

    def __init__(self, graph: Graph, *sources: Node) -> None:
        self.graph = graph
        self.stem = sources[0].label[-_LONGEST_STEM:] if sources else "oxq"
        self.origins = tuple(dict.fromkeys(origin for source in sources for origin in source.origins))
        # If any of them may not be static, neither may what stands for it.
        strictest = min(sources, key=lambda source: source.may_be_static, default=None)
        self.constraint = strictest.constraint if strictest else UNCONSTRAINED
        self.spec = sources[0].spec if sources else Spec()

    def constant(self, value: Operand) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        name = self.graph.fresh(f"c{len(self.graph.names)}")
        self.graph.constants[name] = bulk.kept(array.astype(np.float32) if array.dtype == np.float64 else array)
        return name

    def op(self, op: str, *operands: Operand, out: str = "", **attrs: Any) -> str:
        """Add one node and return its output: a new tensor, or `out`, which it then defines anew."""
        name = self.graph.fresh(f"{self.stem}/{op}")
        inputs = tuple(map(self.constant, operands))
        # As a file will hold them, so that a graph means the same once it has been saved.
        attrs = {key: float(np.float32(value)) if isinstance(value, float) else value for key, value in attrs.items()}
        node = Node(name, op, inputs, (out or name,), attrs, self.origins, constraint=self.constraint, spec=self.spec)
        if not out:
            self.graph.types.update(infer_outputs(self.graph, node))
        elif op == "Transpose" and "perm" in attrs and (lineage := self.graph.lineage.get(out)):
            self.graph.lineage.setdefault(inputs[0], lineage.before_transpose(attrs["perm"]))
        self.graph.add(node)
        return node.output

    def pin(self, x: str, pin: Pin, out: str = "") -> str:
        """In float a pin only clips, so that calibration sees what the nodes after it will."""
        result = self.op("Clip", x, *(pin.grid.range if pin.grid else ()), out=out, pin=pin)
        self.graph.types.setdefault(result, self.graph.type(x))
        return result

    def channels_last(self, x: str) -> str:
        return self.op("Transpose", x, perm=[0, *range(2, self.graph.rank(x) or 0), 1])

    def channels_first(self, x: str, out: str = "") -> str:
        rank = self.graph.rank(x) or 0
        return self.op("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)], out=out)


def bypass(graph: Graph, node: Node, source: str) -> bool:
    """Have the readers of `node` take `source`, which holds the same values."""
    if lineage := graph.lineage.get(node.output):
        graph.lineage.setdefault(source, lineage)
    if not graph.is_exposed(node.output):
        graph.redirect(node.output, source, graph.readers(node.output))
    elif (before := graph.producer(source)) and len(before.outputs) == 1 and not graph.is_exposed(source):
        # The name must live on, so the earlier node takes it over.
        graph.update(before, outputs=node.outputs[:1])
        graph.redirect(source, node.output, graph.readers(source))
        graph.discard(before)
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
