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


class TracedModel:
    """A model's graph, with its quantized operators spelled out, from which sessions for any tensors are made."""

    def __init__(self, source: Source, arithmetic: Arithmetic) -> None:
        self.name = source.name
        self._arithmetic = arithmetic
        self._codings = read_codings(source.proto)
        self.graph = typed_graph(inlined(source.proto))
        spell_out_operators(self.graph)
        infer_foreign(self.graph)

    def encode(self, feed: Feed) -> Feed:
        """Turn float inputs into codes, where the model takes those."""
        return encoded(feed, self._codings)

    def session(self, tensors: Iterable[str], graph: Graph | None = None, **settings: Any) -> Session:
        """Make an onnxruntime session that gives these tensors of the model, or of an edited copy of its `graph`."""
        return Session(self._model_for(tensors, graph), self.name, arithmetic=self._arithmetic, **settings)

    def session_on(
        self, runtime: Runtime | None, tensors: Iterable[str], graph: Graph | None = None
    ) -> Session | Executable:
        """Make such a session on another runtime, or on onnxruntime if none is given."""
        if runtime is None:
            return self.session(tensors, graph, pooled=False)
        return runtime.load(self._model_for(tensors, graph), self.name)

    def _model_for(self, tensors: Iterable[str], graph: Graph | None) -> onnx.ModelProto:
        graph = graph or self.graph
        outputs = list(dict.fromkeys(tensors))
        return write_model(graph, graph.between((), outputs), outputs=outputs)
