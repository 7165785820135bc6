"""The few edits by which a graph is constrained."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from oxq.graph import Builder, Constraint, Graph, Grid, Node, Pin
from oxq.graph.ways import UNCONSTRAINED
from oxq.targets import Target


def current(graph: Graph, nodes: Iterable[Node]) -> list[Node]:
    """Find these nodes as they are now. An edit replaces a node, but keeps its name."""
    names = {node.name for node in nodes}
    return [node for node in graph.nodes if node.name in names]


def narrow(graph: Graph, nodes: Iterable[Node], constraint: Constraint) -> None:
    """Add a rule's constraint to those that the nodes have. A pin rounds whatever else is decided."""
    for node in current(graph, nodes):
        if not node.pin:
            graph.constrain(node, node.constraint.narrowed_by(constraint))


def narrowed(source: Graph, nodes: Iterable[Node], constraint: Constraint) -> Graph:
    """Do that in a copy of the graph."""
    graph = source.copy()
    narrow(graph, nodes, constraint)
    return graph


def overrule(graph: Graph, nodes: Iterable[Node], constraint: Constraint) -> None:
    """Put the user's constraint in the place of whatever was asked of the nodes before."""
    for node in current(graph, nodes):
        if not node.pin:
            graph.constrain(graph.specify(node, need=None), constraint)


def results_of(graph: Graph, nodes: Iterable[Node]) -> list[str]:
    """List the float tensors that leave these nodes."""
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
    build.constraint = UNCONSTRAINED
    build.spec = replace(beside.spec, weights=None)
    return build


def fix_range(graph: Graph, tensor: str, span: tuple[float, float], target: Target) -> None:
    bits = (graph.producer(tensor) or graph.readers(tensor)[0]).spec.bits
    pin_tensor(graph, tensor, Pin(Grid.covering(*span, bits, symmetric=target.form.symmetric)))
