"""Load the files of Keras 2 with tf_keras, which is that Keras. Keras 3 would read some of them as other models."""

from __future__ import annotations

import json
import re
import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import h5py

from oxq.errors import OxqError

# A file may name any function of TensorFlow. Only those that just compute are run.
_PURE = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg)\.[a-z]\w*|__operators__\.(add|getitem)|image\.resize|identity|cast|concat|stack"
    r"|unstack|split|reshape|transpose|expand_dims|squeeze|tile|pad|gather|where|shape|clip_by_value|einsum)"
)
_WITH_CODE = ("Lambda", "__lambda__", "TensorFlowOpLayer", "ClassMethod", "InstanceMethod", "InstanceProperty")
_OWN_MODULES = re.compile(
    r"(tf_)?keras(\.(src\.)?(layers|engine|activations|initializers|regularizers|constraints|mixed_precision)[\w.]*)?"
)


def is_keras_2(path: Path) -> bool:
    if zipfile.is_zipfile(path):
        return str(json.loads(zipfile.Path(path, "metadata.json").read_bytes())["keras_version"]).startswith("2.")
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return str(file.attrs.get("keras_version")).startswith("2.") and "model_config" in file.attrs


def load_keras_2(path: Path) -> Any:
    """Its own safe mode leaves out .h5 files, so the description of the model is checked first."""
    if not find_spec("tf_keras"):
        raise OxqError(f'Keras 2 wrote {path}, which takes tf_keras. In a clone of oxq, run: pip install ".[tf]"')
    import tf_keras

    if zipfile.is_zipfile(path):
        description = json.loads(zipfile.Path(path, "config.json").read_bytes())
    else:
        with h5py.File(path) as file:
            description = json.loads(file.attrs["model_config"])
    _refuse_code(description)
    return tf_keras.models.load_model(str(path), compile=False, safe_mode=True)


def _refuse_code(value: Any) -> None:
    if isinstance(value, dict) and "class_name" in value:
        kind = value["class_name"]
        config = value.get("config")
        module = value.get("module") or "keras"
        if kind in _WITH_CODE:
            raise ValueError(f"it has a {kind} layer, which safe mode does not run")
        if kind in ("TFOpLambda", "SlicingOpLambda") and not _PURE.fullmatch(function := (config or {})["function"]):
            raise ValueError(f"it has a custom call of tf.{function}")
        is_activation = kind == "function" and module == "builtins"
        if not (is_activation or _OWN_MODULES.fullmatch(module)):
            raise ValueError(f"its {kind} comes from the module {module}, which safe mode does not import")
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key != "compile_config"]
    for item in value if isinstance(value, list) else ():
        _refuse_code(item)
