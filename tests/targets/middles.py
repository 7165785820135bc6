"""Each op that oxq can write, between two Convs. Every one takes and gives 8 channels."""

import numpy as np
from graphs import Sketch


def gelu(s, x, constants):
    half, root, one = constants
    return s.Mul(s.Mul(x, half), s.Add(s.Erf(s.Div(x, root)), one))


def written_norm(s, x, constants):
    centred = s.Sub(x, s.ReduceMean(x, axes=[3]))
    spread = s.ReduceMean(s.Pow(centred, constants[0]), axes=[3])
    return s.Div(centred, s.Sqrt(s.Add(spread, constants[1])))


def twice(build, *values):
    """Both read the same constants, as exporters write them."""

    def both(s, x):
        constants = [s.constant(value) for value in values]
        return build(s, s.conv(build(s, x, constants), 8, 8), constants)

    return both


def other(s, x):
    return s.conv(x, 8, 8)


def positive(s, x):
    return s.Add(s.Abs(x), 1.0)


def attention(s, x):
    tokens = s.Transpose(s.Reshape(x, [1, 8, 80]), perm=[0, 2, 1])
    scores = s.Softmax(s.Mul(s.MatMul(s.dense(tokens, 8, 8), s.Transpose(tokens, perm=[0, 2, 1])), 0.3))
    return s.Reshape(s.Transpose(s.MatMul(scores, tokens), perm=[0, 2, 1]), [1, 8, 8, 10])


def recurrent(op, gates):
    def middle(s, x):
        steps = s.Transpose(s.Reshape(x, [1, 8, 80]), perm=[2, 0, 1])
        y = getattr(s, op)(
            steps, s.normal(1, 8 * gates, 8, spread=0.3), s.normal(1, 8 * gates, 8, spread=0.2), hidden_size=8
        )
        return s.Reshape(s.Transpose(y, perm=[1, 2, 3, 0]), [1, 8, 8, 10])

    return middle


def pool(op, size, **attributes):
    return lambda s, x: getattr(s, op)(s.Add(x, 1.0), kernel_shape=[size] * 2, **attributes)


def resize(scale, **attributes):
    return lambda s, x: s.Resize(x, "", [1.0, 1, scale, scale], **attributes)


def unary(op, **attributes):
    return lambda s, x: getattr(s, op)(x, **attributes)


_UNARY = "Relu Sigmoid Tanh LeakyRelu HardSigmoid HardSwish Elu Selu Celu Softplus Softsign Erf Abs Neg Sin Cos Atan"
MIDDLES = {
    **{op: unary(op) for op in _UNARY.split()},
    **{op: (lambda s, x, op=op: getattr(s, op)(positive(s, x))) for op in ("Sqrt", "Log", "Reciprocal")},
    **{op: (lambda s, x, op=op: getattr(s, op)(x, other(s, x))) for op in ("Add", "Sub", "Mul", "Max", "Min")},
    **{
        f"{op} of a constant": (lambda s, x, op=op: getattr(s, op)(s.normal(8, 1, 1), s.Tanh(x)))
        for op in ("Add", "Sub", "Mul", "Max", "Min")
    },
    **{
        op: (lambda s, x, op=op: getattr(s, op)(x, axes=[3]))
        for op in ("ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2")
    },
    "ReduceSum": lambda s, x: s.ReduceSum(x, [2]),
    "Exp": lambda s, x: s.Exp(s.Tanh(x)),
    "Div": lambda s, x: s.Div(x, positive(s, other(s, x))),
    "Pow": lambda s, x: s.Pow(s.Tanh(x), 2.0),
    "cube": lambda s, x: s.Pow(s.Tanh(x), 3.0),
    "PRelu": lambda s, x: s.PRelu(x, s.rng.random((8, 1, 1))),
    "swish": Sketch.swish,
    "Mish": lambda s, x: s.Mul(x, s.Tanh(s.Softplus(x))),
    "Gelu": unary("Gelu"),
    "tanh Gelu": unary("Gelu", approximate="tanh"),
    "written-out Gelus": twice(gelu, 0.5, 2**0.5, 1.0),
    "written-out norms": twice(written_norm, 2.0, 1e-5),
    "shared scalar": twice(lambda s, x, half: s.Add(s.Tanh(s.Mul(x, *half)), *half), 0.5),
    "Relu6": lambda s, x: s.Clip(s.Mul(x, 4.0), 0.0, 6.0),
    "two-sided Clip": lambda s, x: s.Clip(x, -0.5, 1.0),
    "Clip above zero": lambda s, x: s.Clip(x, 0.3, 1.0),
    "Clip below zero": lambda s, x: s.Clip(x, -1.0, -0.2),
    "Clip after a sum": lambda s, x: s.Clip(s.Add(x, other(s, x)), -1.0, 1.0),
    "Where": lambda s, x: s.Where(s.Greater(x, 0.0), x, s.Mul(x, 0.1)),
    "masked": lambda s, x: s.Where(s.rng.random((8, 10)) > 0.5, x, 0.5),
    "Softmax": unary("Softmax", axis=1),
    "last Softmax": unary("Softmax"),
    "LogSoftmax": unary("LogSoftmax"),
    "LayerNormalization": lambda s, x: s.LayerNormalization(x, 1 + s.normal(10, spread=0.2), s.normal(10, spread=0.2)),
    "InstanceNormalization": lambda s, x: s.InstanceNormalization(x, 1 + s.normal(8, spread=0.2), s.normal(8)),
    "BatchNormalization": lambda s, x: s.Relu(s.BatchNormalization(s.Relu(x), *(0.5 + s.rng.random((4, 8))))),
    "LpNormalization": unary("LpNormalization", axis=1),
    "LRN": unary("LRN", size=3),
    "squeeze-excite": lambda s, x: s.Mul(x, s.Sigmoid(other(s, s.GlobalAveragePool(x)))),
    "GlobalMaxPool": unary("GlobalMaxPool"),
    "AveragePool": pool("AveragePool", 2, strides=[2, 2]),
    "padded average": pool("AveragePool", 3, pads=[1] * 4),
    "average with its padding": pool("AveragePool", 3, pads=[1] * 4, count_include_pad=1),
    "same average": pool("AveragePool", 3, strides=[2, 2], auto_pad="SAME_UPPER"),
    "same average with its padding": pool("AveragePool", 3, strides=[2, 2], auto_pad="SAME_UPPER", count_include_pad=1),
    "ceil average": pool("AveragePool", 3, strides=[2, 2], ceil_mode=1),
    "padded ceil average": pool("AveragePool", 3, strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=1),
    "MaxPool": pool("MaxPool", 3, strides=[2, 2], pads=[1] * 4),
    "ceil max": pool("MaxPool", 3, strides=[2, 2], ceil_mode=1),
    "dilated max": pool("MaxPool", 2, dilations=[2, 2]),
    "padded dilated max": pool("MaxPool", 3, dilations=[2, 2], strides=[2, 1], pads=[1] * 4),
    "nearest Resize": resize(2),
    "floor Resize": resize(2, coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    "uneven Resize": resize(1.5),
    "shrinking nearest Resize": resize(0.6),
    "linear Resize": resize(2, mode="linear"),
    "shrinking Resize": resize(0.5, mode="linear"),
    "corner Resize": resize(2.5, mode="linear", coordinate_transformation_mode="align_corners"),
    "cubic Resize": resize(2, mode="cubic"),
    "Pad": lambda s, x: s.Tanh(s.Pad(x, [0, 0, 1, 2, 0, 0, 2, 1])),
    "reflecting Pad": lambda s, x: s.Pad(x, [0, 0, 1, 2, 0, 0, 2, 1], mode="reflect"),
    "edge Pad": lambda s, x: s.Pad(x, [0, 0, 1, 2, 0, 0, 2, 1], mode="edge"),
    "Pad of ones": lambda s, x: s.Pad(x, [0, 0, 1, 2, 0, 0, 2, 1], 1.0),
    "Pad of channels": lambda s, x: s.Add(x, s.Pad(s.conv(x, 8, 5), [0, 0, 0, 0, 0, 3, 0, 0])),
    "Pad around channels": lambda s, x: s.Pad(s.conv(x, 8, 4), [0, 2, 0, 0, 0, 2, 0, 0]),
    "Concat": lambda s, x: s.Concat(s.conv(x, 8, 3), s.Relu(s.conv(x, 8, 5)), axis=1),
    "Split": lambda s, x: s.Add(*s.Split(s.conv(x, 8, 16), [8, 8], axis=1, outputs=2)),
    "Slice": lambda s, x: s.Slice(x, [1, 0], [7, 9], [2, 3], [1, 2]),
    "Gather": lambda s, x: s.Gather(x, [3, 1, 1, 6], axis=2),
    "Tile": lambda s, x: s.Tile(x, [1, 1, 2, 1]),
    "Expand": lambda s, x: s.Expand(s.GlobalAveragePool(x), [1, 8, 4, 4]),
    "shuffle": lambda s, x: s.Reshape(s.Transpose(s.Reshape(x, [1, 2, 4, 8, 10]), perm=[0, 2, 1, 3, 4]), [1, 8, 8, 10]),
    "DepthToSpace": lambda s, x: s.DepthToSpace(s.conv(x, 8, 32), blocksize=2),
    "pixel shuffle": lambda s, x: s.DepthToSpace(s.conv(x, 8, 32), blocksize=2, mode="CRD"),
    "SpaceToDepth": lambda s, x: s.SpaceToDepth(s.conv(x, 8, 2), blocksize=2),
    "depthwise": lambda s, x: s.conv(x, 8, 8, 5, group=8, strides=[2, 2]),
    "grouped": lambda s, x: s.conv(x, 8, 8, 3, group=2),
    "dilated": lambda s, x: s.conv(x, 8, 8, 3, dilations=[2, 2]),
    "1-d Conv": lambda s, x: s.Reshape(s.conv(s.Reshape(x, [1, 8, 80]), 8, 8, 3, rank=1), [1, 8, 8, 10]),
    "ConvTranspose": lambda s, x: s.ConvTranspose(x, s.filters(8, 8, 4, 4), s.normal(8), strides=[2, 2], pads=[1] * 4),
    "dense": lambda s, x: s.Reshape(s.dense(s.Flatten(x), 640, 32), [1, 8, 2, 2]),
    "attention": attention,
    "LSTM": recurrent("LSTM", 4),
    "GRU": recurrent("GRU", 3),
}


def around(kind):
    """The model, calls to fit it on, and fresh ones."""
    s = Sketch(1, 8, 8, 10, opset=20 if kind in ("Gelu", "tanh Gelu") else 17)
    middle = MIDDLES[kind](s, s.conv(s.x, 8, 8, 3))
    calls = s.feeds(24)
    return s.model(s.conv(middle, 8, 8, 3)), calls, [{"x": np.float32(0.9) * call["x"]} for call in calls[:4]]
