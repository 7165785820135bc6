"""See a graph as Convs with their activations, and squeeze-excites between them."""

from __future__ import annotations

from dataclasses import dataclass

from oxq.graph import Graph, Node
from oxq.graph.layers import Layer, as_layer
from oxq.ops import GATES, RESHAPES, UNARY, activations, gated_operand, self_gate
from oxq.patterns import Matches

_LAYOUT = (*RESHAPES, "Transpose")


@dataclass(frozen=True, eq=False)
class ConvUnit:
    """A Conv with its padding, whatever is left of its BatchNorm or layer scale, and its activation."""

    layer: Layer
    nodes: tuple[Node, ...]
    x: str
    output: str
    is_linear: bool

    @property
    def kind(self) -> str:
        """1x1, depthwise or kxk."""
        layer = self.layer
        return "depthwise" if layer.groups == layer.in_channels > 1 else "kxk" if max(layer.kernel) > 1 else "1x1"

    @property
    def widens(self) -> bool:
        return self.layer.out_channels > self.layer.in_channels


@dataclass(frozen=True, eq=False)
class Excite:
    nodes: tuple[Node, ...]
    x: str
    output: str
    kind = "se"


class Units:
    def __init__(self, graph: Graph, matches: Matches) -> None:
        self.graph = graph
        claims = [claim for claim in matches.claims if claim.is_block and claim.nodes[-1].op == "Mul"]
        inside = {node for claim in claims for node in claim.nodes}
        layers = [as_layer(graph, node) for node in graph.nodes if node.op == "Conv" and node not in inside]
        self.all = [self._unit(layer) for layer in layers if layer]
        self._by_output: dict[str, ConvUnit | Excite] = {unit.output: unit for unit in self.all}
        for claim in claims:
            last = claim.nodes[-1]
            x = gated_operand(graph, last) or next(n for n in last.inputs if graph.producer(n) not in claim.nodes)
            after = self.trailing(last.output)
            output = (after or [last])[-1].output
            self._by_output[output] = Excite((*claim.nodes, *after), self.source(x), output)

    def before(self, tensor: str) -> ConvUnit | Excite | None:
        return self._by_output.get(self.source(tensor))

    def ending_with(self, node: Node) -> ConvUnit | Excite | None:
        return self._by_output.get((self.trailing(node.output) or [node])[-1].output)

    def source(self, tensor: str) -> str:
        """Back past changes of layout, as far as the end of a unit."""
        while tensor not in self._by_output and (step := self.graph.producer(tensor, *_LAYOUT)):
            tensor = step.inputs[0]
        return tensor

    def beyond(self, tensor: str) -> str:
        """On past changes of layout, such as those around a 1-D Conv."""
        while step := self.graph.sole_reader(tensor, *_LAYOUT):
            tensor = step.output
        return tensor

    def chain(self, last: ConvUnit, most: int) -> list[ConvUnit | Excite]:
        """`last` and the steps before it, as far as each feeds only the next."""
        steps: list[ConvUnit | Excite] = [last]
        while len(steps) < most and (step := self.before(steps[0].x)) and self.feeds_only(step.output, steps[0]):
            steps.insert(0, step)
        return steps

    def feeds_only(self, tensor: str, step: ConvUnit | Excite) -> bool:
        readers = self.graph.value_readers(tensor)
        passing = [reader for reader in readers if reader not in step.nodes]
        private = all(reader.op in _LAYOUT and self.feeds_only(reader.output, step) for reader in passing)
        return private and not self.graph.is_exposed(tensor)

    def trailing(self, tensor: str) -> list[Node]:
        """Crops, pins, and steps by a constant, each the only reader of the one before."""
        nodes: list[Node] = []
        while (node := self.graph.sole_reader(tensor)) and (
            node.pin or node.op == "Slice" or (node.op in ("Mul", "Add") and len(activations(self.graph, node)) == 1)
        ):
            nodes.append(node)
            tensor = node.output
        return nodes

    def activation(self, tensor: str) -> list[Node]:
        """The nodes of the activation that takes all of this tensor. A gate at the end is not one."""
        graph = self.graph
        tensor = self.beyond(tensor)
        readers = graph.value_readers(tensor)
        for reader in readers:
            if (gated := self_gate(graph, reader)) and gated.x == tensor and set(readers) <= set(gated.nodes):
                return [*gated.nodes, *self.trailing(reader.output)]
        node = graph.sole_reader(tensor, *UNARY, "PRelu")
        return [node, *self.trailing(node.output)] if node and node.op not in GATES else []

    def _unit(self, layer: Layer) -> ConvUnit:
        pad = self.graph.producer(layer.x, "Pad")
        nodes = [*([pad] if pad and self.graph.sole_reader(layer.x) else []), layer.node]
        nodes += self.trailing(layer.node.output)
        activation = self.activation(nodes[-1].output)
        nodes += activation
        # A quantized model may leave its Relu to a grid that starts at zero.
        rectified = any(node.pin and node.pin.grid and not node.pin.grid.zero_point for node in nodes)
        return ConvUnit(layer, tuple(nodes), nodes[0].inputs[0], nodes[-1].output, not (activation or rectified))
