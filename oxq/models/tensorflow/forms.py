"""Open each form of TensorFlow model, and hand it to tf2onnx."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from ai_edge_litert.interpreter import Interpreter

from oxq.config import Config
from oxq.errors import OxqError, cause, did_you_mean
from oxq.graph import Array
from oxq.models.tensorflow.keras2 import is_keras_2, load_keras_2
from oxq.models.tensorflow.repair import with_captures_stored, with_output_names
from oxq.models.tensorflow.saved_model import load_saved_model

#: The ONNX model, and a function from the original's inputs to its outputs, both in that model's order.
Converted = tuple[onnx.ModelProto, Callable[[list[Array]], list[Array]]]
_OPSET = 15


def converted(model: Any, config: Config) -> Converted:
    if not isinstance(model, str | os.PathLike):
        return _keras(model, config)
    path = Path(model)
    if path.is_dir() or path.name == "saved_model.pb":
        return _saved_model(path if path.is_dir() else path.parent)
    if path.suffix.lower() == ".pb":
        return _frozen(path, config)
    if path.suffix.lower() == ".tflite":
        return _tflite(path)
    return _keras(_load_keras(path), config)


def _load_keras(path: Path) -> Any:
    is_old = is_keras_2(path)
    try:
        return load_keras_2(path) if is_old else keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError) as error:
        if is_old:
            raise OxqError(
                f"Cannot open {path}, which Keras 2 wrote: {cause(error)}. If you trust it, export it with TensorFlow "
                f"2.15 or older, and give oxq the folder:\n"
                f"    model = tf.keras.models.load_model({path.name!r}, compile=False)\n"
                f"    tf.saved_model.save(model, 'exported')"
            ) from error
        if "safe_mode" not in str(error) and "custom" not in str(error):
            raise
        raise OxqError(
            f"{path} needs Python code of its own, such as a Lambda or a custom layer, and oxq loads Keras files in "
            "safe mode. If you trust it, load it yourself and pass the model to oxq.quantize."
        ) from error


def _keras(model: Any, config: Config) -> Converted:
    """As a function, since tf2onnx's own Keras entry fails on a Sequential."""
    if inputs := getattr(model, "inputs", None):
        # A Sequential's input has a name that counts all the tensors made before it.
        names = ["input"] if isinstance(model, keras.Sequential) else [x.name for x in inputs]
        names = _own_names(model, "input") if config.keras_names else names
        specs = [tf.TensorSpec(x.shape, x.dtype, name) for x, name in zip(inputs, names, strict=True)]
    elif not (specs := [tf.TensorSpec((None, *s[1:]), tf.float32, name) for name, s in config.input_shape.items()]):
        raise OxqError("The Keras model does not say what it takes. Start it with an Input, or give input_shape.")
    structure = getattr(model, "input", None) if len(specs) > 1 else None

    def call(*tensors: Any) -> Any:
        arguments = tf.nest.pack_sequence_as(structure, tensors) if structure is not None else list(tensors)
        return tf.nest.flatten(model(arguments if len(tensors) > 1 else tensors[0], training=False))

    if config.keras_names and inputs:
        return _function(call, specs, _own_names(model, "output"))
    return _function(call, specs, getattr(model, "output_names", None) or [])


def _own_names(model: Any, side: str) -> list[str]:
    """The keys of a dict of ends, or else the names of their layers."""
    ends = None if isinstance(model, keras.Sequential) else getattr(model, side)
    if isinstance(ends, Mapping) and not any(map(tf.nest.is_nested, ends.values())):
        return sorted(ends)
    return [tensor._keras_history.operation.name for tensor in getattr(model, f"{side}s")]


def _saved_model(folder: Path) -> Converted:
    loaded = load_saved_model(folder)
    keys = list(loaded.signatures)
    if "serving_default" not in keys and len(keys) != 1:
        raise OxqError(f"{folder} has the signatures {keys}. Export it with one, or with one named serving_default.")
    signature = loaded.signatures["serving_default" if "serving_default" in keys else keys[0]]
    named = dict(sorted(signature.structured_input_signature[1].items()))
    outputs = sorted(signature.structured_outputs)

    # The signature holds its variables weakly, so this must hold on to what was loaded.
    def call(*tensors: Any, _owner: Any = loaded) -> Any:
        results = signature(**dict(zip(named, tensors, strict=True)))
        return [results[name] for name in outputs]

    return _function(call, [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in named.items()], outputs)


def _function(call: Callable[..., Any], specs: list[Any], names: Sequence[str]) -> Converted:
    function = tf.function(lambda *tensors: call(*tensors), input_signature=specs, autograph=False)
    with _inner_functions_inlined():
        captures = function.get_concrete_function().graph.captures
    proto, _ = tf2onnx.convert.from_function(function, specs, opset=_OPSET)
    captured = {inner.name: np.asarray(outer) for outer, inner in captures if inner.dtype != tf.resource}
    proto = with_captures_stored(proto, captured)
    outputs = [value.name for value in proto.graph.output]
    if len(set(names)) != len(outputs) or set(names) & {spec.name for spec in specs}:
        names = [f"output_{index}" for index in range(len(outputs))]
    return with_output_names(proto, names), partial(_run_unfused, function)


def _run_unfused(function: Callable[..., Any], arrays: Sequence[Array]) -> list[Array]:
    """On a CPU where it leaves oneDNN off, TensorFlow fuses a grouped Conv into a kernel that cannot run it."""
    before = tf.config.optimizer.get_experimental_options().get("remapping")
    tf.config.optimizer.set_experimental_options({"remapping": False})
    try:
        return [np.asarray(y) for y in function(*map(tf.constant, arrays))]
    finally:
        tf.config.optimizer.set_experimental_options({"remapping": before})


@contextmanager
def _inner_functions_inlined() -> Iterator[None]:
    """Keras wraps a grouped Conv in a function for XLA, which tf2onnx does not open."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def _frozen(path: Path, config: Config) -> Converted:
    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    known = [node.name for node in graph.node]
    read = {name.lstrip("^").partition(":")[0] for node in graph.node for name in node.input}
    inputs = config.inputs or [node.name for node in graph.node if node.op == "Placeholder"]
    ends = [
        node.name for node in graph.node if node.name not in read and node.op not in ("Const", "NoOp", "Placeholder")
    ]
    if not inputs or (not config.outputs and len(ends) != 1):
        raise OxqError(
            f"Give --inputs and --outputs for {path}. Its placeholders are {inputs}, and it ends in {ends[:8]}."
        )
    inputs, outputs = ([n if ":" in n else f"{n}:0" for n in names] for names in (inputs, config.outputs or ends))
    for name in (name.partition(":")[0] for name in (*inputs, *outputs)):
        if name not in known:
            raise OxqError(f"{path} has no node {name!r}.{did_you_mean(name, known)}")
    whole = tf.compat.v1.wrap_function(lambda: tf.compat.v1.import_graph_def(graph, name=""), [])
    proto, _ = tf2onnx.convert.from_graph_def(graph, input_names=inputs, output_names=outputs, opset=_OPSET)
    function = whole.prune([value.name for value in proto.graph.input], outputs)
    return proto, partial(_run_unfused, function)


def _tflite(path: Path) -> Converted:
    interpreter = Interpreter(model_content=path.read_bytes())  # It verifies the file, which tf2onnx does not.
    proto, _ = tf2onnx.convert.from_tflite(str(path), opset=_OPSET)

    def run(arrays: list[Array]) -> list[Array]:
        slots = [detail["index"] for detail in interpreter.get_input_details()]
        for slot, array in zip(slots, arrays, strict=True):
            interpreter.resize_tensor_input(slot, array.shape)
        interpreter.allocate_tensors()
        for slot, array in zip(slots, arrays, strict=True):
            interpreter.set_tensor(slot, array)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    return proto, run
