"""Types downstream of ops that onnx has no schema for. onnxruntime knows its own."""

from __future__ import annotations

import numpy as np

from oxq.graph import Graph, TensorType
from oxq.graph.protos import write_model
from oxq.runtime import Session


def infer_foreign(graph: Graph) -> None:
    nodes = graph.nodes
    unknown = [name for node in nodes for name in node.outputs if name and graph.type(name).dtype is None]
    if not unknown:
        return
    session = Session(write_model(graph, nodes, outputs=unknown), level="none")
    for name, (kind, dims) in session.output_types().items():
        if kind in ("tensor(float)", "tensor(int64)"):
            dtype = np.dtype(np.float32 if kind == "tensor(float)" else np.int64)
            graph.types[name] = TensorType(dtype, tuple(dims) or None)
