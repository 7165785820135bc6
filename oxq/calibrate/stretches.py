"""Run a graph a stretch at a time, so that only the tensors still to be read are held."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx
from onnx import helper

from oxq.graph.ir import Graph, Node, TensorType
from oxq.graph.protos import write_model, write_type
from oxq.runtime import Arithmetic, Session

#: One call's tensors by name. A sequence is a list of arrays.
Live = dict[str, Any]


@dataclass(frozen=True)
class Stretch:
    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]
    #: What the stop asked for, and what later stretches read.
    kept: frozenset[str]


def cut(graph: Graph, stops: Sequence[Iterable[str]]) -> list[Stretch]:
    """One stretch per stop, each computing that stop's tensors from what the earlier ones left."""
    known = {*graph.inputs, *graph.constants}
    runs = []
    for stop in stops:
        nodes = graph.between(known, stop)
        # A DQ is repeated rather than carried: its codes are smaller, and its reader fuses only beside it.
        known.update(name for node in nodes if node.op != "DequantizeLinear" for name in node.outputs)
        runs.append((nodes, set(stop)))
    stretches = []
    later: set[str] = set()
    for nodes, stop in reversed(runs):
        made = dict.fromkeys(name for node in nodes for name in node.outputs)
        read = dict.fromkeys(name for node in nodes for name in node.reads)
        inputs = [name for name in read if name not in made and name not in graph.constants]
        kept = frozenset(later | stop)
        stretches.append(Stretch(nodes, inputs, [name for name in made if name in kept], kept))
        later = {*inputs, *(kept - made.keys())}
    return stretches[::-1]


class Runner:
    """Runs a stretch, with the graph's constants as they are at its first call. That call gives its inputs' types."""

    def __init__(
        self,
        graph: Graph,
        stretch: Stretch,
        *,
        arithmetic: Arithmetic = "native",
        pooled: bool = False,
        fixed_shapes: bool = False,
    ) -> None:
        self._graph = graph
        self._stretch = stretch
        self._fixed_shapes = fixed_shapes
        self._load = partial(Session, arithmetic=arithmetic, pooled=pooled)
        self._session: Session | None = None
        self._loading = threading.Lock()

    def advance(self, live: Live) -> Live:
        """Carry one call through the stretch, in place."""
        stretch = self._stretch
        if stretch.outputs:
            live.update(self._loaded(live).run({name: live[name] for name in stretch.inputs}))
        for name in live.keys() - stretch.kept:
            del live[name]
        return live

    def _loaded(self, live: Live) -> Session:
        with self._loading:
            if not self._session:
                inputs = {name: self._type_of(name, live[name]) for name in self._stretch.inputs}
                self._session = self._load(write_model(self._graph, self._stretch.nodes, inputs, self._stretch.outputs))
            return self._session

    def _type_of(self, name: str, value: Any) -> onnx.TypeProto:
        if isinstance(value, list):
            return helper.make_sequence_type_proto(write_type(TensorType(value[0].dtype if value else None)))
        return write_type(TensorType(value.dtype, value.shape if self._fixed_shapes else self._graph.shape(name)))
