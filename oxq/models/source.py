"""Read a model, and check that it is one."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from oxq import bulk
from oxq.bulk.tensors import load_into, loaded, read_light, tensors
from oxq.bulk.writing import MOST_BYTES, digest_of, serialized
from oxq.config import Config
from oxq.errors import OxqError, cause, encodable
from oxq.files.links import check_link
from oxq.graph import Feed, TensorType
from oxq.graph.integer_io import read_codings
from oxq.graph.protos import all_nodes, fed_inputs, read_type
from oxq.models import tensorflow
from oxq.models.cutting import cut
from oxq.models.exports import export_in
from oxq.models.external_data import data_files, external_tensors
from oxq.models.prequantized.checks import check_parameters
from oxq.models.surgery import exported

#: Also a live Keras model.
ModelLike: TypeAlias = str | os.PathLike[str] | onnx.ModelProto | gs.Graph | Callable[..., Any]

_QUANTIZED_OPS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "MatMulNBits")


@dataclass(frozen=True)
class Source:
    """A model as the user gave it. `proto` may be the caller's own object, so nothing edits it."""

    proto: onnx.ModelProto
    name: str
    size: int
    #: The files that it was read from.
    files: tuple[Path, ...] = ()
    #: Runs the TensorFlow model that it was converted from.
    original: Callable[[Feed], Feed] | None = None
    #: Of a model whose weights were moved to disk: its hash, as it was before that.
    digest: str = ""
    #: How anything that was open to interpretation was read.
    notices: Sequence[str] = ()
    #: Of a compiled Keras model: the name of each output's loss.
    losses: Mapping[str, str] = field(default_factory=dict)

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
    def sha256(self) -> str:
        """Of a TensorFlow model's own files, since another version of tf2onnx would convert it differently."""
        if not (self.original and self.files):
            return self.digest or hashlib.sha256(self.proto.SerializeToString(deterministic=True)).hexdigest()
        return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(self.files) if file.is_file())).hexdigest()

    @property
    def is_quantized(self) -> bool:
        nodes = all_nodes(self.proto) + [node for function in self.proto.functions for node in function.node]
        return any(node.op_type.startswith(_QUANTIZED_OPS) or "Integer" in node.op_type for node in nodes)


def load_model(
    model: ModelLike, config: Config, check: Callable[[Mapping[str, Any]], None] = lambda types: None
) -> Source:
    """Read a model in any form. `check` gets the types of a TensorFlow model's inputs, before its slow conversion."""
    if export := export_in(model):
        model, *others = export.models.values()
        if others:
            raise OxqError(f"{export.folder} holds several models: {', '.join(export.models)}. Name one of them.")
    if tensorflow.is_tensorflow(model):
        name = encodable(os.fspath(model)) if isinstance(model, str | os.PathLike) else "the Keras model"
        proto, original, notices, losses = tensorflow.convert(model, name, config, check)
        files = files_of(Path(model)) if isinstance(model, str | os.PathLike) else ()
        source = replace(_source(proto, name), files=files, original=original, notices=notices, losses=losses)
        return _cut(_checked(source), config)
    source = _checked(_read_onnx(exported(model) if isinstance(model, gs.Graph) else model))
    return _cut(source, config)


def _cut(source: Source, config: Config) -> Source:
    if not config.inputs and not config.outputs:
        return source
    proto = cut(source.proto, source.name, config.inputs, config.outputs)
    if proto is source.proto:
        return source
    # TensorFlow cannot run the part alone, so its conversion goes unchecked.
    digest = digest_of(serialized(proto)) if source.digest else ""
    return Source(proto, source.name, bulk.size_of(proto), source.files, digest=digest, notices=source.notices)


def _source(proto: onnx.ModelProto, name: str) -> Source:
    weights = sum(tensor.ByteSize() for tensor in proto.graph.initializer)
    if not bulk.use_disk_for(weights):
        return Source(proto, name, proto.ByteSize())
    light = bulk.lightened(proto)
    return Source(light, name, bulk.size_of(light), digest=digest_of(serialized(proto)))


def _read_onnx(model: ModelLike) -> Source:
    if isinstance(model, onnx.ModelProto):
        if external := external_tensors(model):
            raise OxqError(
                f"The ModelProto refers to external data for {external[0].name!r} but has no folder. "
                "Pass the model's path, or load it with its data."
            )
        return _source(model, "the model")
    if not isinstance(model, str | os.PathLike):
        raise OxqError(f"Expected a path, an onnx.ModelProto, a gs.Graph or a Keras model, got {type(model).__name__}.")
    path = Path(model)
    proto = _parse(path)
    files = _files(path, proto)
    size = sum(file.stat().st_size for file in files)
    folder = path.absolute().parent
    name = encodable(str(path))
    try:
        if bulk.use_disk_for(size):
            light = _light(proto, folder, path)
            return Source(light, name, size, files, digest=digest_of(serialized(proto, partial(loaded, folder))))
        for tensor in external_tensors(proto):
            load_into(tensor, folder)
    except (ValueError, FileNotFoundError, PermissionError) as error:
        raise OxqError(f"Cannot read the external data of {path}: {cause(error)}") from error
    return Source(proto, name, size, files)


def _light(proto: onnx.ModelProto, folder: Path, path: Path) -> onnx.ModelProto:
    """Only the main graph's initializers can wait on disk. Any other external data is loaded into `proto`."""
    nested = list(tensors(proto))[len(proto.graph.initializer) :]
    lengths = [entry.value for tensor in nested for entry in tensor.external_data if entry.key == "length"]
    if sum(map(int, lengths)) > MOST_BYTES:
        raise OxqError(
            f"{path} has over 2 GB of weights inside subgraphs or Constant nodes, which is oxq's limit for those. "
            "Export it with its weights as initializers of the main graph."
        )
    for tensor in filter(external_data_helper.uses_external_data, nested):
        load_into(tensor, folder)
    return read_light(proto, folder)


def files_of(path: Path) -> tuple[Path, ...]:
    """List a model's own files: those of its graph, and of its external data."""
    if export := export_in(path):
        return tuple(file for model in export.models.values() for file in files_of(model))
    if tensorflow.is_tensorflow(path):
        return tuple(file.absolute() for file in (path.rglob("*") if path.is_dir() else [path]))
    return _files(path, _parse(path))


def _files(path: Path, proto: onnx.ModelProto) -> tuple[Path, ...]:
    return path.absolute(), *data_files(path, proto)


def _parse(path: Path) -> onnx.ModelProto:
    check_link(path)
    try:
        if path.stat().st_size >= 2**31:
            raise OxqError(f"{path} is over 2 GB, which no ONNX file can be. Save the model with external data.")
        return onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise OxqError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from error
    except DecodeError as error:
        raise _not_onnx(str(path)) from error


def _checked(source: Source) -> Source:
    if not source.proto.graph.output or not source.proto.opset_import:
        raise _not_onnx(source.name)
    for value in fed_inputs(source.proto):
        if not value.type.HasField("tensor_type"):
            kind = str(value.type.WhichOneof("value")).removesuffix("_type")
            raise OxqError(f"Input {value.name!r} of {source.name} is of type {kind}. oxq can feed only tensors.")
    if source.is_quantized:
        check_parameters(source.proto)
    return source


def _not_onnx(name: str) -> OxqError:
    return OxqError(
        f"Expected an ONNX model, but {name} is empty, truncated or in another format. Export or copy it again."
    )
