"""Read a model, and bring it to an opset that can hold per-channel scales."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import external_data_helper, version_converter

from oxq.config import OPSETS
from oxq.errors import OxqError, cause
from oxq.graph import Graph, TensorType
from oxq.graph.integer_io import read_codings
from oxq.graph.protos import all_graphs, all_nodes, fed_inputs, read_graph, read_type

ModelLike = str | os.PathLike[str] | onnx.ModelProto

# Protobuf's limit, less room for the nodes that oxq adds.
_MOST_BYTES = 2000 << 20
_QUANTIZED_OPS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "MatMulNBits")
_TENSORFLOW_SUFFIXES = (".h5", ".keras", ".pb", ".tflite")


@dataclass(frozen=True)
class Source:
    """A model as the user gave it. `proto` may be the caller's own object, so nothing edits it."""

    proto: onnx.ModelProto
    name: str
    size: int
    #: The files that it was read from.
    files: tuple[Path, ...] = ()

    @property
    def inputs(self) -> dict[str, TensorType]:
        return self._ends(fed_inputs(self.proto))

    @property
    def outputs(self) -> dict[str, TensorType]:
        return self._ends(self.proto.graph.output)

    def _ends(self, values: Iterable[onnx.ValueInfoProto]) -> dict[str, TensorType]:
        """An integer end whose codes stand for floats counts as float."""
        coded = read_codings(self.proto)
        kinds = {value.name: read_type(value.type) for value in values}
        return {
            name: TensorType(np.dtype(np.float32), kind.shape) if name in coded else kind
            for name, kind in kinds.items()
        }

    @property
    def is_quantized(self) -> bool:
        nodes = all_nodes(self.proto) + [node for function in self.proto.functions for node in function.node]
        return any(node.op_type.startswith(_QUANTIZED_OPS) or "Integer" in node.op_type for node in nodes)


def load_model(model: ModelLike) -> Source:
    if isinstance(model, onnx.ModelProto):
        if external := _external_tensors(model):
            raise OxqError(
                f"The ModelProto refers to external data for {external[0].name!r} but has no folder. "
                "Pass the model's path, or load it with its data."
            )
        _check_size("The model", sum(tensor.ByteSize() for tensor in model.graph.initializer))
        return _checked(Source(model, "the model", model.ByteSize()))
    if not isinstance(model, str | os.PathLike):
        raise OxqError(f"Expected a path or an onnx.ModelProto as the model, got {type(model).__name__}.")
    path = Path(model)
    proto = _parse(path)
    files = _files(path, proto)
    size = sum(file.stat().st_size for file in files)
    _check_size(str(path), size)
    try:
        external_data_helper.load_external_data_for_model(proto, str(path.absolute().parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise OxqError(f"Cannot read the external data of {path}: {cause(error)}") from error
    return _checked(Source(proto, str(path), size, files))


def files_of(path: Path) -> tuple[Path, ...]:
    """The model's file and its external data."""
    return _files(path, _parse(path))


def _files(path: Path, proto: onnx.ModelProto) -> tuple[Path, ...]:
    return path.absolute(), *sorted({_data_file(path, tensor) for tensor in _external_tensors(proto)})


def _parse(path: Path) -> onnx.ModelProto:
    try:
        _check_size(str(path), path.stat().st_size)
        return onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise OxqError(f"Cannot read the model {path}: {error.strerror}. Give the path of an .onnx file.") from error
    except DecodeError as error:
        raise _not_onnx(str(path)) from error


def _checked(source: Source) -> Source:
    if not source.proto.graph.output or not source.proto.opset_import:
        raise _not_onnx(source.name)
    for value in fed_inputs(source.proto):
        if not value.type.HasField("tensor_type"):
            kind = str(value.type.WhichOneof("value")).removesuffix("_type")
            raise OxqError(f"Input {value.name!r} of {source.name} is of type {kind}. oxq can feed only tensors.")
    return source


def _not_onnx(name: str) -> OxqError:
    advice = "Convert it with tf2onnx first." if name.endswith(_TENSORFLOW_SUFFIXES) else "Export or copy it again."
    return OxqError(f"Expected an ONNX model, but {name} is empty, truncated or in another format. {advice}")


def _check_size(name: str, size: int) -> None:
    if size > _MOST_BYTES:
        raise OxqError(
            f"{name} is {size >> 20} MiB, and oxq's limit is {_MOST_BYTES >> 20} MiB (2 GB, as for one protobuf "
            "message). Split the model and quantize its parts."
        )


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    nodes = all_nodes(model) + [node for function in model.functions for node in function.node]
    tensors = [tensor for graph in all_graphs(model.graph) for tensor in graph.initializer]
    tensors += [tensor for node in nodes for a in node.attribute for tensor in (a.t, *a.tensors)]
    return [tensor for tensor in tensors if external_data_helper.uses_external_data(tensor)]


def _data_file(model: Path, tensor: onnx.TensorProto) -> Path:
    location: str = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
    folder = model.absolute().parent.resolve()
    if "\0" in location or not (file := (folder / location).resolve()).is_relative_to(folder):
        raise OxqError(
            f"{model} keeps {tensor.name!r} in {location!r}, outside its own folder. "
            "oxq reads external data only from the model's folder."
        )
    if not file.is_file():
        raise OxqError(f"{model} keeps {tensor.name!r} in {location!r}, which is missing. Put it beside the model.")
    return file


def float_graph(source: Source, opset: int | None = None, least_opset: int = OPSETS[0]) -> Graph:
    """The graph to quantize: functions inlined, at `opset` or else as near to its own as can hold the result."""
    model = source.proto
    _refuse_unless_float32(source)
    own = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), None)
    wanted = opset or min(max(own or 0, least_opset), OPSETS[-1])
    try:
        if model.functions:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
        if own and own != wanted:
            model = version_converter.convert_version(model, wanted)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise OxqError(
            f"Cannot convert {source.name} from opset {own} to {wanted}: {cause(error)}. Export it at opset {wanted}."
        ) from error
    graph = read_graph(model)
    graph.opsets[""] = wanted
    return graph


def _refuse_unless_float32(source: Source) -> None:
    if source.is_quantized:
        raise OxqError(
            f"{source.name} is already quantized. Quantize its float original; `oxq inspect` shows how this one runs."
        )
    graph = source.proto.graph
    if graph.sparse_initializer:
        raise OxqError(f"{source.name} has sparse initializers, which oxq does not read. Export it with dense ones.")
    tensors = [*graph.initializer, *(node.attribute[0].t for node in graph.node if node.op_type == "Constant")]
    types = {tensor.name or "a Constant": tensor.data_type for tensor in tensors if len(tensor.dims) > 1}
    widened = {node.input[0] for node in graph.node if node.op_type == "Cast"}
    for name, kind in types.items():
        if kind in (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16) and name not in widened:
            raise OxqError(
                f"{source.name} computes in {onnx.TensorProto.DataType.Name(kind).lower()} (its weight {name!r}, "
                "for one), and oxq quantizes float32. Export the model in float32."
            )
