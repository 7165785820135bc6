"""What follows on the tensors between nodes from the ways of those nodes: roundings, and conversions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from oxq.allocate.errors import ErrorModel
from oxq.allocate.program import Choice, Condition
from oxq.graph import Node, Way
from oxq.graph.ways import DYNAMIC
from oxq.ops import ON_CODES, Trait, op_of
from oxq.ops.cost import CostModel, Work


@dataclass(frozen=True)
class Consequence:
    conditions: Sequence[Condition[Way]]
    error: float
    work: Work


def consequences(errors: ErrorModel, costs: CostModel, ways: Mapping[Node, Sequence[Way]]) -> Iterator[Consequence]:
    """List each rounding, and each conversion from floats to codes or back, that some assignment needs."""
    placement = errors.placement
    graph = errors.placement.graph

    def reading(node: Node) -> list[Choice[Way]]:
        return [(node, way) for way in ways.get(node, ()) if way.reads_codes]

    roundings: dict[str, list[Condition[Way]]] = {}
    first_rounded: dict[str, str] = {}
    tokens = set()
    for tensor in placement.quantized:
        writer = graph.producer(tensor)
        readers = graph.value_readers(tensor)
        gives = [(writer, way) for way in ways.get(writer, ()) if way.gives_codes] if writer else []
        forces = [] if writer and Trait.FLOAT_RESULT in op_of(writer).traits else gives
        to_codes = [Condition(reading(reader), gives) for reader in readers]
        yield Consequence(to_codes, 0.0, costs.conversion(tensor, "quantize"))
        to_floats = [Condition(forces, reading(reader)) for reader in readers]
        to_floats += [Condition(forces)] if graph.is_exposed(tensor) else []
        yield Consequence(to_floats, 0.0, costs.conversion(tensor, "dequantize"))

        # An op that only passes codes on rounds nothing anew.
        source = writer.inputs[0] if writer and gives and writer.op in ON_CODES else tensor
        first = first_rounded[tensor] = first_rounded.get(source, tensor)
        roundings.setdefault(first, []).extend([Condition(forces), *(Condition(reading(each)) for each in readers)])
        if any(DYNAMIC in ways.get(reader, ()) for reader in readers):
            tokens.add(first)
    for tensor, conditions in roundings.items():
        yield Consequence(conditions, errors.of_tensor(tensor, holds_tokens=tensor in tokens), {})
