"""The few ways in which a graph is marked."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from oxq.graph import Builder, Graph, Grid, Node, Pin
from oxq.targets import Target


def current(graph: Graph, nodes: Iterable[Node]) -> list[Node]:
    """Marking a node replaces it, but keeps its name."""
    names = {node.name for node in nodes}
    return [node for node in graph.nodes if node.name in names]


def keep_in_float(graph: Graph, nodes: Iterable[Node], reason: str, *, stored: bool = False) -> None:
    for node in current(graph, nodes):
        if not node.pin:
            graph.update(graph.specify(node, stored=stored, need=None), held=reason)


def results_of(graph: Graph, nodes: Iterable[Node]) -> list[str]:
    """The float tensors that leave these nodes."""
    members = current(graph, nodes)
    made = [name for node in members for name in node.outputs if graph.is_float(name)]
    return [name for name in made if graph.is_exposed(name) or set(graph.value_readers(name)) - set(members)]


def pin_tensor(graph: Graph, tensor: str, pin: Pin) -> None:
    """Round a tensor for all its readers."""
    producer = graph.producer(tensor)
    if producer and producer.pin:
        unpinned = producer.inputs[0]
    elif producer:
        unpinned = graph.fresh(f"{producer.label}/unrounded")
        graph.types[unpinned] = graph.type(tensor)
        graph.update(producer, outputs=tuple(unpinned if name == tensor else name for name in producer.outputs))
    else:
        readers = graph.value_readers(tensor)
        graph.redirect(tensor, pin_builder(graph, readers[0]).pin(tensor, pin), readers)
        return
    pin_builder(graph, producer).pin(unpinned, pin, tensor)


def pin_builder(graph: Graph, beside: Node) -> Builder:
    build = Builder(graph, beside)
    build.held, build.spec = "", replace(beside.spec, weights=None)
    return build


def fix_range(graph: Graph, tensor: str, span: tuple[float, float], target: Target) -> None:
    bits = (graph.producer(tensor) or graph.readers(tensor)[0]).spec.bits
    pin_tensor(graph, tensor, Pin(Grid.covering(*span, bits, symmetric=target.symmetric)))
