"""Whole blocks, in Keras versions exported by tf2onnx."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf2onnx
from graphs import assert_integer, sqnr
from keras import layers

import oxq

WHOLE = ("bottleneck", "aspp", "head")


def conv(x, filters, size=1, activation="relu", **settings):
    layer = (
        layers.Conv2D(filters, size, padding="same", **settings)
        if filters
        else layers.DepthwiseConv2D(size, padding="same", **settings)
    )
    return layers.Activation(activation)(layers.BatchNormalization()(layer(x)))


def excite(x):
    gate = layers.Conv2D(4, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    return x * layers.Conv2D(x.shape[-1], 1, activation="sigmoid")(gate)


def bottleneck(x, se=lambda x: x, out=16, strides=1, add=True):
    y = conv(se(conv(conv(x, 4), 4, 3, strides=strides)), out, activation=None)
    skip = x if out == 16 else conv(x, out, activation=None, strides=strides)
    return layers.ReLU()(y + skip if add else y)


def inverted(x, wide=32, se=lambda x: x, last=None):
    return conv(se(conv(conv(x, wide, activation="swish") if wide else x, 0, 3, "swish")), 16, activation=last)


def universal(x, start=True, middle=True):
    y = conv(conv(x, 0, 3, None) if start else x, 32)
    return x + conv(conv(y, 0, 3) if middle else y, 16, activation=None) * np.linspace(0.5, 1, 16, dtype=np.float32)


def aspp(x, pooled=True, separable=False, enlarge=None):
    dilated = [
        conv(conv(x, 0, 3, None, dilation_rate=r), 8) if separable else conv(x, 8, 3, dilation_rate=r) for r in (2, 3)
    ]
    pool = (enlarge or layers.Resizing(*x.shape[1:3]))(conv(layers.GlobalAveragePooling2D(keepdims=True)(x), 8))
    return conv(layers.Concatenate()([conv(x, 8), *dilated, *[pool] * pooled]), 8)


def head(x, join=layers.Concatenate, convs=2):
    x = join()([layers.UpSampling2D(interpolation="bilinear")(layers.MaxPool2D()(x)), x]) if join else x
    for _ in range(convs):
        x = conv(x, 16, 3)
    return layers.Conv2D(3, 1)(layers.UpSampling2D()(x))


def exported(body, shape=(12, 12, 16)):
    keras.utils.set_random_seed(0)
    network = keras.Model(x := layers.Input(shape), body(x))
    rng = np.random.default_rng(0)
    network.set_weights([w + rng.uniform(0, 0.2, w.shape) if w.ndim == 1 else w for w in network.get_weights()])
    return tf2onnx.convert.from_keras(network, [tf.TensorSpec((None, *shape), tf.float32, name="x")])[0]


def samples(*shape):
    rng = np.random.default_rng(0)
    return (rng.uniform(-1, 1, shape) + rng.uniform(-1, 1, (shape[0], 1, 1, shape[-1]))).astype(np.float32)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("bottleneck", bottleneck),
        ("bottleneck", lambda x: bottleneck(x, excite, 32, 2)),
        ("inverted-bottleneck", lambda x: x + inverted(x, se=excite)),
        ("inverted-bottleneck", lambda x: inverted(x, wide=0)),
        ("inverted-bottleneck", lambda x: universal(x, start=False)),
        ("fused-inverted-bottleneck", lambda x: x + conv(excite(conv(x, 32, 3, "swish")), 16, activation=None)),
        ("universal-inverted-bottleneck", universal),
        ("universal-inverted-bottleneck", lambda x: universal(x, start=False, middle=False)),
        ("aspp", aspp),
        ("aspp", lambda x: aspp(x, separable=True)),
        ("aspp", lambda x: aspp(x, enlarge=layers.UpSampling2D(12))),
        ("segmentation-head", head),
        ("segmentation-head", lambda x: head(x, layers.Add, 1)),
        ("segmentation-head", lambda x: head(x, None)),
    ],
)
def test_each_block_is_found_once_and_is_integer_throughout(kind, body):
    model, x = exported(body), samples(20, 12, 12, 16)
    result = oxq.quantize(model, x[:16], skip=["floats"])
    (block,) = [block for block in result.report.blocks if block.pattern.endswith(WHOLE)]
    assert block.name == f"{kind}_1"
    assert {node.name for node in model.graph.node if node.op_type == "Conv"} <= set(block.nodes)
    inner = [other for other in result.report.blocks if other.pattern in ("conv-bn", "squeeze-excite")]
    assert {other.parent for other in inner} == {block.name}
    assert_integer(result)
    assert sqnr(model, result.model, [{"x": x[16:]}]) > 22


@pytest.mark.parametrize(
    ("kind", "body", "reason"),
    [
        ("bottleneck", lambda x: bottleneck(x, add=False), "not added to its input"),
        ("inverted-bottleneck", lambda x: inverted(x, last="relu"), "has an activation"),
        ("fused-inverted-bottleneck", lambda x: conv(conv(x, 32, 3), 16), "has an activation"),
        ("universal-inverted-bottleneck", lambda x: conv(conv(conv(x, 0, 3), 32), 16), "has an activation"),
        ("aspp", lambda x: aspp(x, pooled=False), "lacks a branch of a pool"),
        ("segmentation-head", lambda x: head(x, convs=0), "no Conv with an activation"),
    ],
)
def test_a_near_miss_is_declined_with_its_reason(kind, body, reason):
    inspection = oxq.inspect(exported(body))
    assert not [name for name in inspection.patterns if name.endswith(WHOLE)]
    assert [reason in miss.reason for miss in inspection.near_misses if miss.pattern == kind] == [True]


def test_blocks_are_found_between_the_reshapes_of_1d_convs():
    def body(x):
        narrow = layers.Conv1D(4, 3, padding="same", activation="relu")(layers.Conv1D(4, 1, activation="relu")(x))
        x = layers.ReLU()(x + layers.Conv1D(16, 1)(narrow))
        wide = layers.DepthwiseConv1D(3, padding="same", activation="swish")(layers.Conv1D(32, 1, activation="relu")(x))
        return x + layers.Conv1D(16, 1)(wide)

    blocks = [block for block in oxq.inspect(exported(body, (12, 16))).blocks if block.pattern.endswith(WHOLE)]
    assert [block.name for block in blocks] == ["bottleneck_1", "inverted-bottleneck_1"]


def test_blocks_in_a_row_are_numbered_and_can_be_addressed():
    model = exported(lambda x: head(aspp(universal(bottleneck(bottleneck(x))))))
    names = ["bottleneck_1", "bottleneck_2", "universal-inverted-bottleneck_1", "aspp_1", "segmentation-head_1"]
    inspection = oxq.inspect(model, keep_float=["bottleneck_2"])
    blocks = [block for block in inspection.blocks if block.pattern.endswith(WHOLE)]
    assert [block.name for block in blocks] == names
    assert all(name in str(inspection) for name in names)
    floats = [node.name for node in inspection.float_nodes if node.op == "Conv"]
    assert len(floats) == 3 and set(floats) <= set(blocks[1].nodes)


@pytest.mark.parametrize("shape", [(None, 15, 16, 8), (1, 15, 16, 8), (None, None, None, 8)])
def test_space_to_batch_becomes_a_dilated_conv(shape):
    rng = np.random.default_rng(0)
    weights, bias = rng.normal(0, 0.1, (3, 3, 8, 8)).astype(np.float32), rng.normal(0, 0.1, 8).astype(np.float32)

    def body(x):
        pads, crops = tf.required_space_to_batch_paddings(
            tf.shape(x)[1:3] if None in shape[1:] else shape[1:3], [2, 2], [[2, 2]] * 2
        )
        y = tf.nn.relu(tf.nn.conv2d(tf.space_to_batch(x, [2, 2], pads), weights, 1, "VALID") + bias)
        return tf.batch_to_space(y, [2, 2], crops)

    model = tf2onnx.convert.from_function(tf.function(body), [tf.TensorSpec(shape, name="x")])[0]
    assert "SpaceToDepth" in {node.op_type for node in model.graph.node}
    result = oxq.quantize(model, samples(8, 15, 16, 8))
    assert not {"SpaceToDepth", "DepthToSpace"} & {node.op_type for node in result.model.graph.node}
    assert_integer(result)
    assert sqnr(model, result.model, [{"x": samples(1, *((15, 16) if shape[1] else (8, 11)), 8)}]) > 30
