"""Find the files that hold a model's external weights, and refuse any that lie where they should not."""

from __future__ import annotations

import os
from pathlib import Path

import onnx
from onnx import external_data_helper

from oxq.bulk.tensors import tensors
from oxq.errors import OxqError
from oxq.files.links import check_link, is_hub_blob, real


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in tensors(model) if external_data_helper.uses_external_data(tensor)]


def data_files(path: Path, model: onnx.ModelProto) -> list[Path]:
    """List the files of external weights that the model at this path names."""
    locations = {_location(tensor): tensor.name for tensor in external_tensors(model)}
    return sorted({_data_file(path, location, tensor) for location, tensor in locations.items()})


def _location(tensor: onnx.TensorProto) -> str:
    location = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
    return os.fsdecode(location)  # Protobuf gives bytes for a name that is not UTF-8.


def _data_file(model: Path, location: str, tensor: str) -> Path:
    file = model.absolute().parent / location
    if "\0" not in location:
        check_link(file)
    if "\0" in location or not _lies_with(model, file):
        raise OxqError(
            f"{model} keeps {tensor!r} in {location!r}, outside its own folder. oxq reads external data only from "
            "there, or from where a linked model really lies. Put the file itself beside the model."
        )
    if not file.is_file():
        raise OxqError(f"{model} keeps {tensor!r} in {location!r}, which is missing. Put it beside the model.")
    return file


def _lies_with(model: Path, file: Path) -> bool:
    """A downloaded model could otherwise have any of the user's files copied into the result, as its weights."""
    homes = (real(model.parent), real(model).parent)
    return any(real(file).is_relative_to(home) for home in homes) or (is_hub_blob(model) and is_hub_blob(file))
