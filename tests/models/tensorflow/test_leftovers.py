"""What tf2onnx cannot convert is refused in the user's own terms."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf2onnx
from keras import layers

import oxq


def network(shape, *steps, dtype="float32"):
    x = first = keras.Input(shape, dtype=dtype)
    for step in steps:
        x = step(x)
    return keras.Model(first, x)


def among_its_like():
    kinds = {"resizing": "bilinear", "resizing_1": "lanczos3", "resizing_2": "nearest"}
    return network((8, 8, 3), *(layers.Resizing(12, 12, kind, name=name) for name, kind in kinds.items()))


def nested():
    return network((4,), keras.Sequential([layers.Dense(4), layers.Discretization([0.0], name="bins")], name="inner"))


def in_a_loop():
    return network((5, 4), layers.SimpleRNN(4, activation=keras.ops.erfinv, name="memory"))


def with_no_kernel():
    return network((8, 8, 3), layers.Conv2D(3, 3, dtype="float64", name="wide"), dtype="float64")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (among_its_like, r"ScaleAndTranslate in the Resizing layer 'resizing_1'\. Replace"),
        (nested, "Bucketize in the Discretization layer 'inner/bins'"),
        (in_a_loop, "Erfinv in the SimpleRNN layer 'memory'"),
        (with_no_kernel, "Conv in the Conv2D layer 'wide'"),
    ],
)
def test_a_layer_with_no_form_is_named(build, message):
    with pytest.raises(oxq.OxqError, match=message) as caught:
        oxq.inspect(build())
    assert "Keras file" not in str(caught.value)


def test_a_file_names_its_layer_and_a_saved_model_its_node(tmp_path):
    model = nested()
    model.save(tmp_path / "model.keras")
    with pytest.raises(oxq.OxqError, match="Discretization layer 'inner/bins'"):
        oxq.quantize(tmp_path / "model.keras")
    model.export(tmp_path / "saved", verbose=False)
    with pytest.raises(oxq.OxqError, match=r"Bucketize in the node '.*inner/bins/"):
        oxq.quantize(tmp_path / "saved")


def test_an_export_of_tf2onnx_that_does_not_load_asks_for_the_keras_file(tmp_path):
    model = network((8,), layers.Dense(8, "gelu"), layers.Dense(3))
    export, _ = tf2onnx.convert.from_keras(model, [tf.TensorSpec((None, 8), tf.float32, name="x")])
    # Whichever way this TensorFlow writes a GELU, the export has an op of its own.
    next(node for node in export.graph.node if node.op_type.startswith("Erf")).op_type = "Erfc"
    onnx.save(export, path := tmp_path / "model.onnx")
    samples = np.random.default_rng(0).normal(size=(8, 8))
    for command in (oxq.quantize, oxq.inspect, lambda path: oxq.diff(path, path, samples)):
        with pytest.raises(oxq.OxqError, match=r"TensorFlow's Erfc in it\. Pass oxq the Keras file"):
            command(path)
    assert oxq.quantize(model, samples, fast=True).report.sqnr_db > 20

    next(node for node in export.graph.node if node.op_type == "Erfc").op_type = "Conv"
    with pytest.raises(oxq.OxqError, match=r"does not load\. Pass oxq the Keras file"):
        oxq.quantize(export)
    export.producer_name = "pytorch"
    with pytest.raises(oxq.OxqError, match=r"^onnxruntime \S+ cannot load (?!.*Keras)"):
        oxq.quantize(export)
