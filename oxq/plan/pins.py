"""How far a pin's grid reaches back through the graph."""

from __future__ import annotations

from oxq.graph import Graph, Node
from oxq.ops import CLAMPS, ON_CODES, REARRANGEMENTS
from oxq.plan.placement import Placement

# Rounding before these gives what rounding after them does.
_COMMUTING = (*REARRANGEMENTS, *CLAMPS, "Slice", "MaxPool")


def pin_ahead(graph: Graph, placement: Placement, tensor: str) -> Node | None:
    """The pin that wrote this tensor, or else one that all its values are about to meet."""
    if (source := graph.producer(tensor)) and source.pin:
        return source
    while (reader := graph.sole_reader(tensor, *_COMMUTING)) and reader in placement.static:
        if reader.pin:
            return reader
        tensor = reader.output
    return None


def is_settled(graph: Graph, placement: Placement, tensor: str) -> bool:
    """Whether the tensor's grid is not for calibration to choose or judge."""
    while not (tensor in graph.pins or pin_ahead(graph, placement, tensor)):
        if not (source := graph.producer(tensor, *ON_CODES)) or source not in placement.static:
            return False
        tensor = source.inputs[0]
    return True


def bits_of(graph: Graph, placement: Placement, tensor: str) -> int:
    """As the node that writes the tensor wants them, or else the first that reads it."""
    around = [graph.producer(tensor), *graph.readers(tensor)]
    return next((node.spec.bits for node in around if node and node in placement.static), 8)
