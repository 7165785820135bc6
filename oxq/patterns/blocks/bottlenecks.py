"""Bottlenecks and their inverted forms: a short chain of units that ends in a 1×1 Conv, and perhaps a shortcut."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from oxq.graph import Node
from oxq.ops import activations
from oxq.patterns.blocks.units import ConvUnit, Excite, Units

Found = Iterator[list[Node] | str]
_Chain = Sequence[ConvUnit | Excite]


def bottleneck(units: Units, last: ConvUnit) -> Found:
    for chain in _chains(units, last, "[1W][kK]S?W"):
        first = chain[0]
        if not isinstance(first, ConvUnit) or first.layer.out_channels >= last.layer.out_channels:
            continue
        # ResNet-RS has its squeeze-excite after the last Conv.
        after = [reader for reader in units.graph.value_readers(last.output) if reader.op == "Mul"]
        excite = next((e for mul in after if isinstance(e := units.ending_with(mul), Excite)), None)
        chain = [*chain, *filter(None, [excite])]
        if shortcut := _shortcut(units, chain, projected=True):
            yield _nodes(chain) + shortcut
        else:
            yield "its result is not added to its input, or to a projection of that"


def inverted(units: Units, last: ConvUnit) -> Found:
    return _linear_end(units, last, "W?DS?[1W]")


def fused(units: Units, last: ConvUnit) -> Found:
    return _linear_end(units, last, "KS?[1W]")


def universal(units: Units, last: ConvUnit) -> Found:
    return _linear_end(units, last, "D?WD?[1W]")


def _linear_end(units: Units, last: ConvUnit, spelling: str) -> Found:
    for chain in _chains(units, last, spelling):
        wider = [step for step in chain[:-1] if isinstance(step, ConvUnit) and step.kind != "depthwise"]
        if any(step.is_linear for step in wider):
            continue  # That is the end of the block before.
        if last.is_linear:
            yield _nodes(chain) + _shortcut(units, chain, projected=False)
        elif wider and not last.widens:
            yield "its last 1×1 Conv has an activation, and a linear one is needed"


def _chains(units: Units, last: ConvUnit, spelling: str) -> Iterator[_Chain]:
    """Each run of steps that ends in `last` and is spelled so, in the letters of `_letter`."""
    chain = units.chain(last, 4)
    letters = "".join(map(_letter, chain))
    return (chain[start:] for start in range(len(chain)) if re.fullmatch(spelling, letters[start:]))


def _letter(step: ConvUnit | Excite) -> str:
    """S: squeeze-excite. D: depthwise. W and 1: a 1×1 Conv that widens, and one that does not. K and k: k×k alike."""
    if isinstance(step, Excite):
        return "S"
    return {"depthwise": "DD", "1x1": "1W", "kxk": "kK"}[step.kind][step.widens]


def _nodes(chain: _Chain) -> list[Node]:
    return [node for step in chain for node in step.nodes]


def _shortcut(units: Units, chain: _Chain, *, projected: bool) -> list[Node]:
    """The Add of the chain's input to its result, with the activation after it. Empty if there is none."""
    graph = units.graph
    x = units.source(chain[0].x)
    result = units.beyond(chain[-1].output)
    add = graph.sole_reader(result, "Add")
    others = [name for name in activations(graph, add) if name != result] if add else []
    if not add or not others:
        return []
    nodes = [add, *units.trailing(add.output)]
    nodes += units.activation(nodes[-1].output)
    skip = units.source(others[0])
    if projected and skip != x and isinstance(step := units.before(skip), ConvUnit) and step.kind == "1x1":
        nodes = [*step.nodes, *nodes]
        skip = units.source(step.x)
    if projected and skip != x and (pool := graph.producer(skip, "AveragePool", "MaxPool")):
        nodes = [pool, *nodes]
        skip = units.source(pool.inputs[0])
    return nodes if skip == x else []
