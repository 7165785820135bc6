"""ImageNet classifiers from timm, built in Keras around their published weights. They take NHWC, and give logits."""

from itertools import count, takewhile

import keras
from huggingface_hub import hf_hub_download
from keras import layers
from safetensors.numpy import load_file


class Parts:
    """Layers that take their sizes and their values from the weights of one name."""

    def __init__(self, repository):
        self.weights = load_file(hf_hub_download(repository, "model.safetensors"))
        # Such weights were trained with TensorFlow's padding and epsilon.
        self.is_ported = repository.startswith("timm/tf_")

    def has(self, name):
        return any(key.startswith(f"{name}.") for key in self.weights)

    def members(self, name):
        return takewhile(self.has, (f"{name}.{index}" for index in count()))

    def conv(self, x, name, stride=1):
        kernel, bias = self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        filters, inputs, size, _ = kernel.shape
        padding = "same" if self.is_ported else "valid"
        if size > 1 and not self.is_ported:
            x = layers.ZeroPadding2D(size // 2)(x)
        if inputs == 1:
            layer, axes = layers.DepthwiseConv2D(size, stride, padding, use_bias=False), (2, 3, 0, 1)
        else:
            layer, axes = layers.Conv2D(filters, size, stride, padding, use_bias=bias is not None), (2, 3, 1, 0)
        return _applied(layer, x, kernel.transpose(axes), *([] if bias is None else [bias]))

    def norm(self, x, name):
        values = (self.weights[f"{name}.{key}"] for key in ("weight", "bias", "running_mean", "running_var"))
        return _applied(layers.BatchNormalization(epsilon=1e-3 if self.is_ported else 1e-5), x, *values)

    def dense(self, x, name):
        kernel = self.weights[f"{name}.weight"]
        return _applied(layers.Dense(len(kernel)), x, kernel.T, self.weights[f"{name}.bias"])


def _applied(layer, x, *values):
    y = layer(x)
    layer.set_weights(values)
    return y


def _mobile_block(parts, x, name, stride, act, squeeze_act, gate):
    if parts.has(f"{name}.conv"):
        return act(parts.norm(parts.conv(x, f"{name}.conv"), f"{name}.bn1"))
    if parts.has(f"{name}.conv_exp"):
        y = act(parts.norm(parts.conv(x, f"{name}.conv_exp", stride), f"{name}.bn1"))
        y = parts.norm(parts.conv(y, f"{name}.conv_pwl"), f"{name}.bn2")
        return x + y if x.shape == y.shape else y
    y, last = x, "conv_pw"
    norms = (f"{name}.bn{index}" for index in count(1))
    if parts.has(f"{name}.conv_pwl"):
        y, last = act(parts.norm(parts.conv(y, f"{name}.conv_pw"), next(norms))), "conv_pwl"
    y = act(parts.norm(parts.conv(y, f"{name}.conv_dw", stride), next(norms)))
    if parts.has(f"{name}.se"):
        squeezed = parts.conv(layers.GlobalAveragePooling2D(keepdims=True)(y), f"{name}.se.conv_reduce")
        y = y * gate(parts.conv(squeeze_act(squeezed), f"{name}.se.conv_expand"))
    y = parts.norm(parts.conv(y, f"{name}.{last}"), next(norms))
    return x + y if x.shape == y.shape else y


def _mobile_body(parts, image, strides, relu_stages, act, squeeze_act, gate):
    x = act(parts.norm(parts.conv(image, "conv_stem", 2), "bn1"))
    for stage, stride in enumerate(strides):
        for index, name in enumerate(parts.members(f"blocks.{stage}")):
            stage_act = keras.ops.relu if stage < relu_stages else act
            x = _mobile_block(parts, x, name, 1 if index else stride, stage_act, squeeze_act, gate)
    return x


def efficientnet(parts, image):
    swish = keras.ops.silu
    x = _mobile_body(parts, image, (1, 2, 2, 2, 1, 2, 1), 0, swish, swish, keras.ops.sigmoid)
    x = swish(parts.norm(parts.conv(x, "conv_head"), "bn2"))
    return parts.dense(layers.GlobalAveragePooling2D()(x), "classifier")


def mobilenet_v3_large(parts, image):
    swish = keras.ops.hard_silu
    x = _mobile_body(parts, image, (1, 2, 2, 2, 1, 2, 1), 3, swish, keras.ops.relu, keras.ops.hard_sigmoid)
    x = swish(parts.conv(layers.GlobalAveragePooling2D(keepdims=True)(x), "conv_head"))
    return parts.dense(layers.Flatten()(x), "classifier")


def resnet(parts, image):
    relu = keras.ops.relu
    x = relu(parts.norm(parts.conv(image, "conv1", 2), "bn1"))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for name in (name for stage in range(1, 5) for name in parts.members(f"layer{stage}")):
        shrinks = parts.has(f"{name}.downsample")
        y = relu(parts.norm(parts.conv(x, f"{name}.conv1", 2 if shrinks else 1), f"{name}.bn1"))
        y = parts.norm(parts.conv(y, f"{name}.conv2"), f"{name}.bn2")
        if shrinks:
            x = parts.norm(parts.conv(x, f"{name}.downsample.0", 2), f"{name}.downsample.1")
        x = relu(x + y)
    return parts.dense(layers.GlobalAveragePooling2D()(x), "fc")


NETWORKS = {
    "efficientnet_b0": ("timm/efficientnet_b0.ra_in1k", efficientnet),
    "mobilenet_v3_large": ("timm/mobilenetv3_large_100.ra_in1k", mobilenet_v3_large),
    "resnet18": ("timm/resnet18.a1_in1k", resnet),
    "efficientnet_v2_b0": ("timm/tf_efficientnetv2_b0.in1k", efficientnet),
}


def build(name, side):
    repository, network = NETWORKS[name]
    image = keras.Input((side, side, 3), name="image")
    return keras.Model(image, network(Parts(repository), image))
