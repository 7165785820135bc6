"""Grow the regions of a graph that run on codes. An op joins one only where that spares a conversion."""

from __future__ import annotations

from dataclasses import dataclass

from oxq.graph import Graph, Need, Node
from oxq.ops import REARRANGEMENTS, Trait, activations, data_inputs, op_of


@dataclass(frozen=True)
class Unit:
    """Nodes that are static together, or not at all."""

    need: Need
    nodes: list[Node]


def static_nodes(graph: Graph, units: list[Unit]) -> set[Node]:
    """Start with every unit static, and drop those that gain nothing by it until none is left."""
    nodes = graph.nodes
    static = {node for unit in units for node in unit.nodes}
    while True:
        always_coded = _always_coded(graph, nodes, static)
        standing = [unit for unit in units if unit.nodes and unit.nodes[0] in static]
        idle = [unit.nodes for unit in standing if not _meets_its_need(graph, unit, static, always_coded)]
        if not idle:
            return static
        static.difference_update(*idle)


def _always_coded(graph: Graph, nodes: list[Node], static: set[Node]) -> set[str]:
    """Give the tensors that exist as codes whatever reads them: the results of Convs, and what is made from those."""
    tensors = set(graph.pins)
    for node in nodes:
        comes_from_conv = node.op == "Conv" or node.pin or not tensors.isdisjoint(data_inputs(node))
        if comes_from_conv and node in static and Trait.FLOAT_RESULT not in op_of(node).traits:
            tensors.update(node.outputs)
    return tensors


def _meets_its_need(graph: Graph, unit: Unit, static: set[Node], always_coded: set[str]) -> bool:
    if unit.need is Need.ALWAYS:
        return True
    results = [name for node in unit.nodes for name in node.outputs]
    sources = [name for node in unit.nodes for name in activations(graph, node) if name not in results]
    is_read_as_codes = any(
        _wants_codes(graph, reader, name, static) and reader not in unit.nodes
        for name in results
        for reader in graph.readers(name)
    )
    gets_only_codes = all(graph.producer(name) in static or name in graph.pins for name in sources)
    gets_codes_or_inputs = all(graph.producer(name) in static or name in graph.inputs for name in sources)
    gets_some_codes = not always_coded.isdisjoint(sources)
    if unit.need is Need.EAGER:
        gives_an_output = any(name in graph.outputs for name in results)
        has_a_use = is_read_as_codes or gets_some_codes or gives_an_output
        return (gets_codes_or_inputs and has_a_use) or (is_read_as_codes and gets_some_codes)
    if unit.need is Need.FOLLOWS:
        # Part of a float input may span far less than all of it, so only a whole one is quantized early.
        keeps_a_whole_input = gets_codes_or_inputs and unit.nodes[0].op in (*REARRANGEMENTS, "Resize", "Pad")
        return (gets_only_codes or keeps_a_whole_input) and (is_read_as_codes or gets_some_codes)
    return gets_only_codes and is_read_as_codes


def _wants_codes(graph: Graph, reader: Node, tensor: str, static: set[Node]) -> bool:
    """Whether the reader needs the tensor as codes. A change of layout takes either form, so its readers decide."""
    if reader not in static or tensor not in data_inputs(reader):
        return False
    if reader.pin:
        return graph.sole_reader(tensor) is reader
    if reader.op not in REARRANGEMENTS:
        return True
    return any(_wants_codes(graph, after, reader.output, static) for after in graph.readers(reader.output))
