"""Find the first node that a runtime refuses, or at which its run diverges from a simulation of the same graph."""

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

#: Takes a model, and what to call it in an error message.
Loader = Callable[[onnx.ModelProto, str], Executable]
_PREFIX_NAME = "the start of the int8 model"
# Two correct roundings of one graph have about the same error.
_MAX_ERROR_RATIO = 2.0
# A tensor whose error lies this far under that of the outputs is not its cause.
_NEGLIGIBLE_DB = 12


def load_on(runtime: Runtime, model: onnx.ModelProto, what: str, threads: int = 1) -> Executable:
    """Load a model on a runtime. If the runtime refuses it, raise an error that names the node at fault."""

    def is_refused(graph: Graph, tensor: str) -> bool:
        try:
            runtime.load(_prefix(graph, tensor), _PREFIX_NAME)
        except OxqError:
            return True
        return False

    try:
        return runtime.load(model, what, threads)
    except OxqError as error:
        node = _first_faulty_node(typed_graph(inlined(model)), is_refused)
        if not node:
            raise
        raise OxqError(
            f"{runtime.name} refuses {node.op} {node.name!r}. Cut the model before it with --outputs, or choose "
            f"another target. {error}"
        ) from error


def first_divergence(model: onnx.ModelProto, load: Loader, feeds: list[Feed], reached_db: float) -> str:
    """Return a sentence that names the node where the runtime of `load` first diverges from the simulation.

    `reached_db` is the SQNR of the outputs on that runtime. The sentence is empty if no prefix of the model is at fault
    when it is run alone.
    """
    codings = read_codings(model)
    unrounded_graph = without_rounding(typed_graph(inlined(model)))
    feeds = [encoded(feed, codings) for feed in feeds]

    def error_of(candidate: Executable, expected: list[Feed]) -> float:
        actual = map(candidate.run, feeds)
        return Comparison(zip(expected, actual, strict=True)).error

    def diverges(graph: Graph, tensor: str) -> bool:
        reference = Runnable(_prefix(unrounded_graph, tensor), _PREFIX_NAME, arithmetic="literal")
        prefix = _prefix(graph, tensor)
        expected = [numeric(reference.run(feed)) for feed in feeds]
        on_runtime = load(prefix, _PREFIX_NAME)
        simulated = Runnable(prefix, _PREFIX_NAME, level="none")
        negligible_error = 10 ** (-(reached_db + _NEGLIGIBLE_DB) / 10)
        return error_of(on_runtime, expected) > _MAX_ERROR_RATIO * error_of(simulated, expected) + negligible_error

    try:
        node = _first_faulty_node(typed_graph(inlined(model)), diverges)
    except OxqError as error:
        return f"Where they first part could not be found: {error}"
    return f"They first part at {node.op} {node.name!r}." if node else ""


def _first_faulty_node(graph: Graph, is_faulty: Callable[[Graph, str], bool]) -> Node | None:
    """Return the op that computes the first faulty tensor, rather than the Q or DQ after it."""
    tensor = _first_faulty_tensor(graph, is_faulty)
    if not tensor:
        return None
    other_cuts = set(_cut_points(graph, graph.nodes)) - {tensor}
    nodes = graph.between(other_cuts, [tensor])
    ops = [node for node in nodes if node.op not in (Q, DQ)]
    return (ops or nodes)[-1]


def _first_faulty_tensor(graph: Graph, is_faulty: Callable[[Graph, str], bool]) -> str | None:
    """Bisect the graph. A good tensor clears all its ancestors, and a faulty one leaves only those as suspects."""
    suspects = _cut_points(graph, graph.nodes)
    earliest = None
    while suspects:
        tensor = suspects[len(suspects) // 2]
        ancestors = set(_cut_points(graph, graph.between((), [tensor])))
        if is_faulty(graph, tensor):
            earliest = tensor
            suspects = [name for name in suspects if name in ancestors and name != tensor]
        else:
            suspects = [name for name in suspects if name not in ancestors]
    return earliest


def _cut_points(graph: Graph, nodes: list[Node]) -> list[str]:
    """List the float tensors that depend on the inputs, and at which a cut separates no op from its Q."""
    varying = set(graph.inputs)
    for node in nodes:
        if not varying.isdisjoint(node.reads):
            varying.update(node.outputs)
    tensors = [name for node in nodes for name in node.outputs]
    activations = [name for name in tensors if name in varying and graph.is_float(name)]
    return [name for name in activations if not graph.sole_reader(name, Q, "Relu", "Clip")]


def _prefix(graph: Graph, tensor: str) -> onnx.ModelProto:
    """Return the part of the model that computes this tensor."""
    return write_model(graph, graph.between((), [tensor]), outputs=[tensor])
