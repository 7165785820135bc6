"""Measure what rounding some tensors, and nothing else, does to a float graph's outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from oxq.graph import Array, Builder, Feed, Graph
from oxq.graph.ops import RESHAPES, source_of
from oxq.graph.protos import write_model
from oxq.runtime import Session, in_parallel

_SQUASHING = (*RESHAPES, "Transpose", "Softmax", "Sigmoid")


class RoundingProbe:
    def __init__(self, graph: Graph, calls: Sequence[Feed]) -> None:
        self.graph = graph.copy()
        # Confident probabilities hide the error of all but a few samples. Their logits show it on every one.
        self.graph.outputs = [source_of(graph, name, _SQUASHING) for name in graph.outputs if graph.is_float(name)]
        self.calls = list(calls)
        self.expected = self._run(self.graph)

    def harm(self, steps: Mapping[str, Array]) -> float:
        """Error over signal, averaged over the outputs, with each tensor rounded to multiples of its step."""
        graph = self.graph.copy()
        build = Builder(graph)
        for tensor, step in steps.items():
            readers = graph.value_readers(tensor)
            graph.redirect(tensor, build.op("Mul", build.op("Round", build.op("Mul", tensor, 1 / step)), step), readers)
        ratios = []
        actual = self._run(graph)
        for name in graph.outputs:
            pairs = [(a[name], b[name]) for a, b in zip(self.expected, actual, strict=True) if a[name].shape == b[name].shape]
            signal = sum(_energy(want) for want, _ in pairs)
            with np.errstate(invalid="ignore"):
                ratios.append(sum(_energy(want - got) for want, got in pairs) / (signal or 1))
        return float(np.mean(ratios)) if ratios else 0.0

    def _run(self, graph: Graph) -> list[dict[str, Array]]:
        return list(in_parallel(Session(write_model(graph, outputs=dict.fromkeys(graph.outputs))).run, self.calls))


def _energy(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum(where=np.isfinite(values)))
