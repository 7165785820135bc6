"""Let users' patterns replace what they claim, if the replacement computes the same."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from oxq.errors import OxqError, cause
from oxq.graph import Array, Builder, Feed, Graph, Node
from oxq.graph.builder import bypass
from oxq.graph.protos import write_model
from oxq.ops import WEIGHT_OPS
from oxq.patterns import Claim, Pattern, match
from oxq.runtime import Session

# As a share of the largest value. Float32 sums taken in another order stay well under it.
_TOLERANCE = 1e-4


def replace_subgraphs(source: Graph, own: Sequence[Pattern], example: Callable[[], Feed]) -> tuple[Graph, list[str]]:
    """The graph, and the names of the claims that were replaced."""
    claims = [claim for claim in match(source, own).outermost if claim.replacement]
    if not claims:
        return source, []
    graph = source.copy()
    results = {}
    for claim in claims:
        results[claim] = _built(graph, claim)
    # Each replacement is tried beside its original, on the same inputs, before any takes its place.
    wanted = list(dict.fromkeys([*(claim.nodes[-1].output for claim in claims), *results.values()]))
    names = ", ".join(dict.fromkeys(repr(claim.name) for claim in claims))
    trial = write_model(graph, graph.between((), wanted), outputs=wanted)
    values = Session(trial, f"the replacement by {names}", level="none").run(example())
    for claim, result in results.items():
        _check_result(claim, values[claim.nodes[-1].output], values[result])
    for claim, result in reversed(results.items()):
        last = graph.producer(claim.nodes[-1].output)
        assert last is not None
        bypass(graph, last, result)
    return graph, [claim.name for claim in claims]


def _built(graph: Graph, claim: Claim) -> str:
    assert claim.replacement
    where = f"The replacement by {claim.name!r} at node {claim.nodes[-1].label!r}"
    known = {name for node in graph.nodes for name in node.outputs}
    try:
        result = claim.replacement(Builder(graph, *claim.nodes[::-1]))
    except Exception as error:  # It is the user's code.
        raise OxqError(f"{where} raised {type(error).__name__}: {cause(error)}") from error
    if not isinstance(result, str) or not (graph.producer(result) or result in graph.inputs):
        raise OxqError(f"{where} returned {result!r:.80}. Expected the name of a tensor, as build.op gives it.")
    added = graph.between(known, [result])
    if any(claim.nodes[-1].output in node.reads for node in added):
        raise OxqError(f"{where} reads the result that it is to replace.")
    kept = [node for node in graph.between((), [result]) if node in added or node in claim.nodes]
    before = _weights([n for n in claim.nodes if n.op in WEIGHT_OPS], graph)
    after = _weights(kept, graph)
    if after < before:
        raise OxqError(f"{where} is refused: the nodes that it replaces hold {before} weights, and it holds {after}.")
    return result


def _weights(nodes: Iterable[Node], graph: Graph) -> int:
    constants = [graph.constants[name] for node in nodes for name in node.inputs if name in graph.constants]
    return sum(value.size for value in constants if value.dtype.kind == "f")


def _check_result(claim: Claim, want: Array, got: Array) -> None:
    where = f"The replacement by {claim.name!r} at node {claim.nodes[-1].label!r} is refused:"
    if (want.shape, want.dtype) != (got.shape, got.dtype):
        raise OxqError(f"{where} it gives {got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}.")
    peak = float(np.abs(want[np.isfinite(want)]).max(initial=0))
    if not np.allclose(got, want, rtol=0, atol=_TOLERANCE * peak, equal_nan=True):
        raise OxqError(
            f"{where} it changes the float result by up to {np.abs(got - want).max():.3g}, in values up to {peak:.3g}."
        )
