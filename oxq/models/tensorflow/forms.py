"""Open each form of TensorFlow model, and hand it to tf2onnx."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from ai_edge_litert.interpreter import Interpreter
from tf2onnx import optimizer

from oxq.config import Config
from oxq.errors import OxqError, cause, did_you_mean
from oxq.graph import Array
from oxq.models.tensorflow.keras2 import is_keras_2, load_keras_2
from oxq.models.tensorflow.repair import with_captures_stored, with_output_names
from oxq.models.tensorflow.saved_model import load_saved_model
from oxq.models.tensorflow.tflite import interpreted, with_usual_signature_first

_OPSET = 15
#: Takes the type of each input, by name, before the long work starts.
InputCheck = Callable[[Mapping[str, Any]], None]


class Converted(NamedTuple):
    proto: onnx.ModelProto
    #: From the original's inputs to its outputs, both in the ONNX model's order.
    run: Callable[[list[Array]], list[Array]]
    notices: Sequence[str] = ()
    #: The Keras model, if it was one.
    network: Any = None


def converted(model: Any, config: Config, check: InputCheck) -> Converted:
    if not isinstance(model, str | os.PathLike):
        return _keras(model, config, check, is_sequential=isinstance(model, keras.Sequential))
    path = Path(model)
    if path.is_dir() or path.name == "saved_model.pb":
        return _saved_model(path if path.is_dir() else path.parent, check)
    if path.suffix.lower() == ".pb":
        return _frozen(path, config)
    if path.suffix.lower() == ".tflite":
        return _tflite(path, check)
    loaded = _load_keras(path)
    with _einsums_kept() if is_keras_2(path) else nullcontext():
        return _keras(loaded, config, check, is_sequential=type(loaded).__name__ == "Sequential", slash=".")


def _load_keras(path: Path) -> Any:
    is_old = is_keras_2(path)
    try:
        return load_keras_2(path) if is_old else keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError) as error:
        if is_old:
            raise OxqError(
                f"Cannot open {path}, which Keras 2 wrote: {cause(error)}. If you trust it, export it as a "
                f"SavedModel, and give oxq the folder:\n"
                f"    model = tf_keras.models.load_model({path.name!r}, compile=False)\n"
                f"    tf.saved_model.save(model, 'exported')"
            ) from error
        if "safe_mode" not in str(error) and "custom" not in str(error):
            raise
        raise OxqError(
            f"{path} needs Python code of its own, such as a Lambda or a custom layer, and oxq loads Keras files in "
            "safe mode. If you trust it, load it yourself and pass the model to oxq.quantize."
        ) from error


def _keras(model: Any, config: Config, check: InputCheck, *, is_sequential: bool, slash: str = "/") -> Converted:
    """As a function, since tf2onnx's own Keras entry fails on a Sequential. `slash` stands for one in a name."""
    inputs, outputs = (getattr(model, side, None) or [] for side in ("inputs", "outputs"))
    # A Sequential's input has a name that counts all the tensors made before it.
    input_names = ["input"] if is_sequential else [x.name for x in inputs]
    output_names = [] if is_sequential else getattr(model, "output_names", None) or []
    taken, given = (model.input, model.output) if inputs and not is_sequential else (inputs[:1], outputs)
    if config.keras_names and inputs:
        input_names = _own_names(inputs, taken)
        output_names = _own_names(outputs, given)
    input_names, output_names = ([name.replace("/", slash) for name in side] for side in (input_names, output_names))
    if inputs:
        specs = [tf.TensorSpec(x.shape, x.dtype, name) for x, name in zip(inputs, input_names, strict=True)]
    elif not (specs := [tf.TensorSpec((None, *s[1:]), tf.float32, name) for name, s in config.input_shape.items()]):
        raise OxqError("The Keras model does not say what it takes. Start it with an Input, or give input_shape.")

    def call(*tensors: Any) -> list[Any]:
        if not inputs or is_sequential:
            return list(tf.nest.flatten(model(list(tensors) if len(tensors) > 1 else tensors[0], training=False)))
        # Keras and TensorFlow flatten some dicts in different orders, so each tensor is placed by what it stands for.
        arguments = dict(zip(map(id, inputs), tensors, strict=True))
        results = model(tf.nest.map_structure(lambda x: arguments[id(x)], taken), training=False)
        by_output = dict(zip(map(id, tf.nest.flatten(given)), tf.nest.flatten(results), strict=True))
        return [by_output[id(y)] for y in outputs]

    # The witness is the model itself, and not the trace that was converted.
    return Converted(_function(call, specs, output_names, check).proto, partial(_run_unfused, call), network=model)


def _own_names(tensors: Sequence[Any], structure: Any) -> list[str]:
    """The keys of a dict of ends, or else the names of their layers."""
    if isinstance(structure, Mapping) and not any(map(tf.nest.is_nested, structure.values())):
        keys = {id(tensor): key for key, tensor in structure.items()}
        return [keys[id(tensor)] for tensor in tensors]
    return [tensor._keras_history[0].name for tensor in tensors]


def _saved_model(folder: Path, check: InputCheck) -> Converted:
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

    specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in named.items()]
    return _function(call, specs, outputs, check)


def _function(call: Callable[..., Any], specs: list[Any], names: Sequence[str], check: InputCheck) -> Converted:
    check({spec.name: spec.dtype.as_numpy_dtype for spec in specs})
    function = tf.function(lambda *tensors: call(*tensors), input_signature=specs, autograph=False)
    with _inner_functions_inlined():
        captures = function.get_concrete_function().graph.captures
    proto, _ = tf2onnx.convert.from_function(function, specs, opset=_OPSET)
    captured = {inner.name: np.asarray(outer) for outer, inner in captures if inner.dtype != tf.resource}
    proto = with_captures_stored(proto, captured)
    outputs = [value.name for value in proto.graph.output]
    if len(set(names)) != len(outputs) or set(names) & {spec.name for spec in specs}:
        names = [f"output_{index}" for index in range(len(outputs))]
    return Converted(with_output_names(proto, names), partial(_run_unfused, function))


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


@contextmanager
def _einsums_kept() -> Iterator[None]:
    """tf2onnx takes those of Keras 2's attention apart into Gemms whose shapes do not fit."""
    usual = optimizer._optimizers
    optimizer._optimizers = {name: each for name, each in usual.items() if name != "einsum_optimizer"}
    try:
        yield
    finally:
        optimizer._optimizers = usual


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
    return Converted(proto, partial(_run_unfused, function))


def _tflite(path: Path, check: InputCheck) -> Converted:
    content, notices = with_usual_signature_first(path.read_bytes())
    interpreter = Interpreter(model_content=content)
    check({detail["name"]: detail["dtype"] for detail in interpreter.get_input_details()})
    with tempfile.TemporaryDirectory(prefix="oxq-") as folder:
        (copy := Path(folder, "model.tflite")).write_bytes(content)
        proto, _ = tf2onnx.convert.from_tflite(str(copy), opset=_OPSET)
    return Converted(proto, partial(interpreted, interpreter), notices)
