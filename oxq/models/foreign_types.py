"""Types downstream of ops that onnx has no schema for. onnxruntime knows its own."""

from __future__ import annotations

import numpy as np

from oxq.graph import Graph, TensorType
from oxq.graph.protos import write_model
from oxq.graph.shapes import infer_all
from oxq.runtime import Session

_DTYPES = {"tensor(float)": "float32", "tensor(int64)": "int64", "tensor(uint8)": "uint8", "tensor(int8)": "int8"}


def infer_foreign(graph: Graph) -> None:
    nodes = graph.nodes
    unknown = [name for node in nodes for name in node.outputs if name and graph.type(name).dtype is None]
    if not unknown:
        return
    session = Session(write_model(graph, nodes, outputs=unknown), level="none")
    for name, (kind, dims) in session.output_types().items():
        if dtype := _DTYPES.get(kind):
            graph.types[name] = TensorType(np.dtype(dtype), tuple(dims) or None)


def infer_more(graph: Graph) -> None:
    """Infer the types anew, but keep each shape that only onnxruntime could tell."""
    known = {name: kind for name, kind in graph.types.items() if kind.shape is not None}
    infer_all(graph)
    graph.types |= {name: kind for name, kind in known.items() if graph.shape(name) is None}
