"""The blocks of segmentation networks: ASPP, and the head that ends in a class per pixel."""

from __future__ import annotations

from oxq.graph import Node
from oxq.ops import AVERAGES, RESHAPES, activations, source_of
from oxq.patterns.blocks.bottlenecks import Found
from oxq.patterns.blocks.units import ConvUnit, Units

_ENLARGING = ("Resize", "Expand", "Tile")
_PASSING = (*RESHAPES, "Transpose")
_BRANCHES = {"1x1": "a 1×1 branch", "dilated": "a dilated branch", "pool": "a branch of a pool, a Conv and a Resize"}


def aspp(units: Units, last: ConvUnit) -> Found:
    concat = _producer(units, last.x, "Concat")
    if not concat or last.kind != "1x1" or len(concat.inputs) < 3:
        return
    branches = [_branch(units, name) for name in concat.inputs]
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


def _branch(units: Units, tensor: str) -> tuple[str, str, list[Node]]:
    """Its kind, where it starts, and its nodes."""
    resizes: list[Node] = []
    while resize := _producer(units, resizes[-1].inputs[0] if resizes else tensor, *_ENLARGING):
        resizes.append(resize)
    unit = units.before(resizes[-1].inputs[0] if resizes else tensor)
    if not isinstance(unit, ConvUnit):
        return "", tensor, []
    if resizes:
        pool = _producer(units, unit.x, *AVERAGES)
        return ("pool", units.source(pool.inputs[0]), [pool, *unit.nodes, *resizes]) if pool else ("", tensor, [])
    # A separable branch is a dilated depthwise Conv and a 1×1.
    chain = [step for step in units.chain(unit, 2) if isinstance(step, ConvUnit)]
    first = chain[0] if chain[0].kind == "depthwise" and unit.kind == "1x1" else unit
    kind = "dilated" if max(first.layer.dilations) > 1 else "1x1" if first.kind == "1x1" else ""
    return kind, units.source(first.x), [*first.nodes, *unit.nodes]


def head(units: Units, last: ConvUnit) -> Found:
    graph = units.graph
    after = (*_PASSING, "Softmax", "LogSoftmax", "Sigmoid", "ArgMax", *_ENLARGING, "Cast")
    ends = {source_of(graph, name, after) for name in graph.outputs}
    if last.output not in ends or not last.is_linear or set((graph.shape(last.output) or ())[2:]) <= {1}:
        return
    resize = _producer(units, last.x, *_ENLARGING)
    nodes = [*filter(None, [resize]), *last.nodes]
    x = resize.inputs[0] if resize else last.x
    convs = 0
    while isinstance(unit := units.before(x), ConvUnit) and _is_in_head(units, unit):
        nodes = [*unit.nodes, *nodes]
        x = unit.x
        convs = convs + 1
        yield nodes
    join = _producer(units, x, "Concat", "Add")
    enlarged = [_producer(units, name, *_ENLARGING) for name in activations(graph, join)] if join else []
    if convs and join and len(enlarged) == 2 and any(enlarged):
        yield [*filter(None, enlarged), join, *nodes]
    elif not convs and (resize or any(enlarged)):
        yield "no Conv with an activation comes before its classifier"


def _is_in_head(units: Units, unit: ConvUnit) -> bool:
    alone = len(units.graph.value_readers(unit.output)) == 1
    ends_aspp = any(not isinstance(found, str) for found in aspp(units, unit))
    activated = not unit.is_linear or unit.kind == "depthwise"
    return alone and activated and max(unit.layer.strides) == 1 and not ends_aspp


def _producer(units: Units, tensor: str, *ops: str) -> Node | None:
    """Past changes of layout, and the pins of a model that is already quantized."""
    while (node := units.graph.producer(tensor)) and (node.op in _PASSING or node.pin):
        tensor = node.inputs[0]
    return units.graph.producer(tensor, *ops)
