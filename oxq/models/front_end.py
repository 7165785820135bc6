"""From any ONNX model to one clean graph, at an opset that can hold the result."""

from __future__ import annotations

import onnx
from onnx import version_converter

from oxq.config import OPSETS
from oxq.errors import OxqError, cause
from oxq.graph import Feed, Graph
from oxq.graph.protos import all_nodes, inlined, read_graph
from oxq.models.folding import fold_bulk, folded
from oxq.models.loops import without_carried_constants
from oxq.models.optional_inputs import with_required_inputs
from oxq.models.outdated import keep_old_coordinates, respell_resizes
from oxq.models.precision import in_float32
from oxq.models.prequantized.checks import check_activation_zero_points
from oxq.models.source import Source
from oxq.models.surgery import edited

# onnxruntime's optimizer writes these in the default domain, at opsets that do not have them.
_RUNTIMES_OWN = ("LayerNormalization", "SimplifiedLayerNormalization")
_ASIDE = "oxq.aside"


def float_graph(source: Source, least_opset: int, opset: int | None, defaults: Feed) -> Graph:
    """Give the graph to quantize, with its functions inlined, its constants folded, and no dead node or branch.

    It keeps its own opset where that is high enough, unless `opset` is given. The inputs in `defaults` stay inputs.
    """
    model = with_required_inputs(source.proto, defaults)
    _refuse_unreadable(source)
    own = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=None)
    wanted = opset or min(max(own or 0, least_opset), OPSETS[-1])
    try:
        model = edited(inlined(model), respell_resizes)
        if own and own != wanted:
            model = _converted(model, own, wanted)
        if own and own < 11:
            keep_old_coordinates(model)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise OxqError(
            f"Cannot convert {source.name} from opset {own} to {wanted}: {cause(error)}. Export it at opset {wanted}."
        ) from error
    graph = read_graph(in_float32(without_carried_constants(folded(model))))
    graph.opsets[""] = wanted
    fold_bulk(graph)
    check_activation_zero_points(graph)
    return graph


def _converted(model: onnx.ModelProto, own: int, opset: int) -> onnx.ModelProto:
    """Convert a model. onnx refuses an op that it does not know, unless that is in another domain."""
    for node in all_nodes(model):
        if not node.domain and node.op_type in _RUNTIMES_OWN and not onnx.defs.has(node.op_type, own):
            node.domain = _ASIDE
    aside = onnx.helper.make_opsetid(_ASIDE, 1)
    model.opset_import.append(aside)
    model = version_converter.convert_version(model, opset)
    model.opset_import.remove(aside)
    for node in all_nodes(model):
        if node.domain == _ASIDE:
            node.domain = ""
    return model


def _refuse_unreadable(source: Source) -> None:
    graph = source.proto.graph
    if graph.sparse_initializer:
        raise OxqError(f"{source.name} has sparse initializers, which oxq does not read. Export it with dense ones.")
    tensors = [*graph.initializer, *(node.attribute[0].t for node in graph.node if node.op_type == "Constant")]
    types = {tensor.name or "a Constant": tensor.data_type for tensor in tensors if len(tensor.dims) > 1}
    widened = {node.input[0] for node in graph.node if node.op_type == "Cast"}
    for name, kind in types.items():
        if kind == onnx.TensorProto.BFLOAT16 and name not in widened:
            raise OxqError(f"{source.name} computes in bfloat16 (its weight {name!r}, for one). Export it in float32.")
