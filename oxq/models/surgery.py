"""Take a model into onnx-graphsurgeon and out again, with nothing lost on the way."""

from __future__ import annotations

import base64
import sys
from collections.abc import Callable, Mapping

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import AttributeProto, helper, numpy_helper
from onnx_graphsurgeon.logger import G_LOGGER

from oxq.bulk.tensors import place_of
from oxq.errors import OxqError, cause
from oxq.graph.protos import all_graphs, all_nodes, defined_names, subgraphs

#: The attributes that graphsurgeon would drop or fail on travel inside this one.
PACKED = "oxq:packed"
# Older models list their weights among their inputs, and graphsurgeon takes them out.
_LEAST_IR = 4
_DESCRIPTION = ("domain", "model_version", "doc_string")


def edited(model: onnx.ModelProto, edit: Callable[[gs.Graph], object] = lambda graph: None) -> onnx.ModelProto:
    """A new model: edited, without its dead nodes, and sorted."""
    with G_LOGGER.suppress(G_LOGGER.CRITICAL + 1):
        graph = gs.import_onnx(_prepared(model))
        edit(graph)
        _sort(graph.cleanup())
        result: onnx.ModelProto = gs.export_onnx(graph, do_type_check=False)
    _unpack_attributes(result)
    _hoist_shared_constants(result)
    _restore_description(model, result)
    return result


def exported(graph: gs.Graph) -> onnx.ModelProto:
    """The user's own graph, which stays as it is."""
    with G_LOGGER.suppress(G_LOGGER.CRITICAL + 1):
        return edited(gs.export_onnx(graph.copy(), do_type_check=False))


def _sort(graph: gs.Graph) -> None:
    """It recurses once per node along a path that is out of order."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 4 * len(graph.nodes))
    try:
        graph.toposort()
    except gs.OnnxGraphSurgeonException as error:
        raise OxqError(f"The model's nodes cannot be put in order: {cause(error)}") from error
    finally:
        sys.setrecursionlimit(limit)


def _prepared(source: onnx.ModelProto) -> onnx.ModelProto:
    """A copy, since graphsurgeon renames the tensors that it is given."""
    model = onnx.ModelProto()
    model.CopyFrom(source)
    versions: dict[str, int] = {}
    for entry in source.opset_import:  # One domain may be listed twice, or under two names.
        domain = "" if entry.domain == "ai.onnx" else entry.domain
        versions[domain] = max(entry.version, versions.get(domain, 0))
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items())
    for body in list(all_graphs(model.graph))[1:]:
        _give_outputs_a_writer(body)
    _make_names_unique(model.graph, defined_names(model.graph), {})
    for graph in list(all_graphs(model.graph)):
        del graph.value_info[:]  # Stored shapes are often stale.
        for value in (*graph.input, *graph.output):
            if not (value.type.HasField("tensor_type") or value.type.sequence_type.elem_type.HasField("tensor_type")):
                value.ClearField("type")
        for node in graph.node:
            _pack_attributes(node)
    return model


def _make_names_unique(graph: onnx.GraphProto, taken: set[str], outer: Mapping[str, str]) -> None:
    """graphsurgeon takes a subgraph's tensor for an outer one of the same name."""
    for body in (body for node in graph.node for body in subgraphs(node)):
        names = dict(outer)
        for name in sorted(defined_names(body) - {""}):
            names[name] = name
            while names[name] in taken:
                names[name] += "_"
            taken.add(names[name])
        for value in (*body.input, *body.output):
            value.name = names.get(value.name, value.name)
        for tensor in body.initializer:
            tensor.name = names[tensor.name]
        for node in body.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        _make_names_unique(body, taken, names)


def _pack_attributes(node: onnx.NodeProto) -> None:
    if node.op_type == "Constant" and node.attribute[0].name in ("value_float", "value_floats"):
        value = np.array(helper.get_attribute_value(node.attribute.pop()), np.float32)  # It would become float64.
        node.attribute.append(helper.make_attribute("value", numpy_helper.from_array(value)))
    fragile = onnx.NodeProto(attribute=[attribute for attribute in node.attribute if not _survives(attribute)])
    for attribute in fragile.attribute:
        node.attribute.remove(attribute)
    if fragile.attribute:
        node.attribute.append(helper.make_attribute(PACKED, base64.b64encode(fragile.SerializeToString())))


def _survives(attribute: AttributeProto) -> bool:
    if attribute.type == AttributeProto.STRING:
        return attribute.s.isascii()
    single = (AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.TENSOR, AttributeProto.GRAPH)
    return attribute.type in single or bool(attribute.ints or attribute.floats)


def _unpack_attributes(model: onnx.ModelProto) -> None:
    for node in all_nodes(model):
        if node.attribute and node.attribute[-1].name == PACKED:
            node.attribute.extend(onnx.NodeProto.FromString(base64.b64decode(node.attribute.pop().s)).attribute)


def _give_outputs_a_writer(body: onnx.GraphProto) -> None:
    """graphsurgeon loses an outer tensor that a subgraph only returns."""
    local = defined_names(body)
    for value in body.output:
        if value.name not in local:
            body.node.append(helper.make_node("Identity", [value.name], [f"{value.name}/returned_{len(body.node)}"]))
            value.name = body.node[-1].output[0]


def _hoist_shared_constants(model: onnx.ModelProto) -> None:
    """graphsurgeon copies an outer constant into each subgraph that reads it. No subgraph's may wait on disk."""
    top, *inner = all_graphs(model.graph)
    copies: dict[str, list[tuple[onnx.GraphProto, onnx.TensorProto]]] = {}
    for graph in (top, *inner):
        for tensor in graph.initializer:
            copies.setdefault(tensor.name, []).append((graph, tensor))
    for (home, first), *others in copies.values():
        if (others or place_of(first)) and home is not top:
            top.initializer.append(first)
            others.append((home, first))
        for graph, tensor in others:
            graph.initializer.remove(tensor)


def _restore_description(original: onnx.ModelProto, model: onnx.ModelProto) -> None:
    model.ir_version = max(original.ir_version, _LEAST_IR)
    for name in filter(original.HasField, _DESCRIPTION):
        setattr(model, name, getattr(original, name))
    model.metadata_props.extend(original.metadata_props)
    model.graph.metadata_props.extend(original.graph.metadata_props)
    declared = {value.name: value for value in (*original.graph.input, *original.graph.output)}
    for value in (*model.graph.input, *model.graph.output):
        if value.name in declared:
            value.CopyFrom(declared[value.name])
