"""Cut a model at the tensors that `--inputs` and `--outputs` name."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import onnx_graphsurgeon as gs

from oxq.errors import OxqError, did_you_mean
from oxq.graph import Graph
from oxq.graph.protos import inlined
from oxq.graph.shapes import typed_graph
from oxq.models.foreign_types import infer_foreign
from oxq.models.surgery import edited


def cut(model: onnx.ModelProto, what: str, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.ModelProto:
    flat = inlined(model)
    typed = typed_graph(flat)
    starts = list(dict.fromkeys(_tensor(typed, name, what) for name in inputs))
    ends = list(dict.fromkeys(_tensor(typed, name, what) for name in outputs)) or typed.outputs
    if set(starts) <= set(typed.inputs) and ends == typed.outputs:
        return model
    infer_foreign(typed)
    for name in (*starts, *ends):
        if typed.type(name).dtype is None and name not in typed.outputs:
            raise OxqError(f"Cannot cut {what} at {name!r}: it is not a tensor of a known type. Choose one near it.")
    read = {name for node in typed.between(starts, ends) for name in node.reads} | set(ends)
    if idle := [name for name in starts if name not in read]:
        raise OxqError(f"--inputs names {idle[0]!r}, which the outputs {ends} of {what} do not need. Leave it out.")
    starts += [name for name in typed.inputs if name in read and name not in starts]

    def set_ends(graph: gs.Graph) -> None:
        tensors = graph.tensors()
        for name in (*starts, *ends):
            if (dtype := typed.type(name).dtype) is not None and isinstance(tensors[name], gs.Variable):
                tensors[name].dtype = dtype
                tensors[name].shape = typed.shape(name)
        graph.inputs = [tensors[name] for name in starts]
        graph.outputs = [tensors[name] for name in ends]

    return edited(flat, set_ends)


def _tensor(graph: Graph, name: str, what: str) -> str:
    """By its own name, by that without TensorFlow's port, or by the name of the node that writes it."""
    tensors = [*graph.inputs, *(output for node in graph.nodes for output in node.outputs if output)]
    known = {node.name: node.output for node in graph.nodes}
    known |= {tensor.removesuffix(":0"): tensor for tensor in tensors} | {tensor: tensor for tensor in tensors}
    if name not in known:
        raise OxqError(f"{what} computes no tensor {name!r}.{did_you_mean(name, known)}")
    return known[name]
