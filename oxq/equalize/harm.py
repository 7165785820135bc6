"""Measure what rounding some tensors, and nothing else, does to a float graph's outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from oxq.graph import Array, Builder, Feed, Graph
from oxq.graph.protos import write_model
from oxq.measure.fidelity import Comparison, numeric
from oxq.ops.idioms import logits_of
from oxq.runtime import Session, in_parallel


class RoundingProbe:
    def __init__(self, graph: Graph, calls: Sequence[Feed]) -> None:
        logits = [logits_of(graph, name) for name in graph.outputs if graph.is_float(name)]
        self._watched = list(dict.fromkeys(logits)) or graph.outputs
        self._calls = list(calls)
        self._expected = self._run(graph)

    def harm(self, source: Graph, steps: Mapping[str, Array]) -> float:
        """Error over signal, averaged over the outputs, with each tensor rounded to multiples of its step."""
        graph = source.copy()
        build = Builder(graph)
        for tensor, step in steps.items():
            readers = graph.value_readers(tensor)
            graph.redirect(tensor, build.op("Mul", build.op("Round", build.op("Mul", tensor, 1 / step)), step), readers)
        return min(Comparison(zip(self._expected, self._run(graph), strict=True)).error, 1.0)

    def _run(self, graph: Graph) -> list[dict[str, Array]]:
        session = Session(write_model(graph, graph.between((), self._watched), outputs=self._watched))
        return [numeric(outputs) for outputs in in_parallel(session.run, self._calls)]
