"""The blocks of segmentation networks: ASPP, and the head that ends in a class per pixel."""

from __future__ import annotations

from oxq.graph import Node
from oxq.ops import AVERAGES, RESHAPES, activations, source_of
from oxq.patterns.blocks.bottlenecks import Found
from oxq.patterns.blocks.stages import Stage, Stages

_ENLARGING = ("Resize", "Expand", "Tile")
_PASSING = (*RESHAPES, "Transpose")
_BRANCHES = {"1x1": "a 1×1 branch", "dilated": "a dilated branch", "pool": "a branch of a pool, a Conv and a Resize"}


def aspp(stages: Stages, last: Stage) -> Found:
    concat = _producer(stages, last.x, "Concat")
    if not concat or last.kind != "1x1" or len(concat.inputs) < 3:
        return
    branches = [_branch(stages, name) for name in concat.inputs]
    kinds = {kind for kind, _, _ in branches}
    if not kinds & {"dilated", "pool"}:
        return
    if missing := [text for kind, text in _BRANCHES.items() if kind not in kinds]:
        yield f"it lacks {missing[0]}"
    elif "" in kinds:
        yield "one of its branches is not a 1×1, dilated or pooled Conv"
    elif len({x for _, x, _ in branches}) > 1:
        yield "its branches do not all start at one tensor"
    else:
        yield [*(node for _, _, nodes in branches for node in nodes), concat, *last.nodes]


def _branch(stages: Stages, tensor: str) -> tuple[str, str, list[Node]]:
    """Its kind, where it starts, and its nodes."""
    resizes: list[Node] = []
    while resize := _producer(stages, resizes[-1].inputs[0] if resizes else tensor, *_ENLARGING):
        resizes.append(resize)
    stage = stages.before(resizes[-1].inputs[0] if resizes else tensor)
    if not isinstance(stage, Stage):
        return "", tensor, []
    if resizes:
        pool = _producer(stages, stage.x, *AVERAGES)
        return ("pool", stages.source(pool.inputs[0]), [pool, *stage.nodes, *resizes]) if pool else ("", tensor, [])
    # A separable branch is a dilated depthwise Conv and a 1×1.
    chain = [step for step in stages.chain(stage, 2) if isinstance(step, Stage)]
    first = chain[0] if chain[0].kind == "depthwise" and stage.kind == "1x1" else stage
    kind = "dilated" if max(first.layer.dilations) > 1 else "1x1" if first.kind == "1x1" else ""
    return kind, stages.source(first.x), [*first.nodes, *stage.nodes]


def head(stages: Stages, last: Stage) -> Found:
    graph = stages.graph
    after = (*_PASSING, "Softmax", "LogSoftmax", "Sigmoid", "ArgMax", *_ENLARGING, "Cast")
    ends = {source_of(graph, name, after) for name in graph.outputs}
    if last.output not in ends or not last.is_linear or set((graph.shape(last.output) or ())[2:]) <= {1}:
        return
    resize = _producer(stages, last.x, *_ENLARGING)
    nodes, x = [*filter(None, [resize]), *last.nodes], resize.inputs[0] if resize else last.x
    convs = 0
    while isinstance(stage := stages.before(x), Stage) and _is_in_head(stages, stage):
        nodes, x, convs = [*stage.nodes, *nodes], stage.x, convs + 1
        yield nodes
    join = _producer(stages, x, "Concat", "Add")
    enlarged = [_producer(stages, name, *_ENLARGING) for name in activations(graph, join)] if join else []
    if convs and join and len(enlarged) == 2 and any(enlarged):
        yield [*filter(None, enlarged), join, *nodes]
    elif not convs and (resize or any(enlarged)):
        yield "no Conv with an activation comes before its classifier"


def _is_in_head(stages: Stages, stage: Stage) -> bool:
    alone = len(stages.graph.value_readers(stage.output)) == 1
    ends_aspp = any(not isinstance(found, str) for found in aspp(stages, stage))
    activated = not stage.is_linear or stage.kind == "depthwise"
    return alone and activated and max(stage.layer.strides) == 1 and not ends_aspp


def _producer(stages: Stages, tensor: str, *ops: str) -> Node | None:
    """Past changes of layout, and the pins of a model that is already quantized."""
    while (node := stages.graph.producer(tensor)) and (node.op in _PASSING or node.pin):
        tensor = node.inputs[0]
    return stages.graph.producer(tensor, *ops)
