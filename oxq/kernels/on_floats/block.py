"""Block: a dense layer, a filter, a squeeze-excite, a projection and a skip as one kernel. Each stage is optional."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from oxq.graph import Graph, Kernel, Node
from oxq.graph.layers import Layer
from oxq.kernels.functions import KernelCall
from oxq.kernels.kind import Kind, Scope, Written, operands_of
from oxq.kernels.on_floats import stages
from oxq.kernels.on_floats.activations import with_activation
from oxq.kernels.on_floats.calls import Layout, kernel_of_stages, write_call
from oxq.kernels.on_floats.pricing import work_in_loops
from oxq.kernels.on_floats.stages import Stage
from oxq.ops import RESHAPES

_FILTERS = {"depthwise": stages.depthwise, "max_pool": stages.max_pool, "resize": stages.resize}


@dataclass(frozen=True, eq=False)
class _Match:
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
    def output(self) -> str:
        return self.nodes[-1].output if self.stages else self.x


def _match(scope: Scope) -> list[Kernel]:
    """Start a block at each node that is still free, and take as many stages as follow."""
    graph = scope.placement.graph
    free = {node for node in graph.nodes if node in scope.nodes}
    kernels = []
    for node in graph.nodes:
        if node in free and (match := _starting_at(graph, node, free)):
            kernels.append(kernel_of_stages("Block", match.x, graph.size(match.x, 1), match.stages))
            free.difference_update(match.nodes)
    return kernels


def _starting_at(graph: Graph, node: Node, free: set[Node]) -> _Match | None:
    inputs = node.inputs if node.op == "Mul" else node.inputs[:1]
    matches = (_grown(graph, x, node, free) for x in inputs if graph.is_float(x) and graph.size(x, 1))
    return next((match for match in matches if match.stages), None)


def _grown(graph: Graph, x: str, first: Node, free: set[Node]) -> _Match:
    block = _Match(x)

    def following(find: Callable[[Graph, Node, str], Stage | None]) -> Stage | None:
        node = stages.only_reader(graph, block.output) if block.stages else first
        stage = find(graph, node, block.output) if node else None
        return stage if stage and free.issuperset(stage.nodes) else None

    def take(name: str, stage: Stage | None) -> bool:
        if stage:
            block.stages[name] = with_activation(graph, stage, free)
        return stage is not None

    take("expand", following(stages.dense))
    for name, find in _FILTERS.items():
        if take(name, following(find)):
            break
    excited = _squeeze_excite(graph, block.output, free)
    if excited and (not graph.is_exposed(block.output) if block.stages else first is excited["squeeze"].nodes[0]):
        block.stages.update(excited)
    elif take("mean", following(stages.mean)):
        return block
    else:
        take("gate", following(stages.gate))
    project = following(stages.pointwise) if block.stages else None
    if project and not _expands_for_next_block(graph, project, free):
        take("project", project)
    if block.stages:
        take("skip", following(stages.skip))
    if list(block.stages) in (["expand"], ["expand", "skip"]) and block.layers[0].is_pointwise:
        # As the last stage, it writes the result directly.
        return _Match(x, {name.replace("expand", "project"): stage for name, stage in block.stages.items()})
    return block


def _expands_for_next_block(graph: Graph, stage: Stage, free: set[Node]) -> bool:
    """Whether a layer widens for a depthwise one. What lies between blocks goes through memory, so is best narrow."""
    if not stage.layer or stage.layer.out_channels <= stage.layer.in_channels:
        return False
    result = with_activation(graph, stage, free).output
    reader = stages.only_reader(graph, result)
    return reader is not None and stages.depthwise(graph, reader, result) is not None


def _squeeze_excite(graph: Graph, x: str, free: set[Node]) -> dict[str, Stage]:
    """Give the two stages that gate `x` by its own mean, if nothing else reads it."""
    readers = {node.op: node for node in graph.readers(x)}
    if len(graph.readers(x)) != 2 or readers.keys() != {"GlobalAveragePool", "Mul"}:
        return {}
    pool = readers["GlobalAveragePool"]
    product = readers["Mul"]
    squeeze = _layer_after(graph, pool.output, free)
    excite = squeeze and _layer_after(graph, squeeze.output, free)
    if not (squeeze and squeeze.layer and excite and excite.layer):
        return {}
    channels = squeeze.layer.in_channels, squeeze.layer.out_channels
    fits = channels == (excite.layer.out_channels, excite.layer.in_channels)
    excite = excite.between([], _reshapes_of(graph, excite.output))
    gate = stages.gate(graph, product, x)
    is_own_gate = gate and gate.operand == excite.output and stages.only_reader(graph, excite.output) is product
    found = {"squeeze": squeeze.between([pool], []), "excite": excite.between([], [product])}
    return found if fits and is_own_gate and all(free.issuperset(stage.nodes) for stage in found.values()) else {}


def _layer_after(graph: Graph, vector: str, free: set[Node]) -> Stage | None:
    """Give the pointwise layer that alone reads a pooled vector, with the reshapes before it and its activation."""
    reshapes = _reshapes_of(graph, vector)
    x = reshapes[-1].output if reshapes else vector
    reader = stages.only_reader(graph, x)
    stage = stages.pointwise(graph, reader, x) if reader else None
    return with_activation(graph, stage, free).between(reshapes, []) if stage else None


def _reshapes_of(graph: Graph, tensor: str) -> list[Node]:
    """List the changes of shape that follow, as long as each sample stays one vector."""
    nodes = []
    while (node := stages.only_reader(graph, tensor)) and node.op in (*RESHAPES, "Transpose"):
        long_axes = [[size for size in (graph.shape(x) or (None,))[1:] if size != 1] for x in (tensor, node.output)]
        if long_axes[0] != long_axes[1] or len(long_axes[0]) > 1 or not graph.constants.keys() >= set(node.inputs[1:]):
            break
        nodes.append(node)
        tensor = node.output
    return nodes


def _write(written: Written, kernel: Kernel) -> KernelCall:
    plan = written.plan
    graph = plan.graph
    x, *others = operands_of(plan, kernel)
    is_picture = graph.rank(x) == 4
    first = plan.placement.by_name.get(kernel.settings["layers"].get("expand", ""))
    # A stem copies its input in any case, and can change its layout on the way.
    is_stem = x in graph.inputs and x not in others
    if is_stem and first and max(graph.constants[first.inputs[1]].shape[2:], default=1) > 1:
        return write_call(written, kernel, Layout(input=False, others=True), channels_first=[1])
    return write_call(written, kernel, Layout(input=is_picture, others=is_picture))


BLOCK = Kind("Block", on_codes=False, match=_match, work=work_in_loops, write=_write, ways=stages.ways_of)
