"""Small networks that have every stage of the Block kernel between them, at awkward widths."""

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


#: With how many blocks each makes.
NETWORKS = {efficient: 6, separable: 6, decoder: 12}


def sketch_of(network):
    s = Sketch("N", 3, "H", "W")
    return s, s.model(network(s))
