"""What the kernels on codes share: their layout, their price, and how their nodes become a call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from oxq.fused.contract import MOST_PRODUCT_RATIO
from oxq.graph import Array, Builder, Graph, Grid, Kernel, Node, TensorType, Way
from oxq.graph.operands import permutation
from oxq.kernels.functions import KernelCall, add_call, as_function
from oxq.kernels.kind import Kind, Scope, Written, nodes_of, operands_of
from oxq.ops import BINARY, UNARY, Trait, activations, having, source_of
from oxq.ops.cost import CostModel, Work
from oxq.ops.qdq import DQ, Q, grid_of

_WITHOUT_RECORDS = ("HardSwish", "Celu", "Softsign", "ThresholdedRelu", "Neg", "Log", "Reciprocal", "Sin", "Cos")
POINTWISE = (*UNARY, *BINARY, *_WITHOUT_RECORDS)
_KEEP_LAYOUT = (*POINTWISE, *having(Trait.POOLS), "Concat", "Split", "Slice", "Pad", "Resize")


@dataclass(frozen=True)
class Body:
    """A kernel's nodes as they were written, on codes with their channels last."""

    graph: Graph
    #: Of its result.
    shape: list[int | None]
    #: Whether the plan has its channels on axis 1, so that the body starts and ends with Transposes.
    channels_first: bool
    #: Whether any of the plan's nodes has a constant for each channel.
    varies_by_channel: bool

    def operands(self, node: Node) -> list[tuple[str, Grid]]:
        """Give the codes that a node reads, from before any change of layout, with their grids. The input is first."""
        found = []
        for name in node.inputs:
            source = self.graph.producer(name, DQ)
            grid = grid_of(self.graph, source)
            assert source and grid
            found.append((source_of(self.graph, source.inputs[0], ("Transpose", "Tile")), grid))
        return sorted(found, key=lambda operand: operand[0] != self.graph.inputs[0])

    def quantizer(self, node: Node) -> Node:
        return next(reader for reader in self.graph.readers(node.output) if reader.op == Q)

    def result_grid(self, node: Node) -> Grid:
        grid = grid_of(self.graph, self.quantizer(node))
        assert grid is not None
        return grid

    @property
    def products(self) -> list[Node]:
        return [node for node in self.graph.nodes if node.op == "Mul"]

    def product_terms(self, product: Node) -> Array:
        """Give the three zero points of a Mul, and the ratio of its scales."""
        (_, a), (_, b) = self.operands(product)
        y = self.result_grid(product)
        ratio = np.float32(a.scale) * np.float32(b.scale) / np.float32(y.scale)
        return np.array([a.zero_point, b.zero_point, y.zero_point, min(ratio, MOST_PRODUCT_RATIO)], np.float32)


#: Gives the constants with which the kernel computes what the body does. Empty if there are none.
Parameters = Callable[[Body], list[Array]]


def kind_on_codes(op: str, match: Callable[[Scope], list[Kernel]], parameters: Parameters, passes: int = 1) -> Kind:
    """Make the record of a kernel that takes about as long as that many passes of integer arithmetic."""

    def work(costs: CostModel, kernel: Kernel, node: Node, way: Way) -> Work:
        is_last = node.name == kernel.nodes[-1]
        return {"kernel": 1, "arithmetic": passes * costs.elements(node.output)} if is_last else {}

    return Kind(op, on_codes=True, match=match, work=work, write=partial(_write, parameters))


def made_as_codes(scope: Scope) -> set[str]:
    """Give the coded tensors that a static node writes."""
    return {name for name in scope.coded if scope.placement.graph.producer(name) in scope.placement.static}


def has_channels_first(graph: Graph, tensor: str) -> bool:
    """Whether the channels are on axis 1. onnxruntime then keeps them last, so a Transpose to there costs nothing."""
    while node := graph.producer(tensor, *_KEEP_LAYOUT):
        tensor = max(activations(graph, node) or node.inputs[:1], key=lambda name: graph.rank(name) or 0)
    rank = graph.rank(tensor) or 0
    if node := graph.producer(tensor, "Transpose"):
        return rank > 2 and permutation(graph, node) == [0, rank - 1, *range(1, rank - 1)]
    return rank > 2 and not graph.producer(tensor, "Gemm", "MatMul", "Reshape")


def _write(parameters_of: Parameters, written: Written, kernel: Kernel) -> KernelCall | None:
    plan = written.plan
    nodes = nodes_of(plan, kernel)
    channels_first = kernel.settings["channels_first"]
    sources = [written.coded.get(name, "") for name in operands_of(plan, kernel)]
    output = written.coded.get(nodes[-1].output, "")
    shape = [size if isinstance(size, int) else None for size in plan.graph.shape(nodes[-1].output) or ()]
    if channels_first:
        shape = [shape[0], *shape[2:], shape[1]]
    graph = _body_graph(written.graph, sources, output, len(shape), channels_first=channels_first)
    if graph is None:
        return None
    constants = [plan.graph.constants[name] for node in nodes for name in node.inputs if name in plan.graph.constants]
    body = Body(graph, shape, channels_first, varies_by_channel=any(value.size != 1 for value in constants))
    if not (parameters := parameters_of(body)):
        return None
    build = Builder(written.graph, *reversed(nodes))
    codes = [build.channels_last(name) for name in sources] if channels_first else sources
    function = as_function(graph, kernel.op, [*graph.inputs, *[""] * len(parameters)])
    result = TensorType(np.dtype(np.uint8), tuple(shape))
    return add_call(build, function, [*codes, *parameters], {}, result, output, channels_first=channels_first)


def _body_graph(graph: Graph, sources: list[str], output: str, rank: int, *, channels_first: bool) -> Graph | None:
    """Cut out the written nodes between these codes. None if they compute nothing, or read something else too."""
    nodes = graph.between(sources, [output])
    read = {name for node in nodes for name in node.reads if not graph.producer(name)} - graph.constants.keys()
    if not any(node.op == Q for node in nodes) or not read <= set(sources):
        return None
    body = graph.blank()
    body.inputs = list(sources)
    body.outputs = [output]
    body.opsets = {"": graph.opset}
    body.types |= dict.fromkeys(sources, TensorType(np.dtype(np.uint8), (None,) * rank))
    for node in nodes:
        body.add(node)
    if channels_first:  # Once inlined, these cancel against those around the call.
        build = Builder(body)
        body.inputs = [body.fresh("x") for _ in sources]
        body.outputs = [body.fresh("y")]
        for name, source in zip(body.inputs, sources, strict=True):
            body.types[name] = body.types[source]
            build.channels_first(name, out=source)
        build.op("Transpose", output, perm=[0, *range(2, rank), 1], out=body.outputs[0])
    return body
