"""One of the two models, opened so that any of its tensors can be read."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from oxq.graph import Feed, Graph
from oxq.graph.integer_io import read_codings
from oxq.graph.protos import inlined, write_model
from oxq.graph.shapes import typed_graph
from oxq.models.foreign_types import infer_foreign
from oxq.models.prequantized.operators import spell_out_operators
from oxq.models.source import Source
from oxq.runtime import Arithmetic, Session


class OpenModel:
    def __init__(self, source: Source, arithmetic: Arithmetic) -> None:
        self.name, self._arithmetic, self._codings = source.name, arithmetic, read_codings(source.proto)
        self.graph = typed_graph(inlined(source.proto))
        spell_out_operators(self.graph)
        infer_foreign(self.graph)

    def encode(self, feed: Feed) -> Feed:
        return {name: self._codings[name].encode(x) if name in self._codings else x for name, x in feed.items()}

    def session(self, tensors: Iterable[str], graph: Graph | None = None, **settings: Any) -> Session:
        """It gives these tensors of the model, or of an edited copy of its graph."""
        graph, wanted = graph or self.graph, list(dict.fromkeys(tensors))
        model = write_model(graph, graph.between((), wanted), outputs=wanted)
        return Session(model, self.name, arithmetic=self._arithmetic, **settings)
