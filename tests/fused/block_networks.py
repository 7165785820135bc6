"""Small networks that have every stage of the kernels on floats between them, at awkward widths."""

from graphs import Sketch


def excited(s, x, channels, gate="Sigmoid"):
    hidden = s.Relu(s.conv(s.GlobalAveragePool(x), channels, 5))
    return s.Mul(getattr(s, gate)(s.conv(hidden, 5, channels)), x)


def excited_by_matmuls(s, x, channels):
    hidden = s.swish(s.dense(s.ReduceMean(x, axes=[2, 3], keepdims=0), channels, 9))
    return s.Mul(x, s.Reshape(s.hard_sigmoid(s.dense(hidden, 9, channels)), [-1, channels, 1, 1]))


def inverted(s, x, narrow, wide, outputs, size, activation, gate=None, **depthwise):
    y = activation(s.conv(activation(s.conv(x, narrow, wide)), wide, wide, size, group=wide, **depthwise))
    y = s.conv(gate(s, y, wide) if gate else y, wide, outputs)
    return s.Add(x, y) if narrow == outputs and "strides" not in depthwise else y


def efficient(s):
    x = s.swish(s.conv(s.x, 3, 20, 3, strides=[2, 2], pads=[0, 0, 1, 1]))
    x = s.conv(excited(s, s.swish(s.conv(x, 20, 20, 3, group=20)), 20), 20, 7)
    x = inverted(s, x, 7, 37, 7, 5, s.swish, excited)
    x = inverted(s, x, 7, 48, 24, 5, s.HardSwish, excited_by_matmuls, strides=[2, 2])
    x = inverted(s, x, 24, 70, 24, 7, lambda y: s.Clip(y, 0.0, 6.0))
    x = s.Flatten(s.GlobalAveragePool(s.swish(s.conv(x, 24, 50))))
    return s.dense(x, 50, 150)


def separable(s):
    x = s.Relu(s.conv(s.x, 3, 17, 5))
    y = s.conv(s.conv(x, 17, 17, 3, group=17), 17, 26)
    x = s.PRelu(s.Add(s.Pad(x, [0, 0, 0, 0, 0, 9, 0, 0]), y), s.rng.random((26, 1, 1)))
    y = s.conv(s.conv(x, 26, 26, 3, group=26, strides=[2, 2], auto_pad="SAME_UPPER"), 26, 26)
    x = s.Relu(s.Add(y, s.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER")))
    x = inverted(s, x, 26, 33, 26, 3, s.LeakyRelu, dilations=[2, 3], pads=[2, 3, 2, 3])
    return s.conv(s.Relu(s.conv(x, 26, 12, 3, dilations=[2, 2], pads=[1, 3, 4, 0], strides=[1, 2])), 12, 40)


def decoder(s):
    x = s.Relu(s.conv(s.x, 3, 18, 3))
    gate = s.Sigmoid(s.conv(s.GlobalAveragePool(s.conv(x, 18, 6)), 6, 18))
    x = s.Add(s.Mul(x, gate), x)
    for places in ("half_pixel", "align_corners", "asymmetric"):
        larger = s.Resize(x, "", [1.0, 1, 2, 3], mode="linear", coordinate_transformation_mode=places)
        x = s.conv(larger, 18, 18, 3, group=18, strides=[2, 3])
    return s.HardSigmoid(s.conv(s.Resize(x, "", [1.0, 1, 3, 2]), 18, 18, 3, group=18))


def residual(s):
    """A ResNet's stem and blocks, and a detector's Split and Concat."""
    x = s.MaxPool(s.Relu(s.conv(s.x, 3, 40, 7, strides=[2, 1])), kernel_shape=[3, 3], pads=[1] * 4)
    x = s.Relu(s.Add(x, s.conv(s.Relu(s.conv(x, 40, 53, 3)), 53, 40, 3)))
    y = s.PRelu(s.conv(x, 40, 64, 3, strides=[1, 2]), s.rng.random((64, 1, 1)))
    y = s.conv(y, 64, 72, 3, auto_pad="SAME_LOWER")
    x = s.LeakyRelu(s.Add(y, s.conv(x, 40, 72, strides=[1, 2])))
    kept, passed = s.Split(x, [24, 48], axis=1, outputs=2)
    y = s.Add(passed, s.swish(s.conv(passed, 48, 48, 3)))
    return s.HardSwish(s.conv(s.Concat(kept, passed, y, axis=1), 120, 37, 3, pads=[2, 0, 1, 2]))


def grouped(s):
    x = s.Relu(s.conv(s.x, 3, 12, 3, group=3))
    y = excited(s, s.Relu(s.conv(s.Relu(s.conv(x, 12, 72)), 72, 72, 3, group=9, strides=[2, 2])), 72)
    x = s.conv(s.conv(y, 72, 45), 45, 30, group=5)
    return s.Add(x, s.swish(s.conv(x, 30, 30, 3, group=2, dilations=[1, 2], pads=[1, 2, 1, 2])))


def normed(s, x, channels):
    return s.LayerNormalization(x, s.rng.uniform(0.5, 1.5, channels), s.normal(channels, spread=0.2))


def gelu(s, x):
    return s.Mul(s.Mul(x, s.Add(s.Erf(s.Div(x, 2**0.5)), 1.0)), 0.5)


def convnext(s):
    """Its layers are written as Convs in one block, and as MatMuls in the other."""

    def last(x):
        return s.Transpose(x, perm=[0, 2, 3, 1])

    def first(x):
        return s.Transpose(x, perm=[0, 3, 1, 2])

    x = first(normed(s, last(s.conv(s.x, 3, 42, 2, strides=[2, 2], pads=[0] * 4)), 42))
    y = first(normed(s, last(s.conv(x, 42, 42, 7, group=42)), 42))
    x = s.Add(s.conv(gelu(s, s.conv(y, 42, 150)), 150, 42), x)
    y = normed(s, last(s.conv(x, 42, 42, 3, group=42)), 42)
    return s.Add(x, first(s.Mul(s.dense(gelu(s, s.dense(y, 42, 100)), 100, 42), s.rng.random(42))))


#: With the kernels that each makes.
NETWORKS = {
    efficient: {"Block": 6},
    separable: {"Block": 6},
    decoder: {"Block": 12},
    residual: {"Block": 3, "Winograd": 5},
    grouped: {"Block": 4},
    convnext: {"Block": 3, "Mlp": 3},
}


def sketch_of(network):
    s = Sketch("N", 3, "H", "W")
    return s, s.model(network(s))
