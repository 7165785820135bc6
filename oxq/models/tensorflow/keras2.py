"""Load the files of Keras 2, by rewriting their description of the model as Keras 3 wants it."""

from __future__ import annotations

import inspect
import json
import re
import shutil
import tempfile
import zipfile
from functools import reduce
from pathlib import Path
from typing import Any

import h5py
import keras
import tensorflow as tf

from oxq.errors import OxqError

Json = dict[str, Any]

# Settings that do nothing at inference, and that some of Keras 3's layers no longer take.
_IDLE = re.compile(
    r".*_(initializer|regularizer|constraint)|(query|key|value)_shape"
    r"|rng_type|ragged|optional|implementation|trainable|noise_shape"
)
_NEUTRAL = {"groups": 1, "time_major": False, "output_padding": None, "softmax_robust_masking": False}
# A file may name any function of TensorFlow. Only those that just compute are run.
_PURE = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg)\.[a-z]\w*|__operators__\.(add|getitem)|image\.resize|identity|cast|concat|stack"
    r"|unstack|split|reshape|transpose|expand_dims|squeeze|tile|pad|gather|where|shape|clip_by_value|einsum)"
)


def is_keras_2(path: Path) -> bool:
    if zipfile.is_zipfile(path):
        return str(json.loads(zipfile.Path(path, "metadata.json").read_bytes())["keras_version"]).startswith("2.")
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return str(file.attrs.get("keras_version")).startswith("2.") and "model_config" in file.attrs


def load_keras_2(path: Path) -> Any:
    with tempfile.TemporaryDirectory(prefix="oxq-") as folder:
        if zipfile.is_zipfile(path):
            copy = Path(folder, "model.keras")
            with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
                for name in old.namelist():
                    new.writestr(name, _upgraded(old.read(name)) if name == "config.json" else old.read(name))
        else:
            copy = shutil.copyfile(path, Path(folder, "model.h5"))
            with h5py.File(copy, "r+") as file:
                file.attrs["model_config"] = _upgraded(file.attrs["model_config"])
        own = {"Operation": _Operation, _hard_sigmoid_of_keras_2.__name__: _hard_sigmoid_of_keras_2}
        return keras.saving.load_model(copy, own, compile=False, safe_mode=True)


def _upgraded(description: str | bytes) -> str:
    return json.dumps(json.loads(description, object_hook=_upgrade))


def _upgrade(entry: Json) -> Json:
    """Each object of the description comes here, the innermost first."""
    kind, config = entry.get("class_name"), entry.get("config")
    if not isinstance(kind, str) or not isinstance(config, dict) or "name" not in config:
        return entry
    # Keras 3 allows no slash in a name.
    for holder, keys in ((entry, ("name", "inbound_nodes")), (config, ("name", "input_layers", "output_layers"))):
        holder.update({key: json.loads(json.dumps(holder[key]).replace("/", ".")) for key in keys if key in holder})
    if kind in ("TFOpLambda", "SlicingOpLambda"):
        return _as_operation(entry)
    if "output_layers" in config:
        _renumber_calls(config)
        for inner in config["layers"]:
            _spell_keyword_tensors(inner)
        entry |= {"module": "keras.src.models.functional"} if "module" in entry else {}
    if layer := getattr(keras.layers, kind, None):
        entry["config"] = _settings(layer, config, in_archive="module" in entry)
        entry |= {"module": "keras.layers"} if "module" in entry else {}
    entry.pop("compile_config", None)
    return entry


def _renumber_calls(model: Json) -> None:
    """Keras 2 counts a nested model's calls from 1. Keras 3 allows for that only where a Functional gives an output."""
    kinds = {layer["name"]: layer["class_name"] for layer in model["layers"]}

    def renumber(value: Any, nested: tuple[str, ...]) -> None:
        if _is_tensor(value) and kinds.get(value[0]) in nested:
            value[1] = max(value[1] - 1, 0)
        for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            renumber(item, nested)

    renumber([layer["inbound_nodes"] for layer in model["layers"]], ("Functional", "Model", "Sequential"))
    renumber(model["output_layers"], ("Sequential",))


def _spell_keyword_tensors(layer: Json) -> None:
    """Keras 3 finds a tensor among keywords, such as an attention's `value`, only in its own spelling."""

    def spelled(value: Any) -> Any:
        if not _is_tensor(value):
            return [spelled(item) for item in value] if isinstance(value, list) else value
        return {"class_name": "__keras_tensor__", "config": {"shape": [], "dtype": None, "keras_history": value[:3]}}

    for index, call in enumerate(layer["inbound_nodes"]):
        if len(call) == 1 and len(call[0]) == 4 and (keywords := call[0][3]):
            kwargs = {key: spelled(value) for key, value in keywords.items()}
            layer["inbound_nodes"][index] = {"args": [spelled(call[0])], "kwargs": kwargs}
            layer.pop("build_config", None)


def _is_tensor(value: Any) -> bool:
    """A layer's name, which of its calls, and which of its results."""
    return isinstance(value, list) and len(value) > 2 and isinstance(value[0], str) and isinstance(value[1], int)


def _settings(layer: type, old: Json, *, in_archive: bool) -> Json:
    taken = inspect.signature(layer).parameters
    new: Json = {}
    for key, value in old.items():
        if key not in taken and (_IDLE.fullmatch(key) or (key, value) in _NEUTRAL.items()):
            continue
        if key == "batch_input_shape":
            new |= {"batch_shape": value} if "batch_shape" in taken else {}
        elif key == "dtype" and "Dropout" in layer.__name__:
            continue
        elif key == "axis" and isinstance(value, list) and len(value) == 1:
            new[key] = value[0]
        elif key.endswith("activation") and value == "hard_sigmoid":
            name = _hard_sigmoid_of_keras_2.__name__
            new[key] = {"class_name": "function", "config": name, "registered_name": name} if in_archive else name
        else:
            new[key] = value
    return new


def _hard_sigmoid_of_keras_2(x: Any) -> Any:
    """Keras 3 gave the name another slope."""
    return tf.clip_by_value(0.2 * x + 0.5, 0, 1)


def _as_operation(entry: Json) -> Json:
    """Its tensors become the layer's inputs, and the rest of its arguments a part of its settings."""
    function = entry["config"]["function"]
    if not _PURE.fullmatch(function) or len(entry["inbound_nodes"]) != 1:
        raise ValueError(f"it has a custom call of tf.{function}")
    tensors: list[list[Any]] = []

    def template(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: template(item) for key, item in value.items()}
        if not _is_tensor(value):
            return [template(item) for item in value] if isinstance(value, list) else value
        if value[0] == "_CONSTANT_VALUE":
            return value[2]
        tensors.append([*value[:3], {}])
        return {"tensor": len(tensors) - 1}

    first = entry["inbound_nodes"][0]
    keywords = (first if isinstance(first[0], str) else first[0])[3]
    arguments = json.dumps([template(first), template(keywords)])
    config = {"name": entry["config"]["name"], "function": function, "arguments": arguments}
    return {"class_name": "Operation", "name": entry["name"], "config": config, "inbound_nodes": [tensors]}


class _Operation(keras.layers.Layer):  # type: ignore[misc]
    """A function of TensorFlow that was called between layers, as in `x * 0.5`."""

    def __init__(self, function: str, arguments: str, name: str) -> None:
        super().__init__(name=name)
        if not _PURE.fullmatch(function):
            raise OxqError(f"The layer {name!r} calls tf.{function}, which oxq does not run.")
        self.function, self.arguments = function, arguments

    def call(self, inputs: Any) -> Any:
        tensors = tf.nest.flatten(inputs)

        def filled(value: Json) -> Any:
            if "tensor" in value:
                return tensors[value["tensor"]]
            if value.keys() == {"start", "stop", "step"}:
                return slice(value["start"], value["stop"], value["step"])
            if value.get("class_name") == "__tuple__":
                return tuple(value.get("items") or value["config"])
            return Ellipsis if value.get("class_name") == "__ellipsis__" else value

        first, keywords = json.loads(self.arguments, object_hook=filled)
        function: Any = reduce(getattr, self.function.split("."), tf)
        return function(first, **keywords)
