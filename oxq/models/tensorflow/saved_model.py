"""Load a SavedModel so that tf2onnx can open all its functions."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

# Keras compiles a grouped Conv with XLA, and TensorFlow inlines no function that is marked so.
_SEALS = ("_XlaMustCompile", "_noinline")


def load_saved_model(folder: Path) -> Any:
    description = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    graphs = [meta.graph_def for meta in description.meta_graphs]
    functions = [function for graph in graphs for function in graph.library.function]
    nodes = [*(node for graph in graphs for node in graph.node), *(node for f in functions for node in f.node_def)]
    seals = [(holder.attr, key) for holder in (*functions, *nodes) for key in _SEALS if key in holder.attr]
    if not seals:
        return tf.saved_model.load(str(folder))
    for attributes, key in seals:
        del attributes[key]
    with tempfile.TemporaryDirectory(prefix="oxq-") as copy:
        for part in filter(Path.is_dir, (folder / "variables", folder / "assets")):
            shutil.copytree(part, Path(copy, part.name))
        Path(copy, "saved_model.pb").write_bytes(description.SerializeToString())
        return tf.saved_model.load(copy)
