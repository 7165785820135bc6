"""Find the first node that a runtime refuses, or at which its run parts from the simulation of the same graph."""

from __future__ import annotations

from collections.abc import Callable

import onnx

from oxq.errors import OxqError
from oxq.graph import Feed, Graph, Node
from oxq.graph.integer_io import encoded, read_codings
from oxq.graph.protos import inlined, write_model
from oxq.graph.shapes import typed_graph
from oxq.measure.checks.unrounded import without_rounding
from oxq.measure.sqnr import Comparison, numeric
from oxq.models.runnable import Executable, Runnable
from oxq.ops.qdq import DQ, Q
from oxq.targets.protocol import Runtime

Loader = Callable[[onnx.ModelProto, str], Executable]
_PART = "the start of the int8 model"
# Two fair roundings of one graph have about the same error.
_MOST_RATIO = 2.0
# A tensor whose error lies this far under that of the outputs is not their trouble.
_HARMLESS_DB = 12


def load_on(runtime: Runtime, model: onnx.ModelProto, what: str, threads: int = 1) -> Executable:
    """If the runtime refuses the model, the error names the node."""

    def is_refused(graph: Graph, tensor: str) -> bool:
        try:
            runtime.load(_up_to(graph, tensor), _PART)
        except OxqError:
            return True
        return False

    try:
        return runtime.load(model, what, threads)
    except OxqError as error:
        if not (node := _first_fault(typed_graph(inlined(model)), is_refused)):
            raise
        raise OxqError(
            f"{runtime.name} refuses {node.op} {node.name!r}. Cut the model before it with --outputs, or choose "
            f"another target. {error}"
        ) from error


def first_divergence(model: onnx.ModelProto, load: Loader, feeds: list[Feed], reached_db: float) -> str:
    """A sentence that says where. Empty if no part of the model is at fault when it is run alone."""
    codings, exact = read_codings(model), without_rounding(typed_graph(inlined(model)))
    feeds = [encoded(feed, codings) for feed in feeds]

    def is_wrong(graph: Graph, tensor: str) -> bool:
        reference = Runnable(_up_to(exact, tensor), _PART, arithmetic="literal")
        part, expected = _up_to(graph, tensor), [numeric(reference.run(feed)) for feed in feeds]
        runs = load(part, _PART), Runnable(part, _PART, level="none")
        real, simulated = (Comparison(zip(expected, map(run.run, feeds), strict=True)).error for run in runs)
        return real > _MOST_RATIO * simulated + 10 ** (-(reached_db + _HARMLESS_DB) / 10)

    try:
        node = _first_fault(typed_graph(inlined(model)), is_wrong)
    except OxqError as error:
        return f"Where they first part could not be found: {error}"
    return f"They first part at {node.op} {node.name!r}." if node else ""


def _first_fault(graph: Graph, is_bad: Callable[[Graph, str], bool]) -> Node | None:
    """By halving: a good tensor clears all that it was made from, and a bad one rules out the rest."""
    suspects, found = _cuts(graph, graph.nodes), ""
    while suspects:
        tensor = suspects[len(suspects) // 2]
        sources = set(_cuts(graph, graph.between((), [tensor])))
        if is_bad(graph, tensor):
            suspects, found = [name for name in suspects if name in sources and name != tensor], tensor
        else:
            suspects = [name for name in suspects if name not in sources]
    steps = graph.between(set(_cuts(graph, graph.nodes)) - {found}, [found] if found else [])
    return next((node for node in reversed(steps) if node.op not in (Q, DQ)), steps[-1] if steps else None)


def _cuts(graph: Graph, nodes: list[Node]) -> list[str]:
    """The float tensors that come from the inputs, and at which a cut takes no op from its Q."""
    varying = set(graph.inputs)
    for node in nodes:
        if not varying.isdisjoint(node.reads):
            varying.update(node.outputs)
    names = [name for node in nodes for name in node.outputs if name in varying and graph.is_float(name)]
    return [name for name in names if not graph.sole_reader(name, Q, "Relu", "Clip")]


def _up_to(graph: Graph, tensor: str) -> onnx.ModelProto:
    return write_model(graph, graph.between((), [tensor]), outputs=[tensor])
