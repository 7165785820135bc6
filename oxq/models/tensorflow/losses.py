"""Read the losses that a Keras model was compiled with. They say what its outputs are for."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py


def losses_of(given: Any, network: Any) -> list[str]:
    """Name each output's loss, or give an empty name. `given` is the model or its file, and `network` is loaded."""
    loss = _stored_loss(Path(given)) if isinstance(given, str | os.PathLike) else getattr(network, "loss", None)
    outputs = getattr(network, "outputs", None) or [None]
    if isinstance(loss, Mapping) and loss.get("class_name") == "__tuple__":
        loss = loss["config"]["value"]
    if isinstance(loss, Mapping) and "class_name" not in loss:
        return [_name_of(loss.get(key)) for key in _keys_of(network)]
    return [_name_of(each) for each in (loss if isinstance(loss, list | tuple) else [loss] * len(outputs))]


def _stored_loss(path: Path) -> Any:
    """A file is loaded without compiling it, since that could need the code of the user's own loss."""
    if zipfile.is_zipfile(path):
        compiled = json.loads(zipfile.Path(path, "config.json").read_bytes()).get("compile_config")
    else:
        with h5py.File(path) as file:
            compiled = json.loads(file.attrs.get("training_config", "null"))
    return compiled.get("loss") if isinstance(compiled, dict) else None


def _keys_of(network: Any) -> list[str]:
    """List what each output is called in a dict of losses: its key in a dict of outputs, or else its layer's name."""
    if isinstance(structure := getattr(network, "output", None), Mapping):
        keys = {id(tensor): key for key, tensor in structure.items()}
        return [keys.get(id(tensor), "") for tensor in network.outputs]
    return list(getattr(network, "output_names", None) or [])


def _name_of(loss: Any) -> str:
    """Name a loss that is a text, a function or an object, or one of those as Keras stores it."""
    if isinstance(loss, Mapping):
        return str(loss.get("config" if loss.get("class_name") == "function" else "class_name"))
    if loss is None or isinstance(loss, str):
        return loss or ""
    return str(getattr(loss, "__name__", type(loss).__name__))
