"""Conversion between `Graph` and ONNX's protobuf messages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper

from oxq import bulk
from oxq.graph.ir import Graph, Node, TensorType
from oxq.graph.lineage import Lineage
from oxq.graph.spec import Pin

_PLAIN_ATTRIBUTES = (onnx.AttributeProto.INT, onnx.AttributeProto.FLOAT)


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def all_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for graph in all_graphs(model.graph) for node in graph.node]


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller must give: old exporters list the weights among them."""
    stored = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in stored]


def read_type(proto: onnx.TypeProto) -> TensorType:
    tensor = proto.tensor_type
    if not tensor.elem_type:
        return TensorType()
    dims = (
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None for d in tensor.shape.dim
    )
    return TensorType(
        helper.tensor_dtype_to_np_dtype(tensor.elem_type), tuple(dims) if tensor.HasField("shape") else None
    )


def write_type(kind: TensorType) -> onnx.TypeProto:
    if kind.dtype is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(kind.dtype), kind.shape)


def read_graph(model: onnx.ModelProto) -> Graph:
    """Only the inputs' types are taken on trust: stored shapes are often stale."""
    inputs = fed_inputs(model)
    opsets = {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in model.opset_import}
    graph = Graph((value.name for value in inputs), (value.name for value in model.graph.output), opsets)
    graph.types = {value.name: read_type(value.type) for value in inputs}
    graph.constants = {tensor.name: bulk.to_array(tensor) for tensor in model.graph.initializer}
    graph.names.update(*map(defined_names, all_graphs(model.graph)), (node.name for node in model.graph.node))
    named = set()
    for proto in model.graph.node:
        if proto.op_type == "Constant" and proto.attribute[0].name == "value":
            graph.constants[proto.output[0]] = bulk.to_array(proto.attribute[0].t)
            continue
        usable = proto.name and proto.name not in named
        name = proto.name if usable else graph.fresh(f"{proto.op_type}_{proto.output[0]}")
        named.add(name)
        op = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}:{proto.op_type}"
        attrs = {attribute.name: _read_attribute(attribute) for attribute in proto.attribute}
        graph.add(Node(name, op, tuple(proto.input), tuple(proto.output), attrs, (name,), captures_of(proto)))
    live = graph.blank()
    for node in graph.nodes:
        live.add(node)
        live.lineage.update({name: Lineage(name) for name in node.outputs})
    return live


def names_in_use(graph: Graph) -> set[str]:
    """Unlike `graph.names`, this forgets the names that rewrites have used and dropped."""
    names = {*graph.inputs, *graph.outputs}
    for node in graph.nodes:
        names.update([node.name, *node.reads, *node.outputs])
        inner = (
            subgraphs(write_node(node)) if any(isinstance(a, onnx.AttributeProto) for a in node.attrs.values()) else []
        )
        names.update(*(defined_names(each) for body in inner for each in all_graphs(body)))
    return names


def metadata(model: onnx.ModelProto, key: str) -> str | None:
    return next((entry.value for entry in model.metadata_props if entry.key == key), None)


def defined_names(graph: onnx.GraphProto) -> set[str]:
    stored = [tensor.name for tensor in graph.initializer] + [value.name for value in graph.input]
    return {*stored, *(name for node in graph.node for name in node.output)}


def captures_of(node: onnx.NodeProto) -> tuple[str, ...]:
    found: list[str] = []
    for graph in subgraphs(node):
        read = [name for inner in graph.node for name in (*inner.input, *captures_of(inner))]
        local = defined_names(graph)
        found += [name for name in read + [value.name for value in graph.output] if name and name not in local]
    return tuple(dict.fromkeys(found))


def _read_attribute(attribute: onnx.AttributeProto) -> Any:
    """Numbers, lists of integers and ASCII strings become Python values; the rest passes through untouched."""
    if attribute.type in _PLAIN_ATTRIBUTES or attribute.ints:
        return helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRING and attribute.s.isascii():
        return attribute.s.decode()
    return attribute


def write_node(node: Node) -> onnx.NodeProto:
    domain, _, op = node.op.rpartition(":")
    proto = onnx.NodeProto(op_type=op, input=node.inputs, output=node.outputs, name=node.name, domain=domain or None)
    proto.attribute.extend(
        value if isinstance(value, onnx.AttributeProto) else helper.make_attribute(key, value)
        for key, value in sorted(node.attrs.items())
        if not isinstance(value, Pin)
    )
    return proto


def write_model(
    graph: Graph,
    nodes: Iterable[Node] | None = None,
    inputs: Mapping[str, onnx.TypeProto] | None = None,
    outputs: Iterable[str] | None = None,
) -> onnx.ModelProto:
    """A bare model of the graph, or of some of its nodes, with untyped outputs."""
    nodes = graph.nodes if nodes is None else list(nodes)
    outputs = graph.outputs if outputs is None else list(outputs)
    if inputs is None:
        inputs = {name: write_type(graph.type(name)) for name in graph.inputs}
    opsets = [helper.make_opsetid(domain, version) for domain, version in graph.opsets.items()]
    model = onnx.ModelProto(opset_import=opsets, ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    model.graph.name = "graph"
    model.graph.node.extend(map(write_node, nodes))
    model.graph.input.extend(helper.make_value_info(name, kind) for name, kind in inputs.items())
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    for name in dict.fromkeys([*(name for node in nodes for name in node.reads), *outputs]):
        if name in graph.constants and name not in inputs:
            model.graph.initializer.append(bulk.from_array(np.asarray(graph.constants[name]), name))
    return model


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.inliner.inline_local_functions(model, convert_version=True) if model.functions else model
