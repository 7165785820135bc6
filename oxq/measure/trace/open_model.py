"""One of the two models, opened so that any of its tensors can be read."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import onnx

from oxq.graph import Feed, Graph
from oxq.graph.integer_io import encoded, read_codings
from oxq.graph.protos import inlined, write_model
from oxq.graph.shapes import typed_graph
from oxq.models.foreign_types import infer_foreign
from oxq.models.prequantized.operators import spell_out_operators
from oxq.models.runnable import Executable
from oxq.models.source import Source
from oxq.runtime import Arithmetic, Session
from oxq.targets.protocol import Runtime


class OpenModel:
    def __init__(self, source: Source, arithmetic: Arithmetic) -> None:
        self.name, self._arithmetic, self._codings = source.name, arithmetic, read_codings(source.proto)
        self.graph = typed_graph(inlined(source.proto))
        spell_out_operators(self.graph)
        infer_foreign(self.graph)

    def encode(self, feed: Feed) -> Feed:
        return encoded(feed, self._codings)

    def session(self, tensors: Iterable[str], graph: Graph | None = None, **settings: Any) -> Session:
        """It gives these tensors of the model, or of an edited copy of its graph."""
        return Session(self._giving(tensors, graph), self.name, arithmetic=self._arithmetic, **settings)

    def on(self, runtime: Runtime | None, tensors: Iterable[str], graph: Graph | None = None) -> Session | Executable:
        """The same on another runtime, if one is given."""
        if runtime is None:
            return self.session(tensors, graph, pooled=False)
        return runtime.load(self._giving(tensors, graph), self.name)

    def _giving(self, tensors: Iterable[str], graph: Graph | None) -> onnx.ModelProto:
        graph, wanted = graph or self.graph, list(dict.fromkeys(tensors))
        return write_model(graph, graph.between((), wanted), outputs=wanted)
