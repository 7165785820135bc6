"""Have a float16 or float64 model compute in float32, between Casts that keep its interface."""

from __future__ import annotations

from functools import partial

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import TensorProto, helper
from onnx_graphsurgeon.ir.tensor import LazyValues

from oxq import bulk
from oxq.bulk.tensors import place_of
from oxq.graph.protos import all_graphs, all_nodes
from oxq.models.surgery import edited
from oxq.ops import WEIGHT_OPS

_OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.DOUBLE)


def in_float32(model: onnx.ModelProto) -> onnx.ModelProto:
    """Only for a type that its layers compute in. Elsewhere, such as in a time stamp, the type may matter."""
    stored = {tensor.name: tensor.data_type for graph in all_graphs(model.graph) for tensor in graph.initializer}
    stored |= {node.output[0]: node.attribute[0].t.data_type for node in all_nodes(model) if node.op_type == "Constant"}
    layers = [node for node in all_nodes(model) if node.op_type in WEIGHT_OPS]
    kinds = {stored.get(name) for node in layers for name in node.input[:2]}
    for kind in filter(kinds.__contains__, _OTHER_FLOATS):
        model = edited(model, partial(_convert, kind=kind))
    return model


def _widen(constant: gs.Constant) -> None:
    """graphsurgeon cannot read what waits on disk, but passes it on."""
    stored = getattr(constant._values, "tensor", None)
    if stored is None or not place_of(stored):
        constant.values = constant.values.astype(np.float32)
    else:
        constant._values = LazyValues(bulk.from_array(bulk.to_array(stored).astype(np.float32), constant.name))
        constant.export_dtype = None


def _convert(top: gs.Graph, kind: int) -> None:
    dtype = helper.tensor_dtype_to_np_dtype(kind)
    inputs, outputs = ([tensor for tensor in ends if tensor.dtype == dtype] for ends in (top.inputs, top.outputs))
    for graph in (top, *top.subgraphs(recursive=True)):
        values = [value for node in graph.nodes for value in node.attrs.values()]
        for tensor in (*graph.tensors().values(), *values):
            if isinstance(tensor, gs.Constant) and tensor.dtype == dtype:
                _widen(tensor)
            elif isinstance(tensor, gs.Variable) and tensor.dtype == dtype:
                tensor.dtype = np.dtype(np.float32)
        for node in graph.nodes:
            node.attrs.update({key: TensorProto.FLOAT for key in ("to", "dtype") if node.attrs.get(key) == kind})
    # Each end gets a new tensor under its name, and the old one lives on inside.
    for inner in (*inputs, *(tensor for tensor in outputs if tensor not in inputs)):
        name = inner.name
        inner.name = f"{inner.name}/float32"
        end = gs.Variable(name, dtype, inner.shape)
        if inner in inputs:
            top.nodes.append(gs.Node("Cast", attrs={"to": TensorProto.FLOAT}, inputs=[end], outputs=[inner]))
        else:
            top.nodes.append(gs.Node("Cast", attrs={"to": kind}, inputs=[inner], outputs=[end]))
        top.inputs, top.outputs = (
            [end if each is inner else each for each in side] for side in (top.inputs, top.outputs)
        )
