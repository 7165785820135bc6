"""Live Keras -> tf2onnx -> oxq -> onnxruntime, held against Keras's own outputs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf2onnx
from graphs import assert_integer, collect, decibels
from keras import layers

import oxq


def dense_se(x):
    x = layers.Conv2D(16, 3, 2, "same", activation="swish")(layers.Rescaling(0.5)(x))
    x = layers.Activation("swish")(layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(x)))
    gate = layers.Dense(16, "sigmoid")(layers.Dense(4, "relu")(layers.GlobalAveragePooling2D()(x)))
    x = layers.Multiply()([x, layers.Reshape((1, 1, 16))(gate)])
    return layers.Dense(5)(layers.Flatten()(layers.MaxPool2D()(layers.Conv2D(8, 1)(x))))


def mobile_se(x):
    skip = layers.Conv2D(8, 3, padding="same", activation="hard_swish")(x)
    x = layers.DepthwiseConv2D(5)(layers.ZeroPadding2D(2)(layers.Conv2D(24, 1, activation="relu6")(skip)))
    gate = layers.Conv2D(8, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    x = layers.Multiply()([layers.Conv2D(24, 1, activation="hard_sigmoid")(gate), x])
    return layers.Dense(5)(layers.GlobalAveragePooling2D()(layers.Add()([skip, layers.Conv2D(8, 1)(x)])))


def sequence_se(x):
    x = layers.Conv1D(16, 3, padding="same", activation="relu")(x)
    gate = layers.Dense(16, "sigmoid")(layers.Dense(4, "relu")(layers.GlobalAveragePooling1D(keepdims=True)(x)))
    return layers.Conv1D(4, 3)(layers.Multiply()([x, gate]))


def decoder(x):
    skip = layers.Conv2D(8, 3, padding="same", activation="relu")(x)
    x = layers.Conv2D(16, 3, 2, "same", activation="relu")(skip)
    up = [layers.Conv2DTranspose(8, 3, 2, "same", activation="relu")(x), layers.UpSampling2D()(x), skip]
    return layers.Conv2D(2, 1)(layers.Concatenate()(up))


@pytest.mark.parametrize(
    ("body", "shape", "excites"),
    [(dense_se, (16, 16, 3), 1), (mobile_se, (12, 12, 3), 1), (sequence_se, (20, 6), 1), (decoder, (12, 12, 3), 0)],
)
def test_keras_networks(body, shape, excites):
    keras.utils.set_random_seed(0)
    network = keras.Model(x := layers.Input(shape), body(x))
    rng = np.random.default_rng(0)
    network.set_weights([w + rng.uniform(0, 0.2, w.shape) if w.ndim == 1 else w for w in network.get_weights()])
    model, _ = tf2onnx.convert.from_keras(network, [tf.TensorSpec((None, *shape), tf.float32, name="x")])
    samples = rng.uniform(-2, 2, (80, *shape)).astype(np.float32)

    result = oxq.quantize(model, samples[:64])
    assert result.report.patterns.get("squeeze-excite", 0) == excites
    assert_integer(result)
    assert decibels([network(samples[64:]).numpy()], collect(result.model, [{"x": samples[64:]}])) > 28
