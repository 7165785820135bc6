"""Find the runs of nodes that the library's Block kernel can compute. `fused/blocks/block.h` describes its stages."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, field

from oxq.graph import Graph, Node
from oxq.graph.layers import Layer
from oxq.ops import RESHAPES
from oxq.patterns import block_stages
from oxq.patterns.block_stages import Stage

_FILTERS = {"depthwise": block_stages.depthwise, "max_pool": block_stages.max_pool, "resize": block_stages.resize}


@dataclass(frozen=True, eq=False)
class FusedBlock:
    x: str
    #: By their names in the kernel, in the order in which they run.
    stages: dict[str, Stage] = field(default_factory=dict)

    @property
    def nodes(self) -> list[Node]:
        return [node for stage in self.stages.values() for node in stage.nodes]

    @property
    def layers(self) -> list[Layer]:
        return [stage.layer for stage in self.stages.values() if stage.layer]

    @property
    def operands(self) -> list[str]:
        """The input, and then any gate and any skip."""
        return [self.x, *(stage.operand for stage in self.stages.values() if stage.operand)]

    @property
    def output(self) -> str:
        return self.nodes[-1].output if self.stages else self.x


def find_fused_blocks(graph: Graph, allowed: Container[Node]) -> list[FusedBlock]:
    """Start a block at each node that is still free, and take as many stages as follow."""
    free, blocks = {node for node in graph.nodes if node in allowed}, []
    for node in graph.nodes:
        for x in node.inputs[: 2 if node.op == "Mul" else 1] if node in free else ():
            if graph.is_float(x) and graph.size(x, 1) and (block := _grown(graph, x, node, free)).stages:
                blocks.append(block)
                free.difference_update(block.nodes)
                break
    return blocks


def _grown(graph: Graph, x: str, first: Node, free: set[Node]) -> FusedBlock:
    block = FusedBlock(x)

    def following(find: Callable[[Graph, Node, str], Stage | None]) -> Stage | None:
        node = block_stages.only_reader(graph, block.output) if block.stages else first
        stage = find(graph, node, block.output) if node else None
        return stage if stage and free.issuperset(stage.nodes) else None

    def take(name: str, stage: Stage | None) -> bool:
        if stage:
            block.stages[name] = block_stages.with_activation(graph, stage, free)
        return stage is not None

    take("expand", following(block_stages.dense))
    for name, find in _FILTERS.items():
        if take(name, following(find)):
            break
    excited = _squeeze_excite(graph, block.output, free)
    if excited and (not graph.is_exposed(block.output) if block.stages else first is excited["squeeze"].nodes[0]):
        block.stages.update(excited)
    elif take("mean", following(block_stages.mean)):
        return block
    else:
        take("gate", following(block_stages.gate))
    project = following(block_stages.pointwise) if block.stages else None
    if project and not _expands_for_next_block(graph, project, free):
        take("project", project)
    if block.stages:
        take("skip", following(block_stages.skip))
    if list(block.stages) in (["expand"], ["expand", "skip"]) and block.layers[0].is_pointwise:
        # As the last stage, it writes the result directly.
        return FusedBlock(x, {name.replace("expand", "project"): stage for name, stage in block.stages.items()})
    return block


def _expands_for_next_block(graph: Graph, stage: Stage, free: set[Node]) -> bool:
    """The tensors between blocks go through memory, so a block ends where they are narrow."""
    if not stage.layer or stage.layer.out_channels <= stage.layer.in_channels:
        return False
    result = block_stages.with_activation(graph, stage, free).nodes[-1].output
    reader = block_stages.only_reader(graph, result)
    return reader is not None and block_stages.depthwise(graph, reader, result) is not None


def _squeeze_excite(graph: Graph, x: str, free: set[Node]) -> dict[str, Stage]:
    """Give the two stages that gate `x` by its own mean, if nothing else reads it."""
    readers = {node.op: node for node in graph.readers(x)}
    if len(graph.readers(x)) != 2 or readers.keys() != {"GlobalAveragePool", "Mul"}:
        return {}
    stages, leading = {}, [readers["GlobalAveragePool"]]
    tensor = leading[0].output
    for name in ("squeeze", "excite"):
        leading += _reshapes_of(graph, tensor)
        tensor = leading[-1].output if leading else tensor
        reader = block_stages.only_reader(graph, tensor)
        stage = block_stages.pointwise(graph, reader, tensor) if reader else None
        if not stage:
            return {}
        stages[name] = block_stages.with_activation(graph, stage, free).between(leading, [])
        tensor, leading = stages[name].nodes[-1].output, []
    trailing = _reshapes_of(graph, tensor)
    tensor, product = trailing[-1].output if trailing else tensor, readers["Mul"]
    stages["excite"] = stages["excite"].between([], [*trailing, product])
    gate = block_stages.gate(graph, product, x)
    squeeze, excite = (stage.layer for stage in stages.values())
    fits = (
        squeeze and excite and (squeeze.in_channels, squeeze.out_channels) == (excite.out_channels, excite.in_channels)
    )
    is_own = gate and gate.operand == tensor and block_stages.only_reader(graph, tensor) is product
    return stages if fits and is_own and all(free.issuperset(stage.nodes) for stage in stages.values()) else {}


def _reshapes_of(graph: Graph, tensor: str) -> list[Node]:
    """The changes of shape that follow, as long as each sample stays one vector."""
    nodes = []
    while (node := block_stages.only_reader(graph, tensor)) and node.op in (*RESHAPES, "Transpose"):
        long_axes = [[size for size in (graph.shape(x) or (None,))[1:] if size != 1] for x in (tensor, node.output)]
        if long_axes[0] != long_axes[1] or len(long_axes[0]) > 1 or not graph.constants.keys() >= set(node.inputs[1:]):
            break
        nodes.append(node)
        tensor = node.output
    return nodes
