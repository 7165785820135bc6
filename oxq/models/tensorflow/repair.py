"""Mend what tf2onnx leaves unconverted, and make its output the same every time."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from oxq.graph import Array
from oxq.graph.protos import read_graph
from oxq.models.surgery import edited
from oxq.ops.qdq import DQ, Q

# tf2onnx numbers the names that it makes up from one counter per process, in the order of a set.
_SERIAL = re.compile(r"__\d+")


def repaired(model: onnx.ModelProto) -> onnx.ModelProto:
    model = edited(model, _convert_leftovers)
    order = {next(filter(None, node.outputs)): place for place, node in enumerate(read_graph(model).nodes)}
    model = edited(model, partial(_number_names, order=order))
    free = [dim for end in (*model.graph.input, *model.graph.output) for dim in end.type.tensor_type.shape.dim]
    numbers: dict[str, int] = {}
    for dim in filter(lambda dim: dim.dim_param, free):
        dim.dim_param = f"unk__{numbers.setdefault(dim.dim_param, len(numbers))}"
    model.opset_import.sort(key=lambda entry: entry.domain)
    return model


def with_output_names(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    def rename(graph: gs.Graph) -> None:
        for tensor, name in zip(graph.outputs, names, strict=True):
            tensor.name = name

    return edited(model, rename)


def with_captures_stored(model: onnx.ModelProto, captured: Mapping[str, Array]) -> onnx.ModelProto:
    """It takes a tensor that a layer has captured, such as a Normalization's mean, for one more input."""

    def store(graph: gs.Graph) -> None:
        leaked = [tensor for tensor in graph.inputs if tensor.name in captured]
        graph.inputs = [tensor for tensor in graph.inputs if tensor.name not in captured]
        for tensor in leaked:
            tensor.to_constant(captured[tensor.name])

    return edited(model, store)


def _convert_leftovers(top: gs.Graph) -> None:
    for graph in (top, *top.subgraphs(recursive=True)):
        for node in list(graph.nodes):
            if node.op in ("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs"):
                _convert_fake_quant(graph, node)
            elif node.op == "Erfc":  # TensorFlow writes Gelu with it.
                one = gs.Constant(f"{node.name}/one", np.ones((), np.float32))
                node.op = "Sub"
                node.inputs = [one, _add(graph, "Erf", f"{node.name}/Erf", node.inputs)]


def _add(graph: gs.Graph, op: str, name: str, inputs: Sequence[gs.Tensor]) -> gs.Variable:
    output = gs.Variable(name)
    graph.nodes.append(gs.Node(op, name, inputs=list(inputs), outputs=[output]))
    return output


def _convert_fake_quant(graph: gs.Graph, node: gs.Node) -> None:
    """It gives up, in silence, on a narrow range, a minimum above zero, or fewer than 8 bits."""
    (x, *bounds) = node.inputs
    attrs = node.attrs
    if attrs.get("num_bits", 8) > 8 or not all(isinstance(bound, gs.Constant) for bound in bounds):
        return
    low, high = [bound.values.item() for bound in bounds] or (attrs.get("min", -6), attrs.get("max", 6))
    # TensorFlow moves the range until zero is one of its codes.
    first = attrs.get("narrow_range", 0)
    last = 2 ** attrs.get("num_bits", 8) - 1
    scale = np.float32(high - low) / np.float32(last - first)
    zero = np.clip(np.floor(first - np.float32(low) / scale + 0.5), first, last)

    def constant(key: str, value: float | np.floating, dtype: str = "float32") -> gs.Constant:
        return gs.Constant(f"{node.name}/{key}", np.array(value, dtype))

    limits = [constant("low", (first - zero) * scale), constant("high", (last - zero) * scale)]
    grid = [constant("scale", scale), constant("zero", zero, "uint8")]
    clipped = _add(graph, "Clip", f"{node.name}/clip", [x, *limits])
    node.op = DQ
    node.attrs = {}
    node.inputs = [_add(graph, Q, f"{node.name}/codes", [clipped, *grid]), *grid]


def _number_names(top: gs.Graph, order: Mapping[str, int]) -> None:
    """Put the nodes in an order that follows from the structure, and number constants and made-up names in it."""
    top.name = "tf2onnx"
    top.doc_string = ""
    top.nodes.sort(key=lambda node: min(order.get(tensor.name, len(order)) for tensor in node.outputs))
    _share_equal_constants(top)
    serials = count(1)
    settled = {id(tensor) for tensor in (*top.inputs, *top.outputs)}
    stems: dict[str, str] = {}

    def numbered(name: str) -> str:
        stem, port = re.fullmatch(r"(.*?)(:\d+)?", name, re.DOTALL).groups("")  # type: ignore[union-attr]
        if _SERIAL.search(stem) and stem not in stems:
            stems[stem] = f"{_SERIAL.sub('', stem)}__{next(serials)}"
        return stems.get(stem, stem) + port

    for node in (node for graph in (top, *top.subgraphs(recursive=True)) for node in graph.nodes):
        # Of equal constants and conversions it keeps any one, so their names mean nothing.
        is_conversion = node.op in (Q, DQ)
        node.name = f"{node.op}__{next(serials)}" if is_conversion else numbered(node.name)
        node.domain = node.domain or None
        for tensor in (*node.inputs, *node.outputs):
            if id(tensor) in settled or tensor.is_empty():
                continue
            settled.add(id(tensor))
            if isinstance(tensor, gs.Constant):
                tensor.name = f"const__{next(serials)}"
            else:
                tensor.name = node.name if is_conversion and tensor is node.outputs[0] else numbered(tensor.name)


def _share_equal_constants(graph: gs.Graph) -> None:
    """It shares only some of them, and not the same ones each time."""
    first: dict[object, gs.Constant] = {}
    for node in graph.nodes:
        for index, tensor in enumerate(node.inputs):
            if isinstance(tensor, gs.Constant) and tensor.dtype != object:
                values = tensor.values
                node.inputs[index] = first.setdefault((values.dtype, values.shape, values.tobytes()), tensor)
