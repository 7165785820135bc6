"""A norm or a GELU that is written out becomes one kernel, and what only resembles one stays as it is."""

from collections import Counter

import numpy as np
import pytest
from graphs import Sketch, graph_of, kernels, quantized, sqnr

import oxq
from oxq.graph.protos import write_model
from oxq.rewrites.normalize import normalize

EXACT_DB = 100
FIRST, LAST = {"perm": [0, 3, 1, 2]}, {"perm": [0, 2, 3, 1]}


def normalized(s, *outputs):
    model = s.model(*outputs)
    result = write_model(normalize(graph_of(model)))
    assert sqnr(model, result, s.feeds(2)) > EXACT_DB
    return result


def ops(model):
    return Counter(node.op_type for node in model.graph.node)


def mean(s, x, axes):
    return s.ReduceMean(x, axes=axes) if s.opset < 18 else s.ReduceMean(x, axes)


def as_pytorch(s, x, axes, gain, offset):
    centred = s.Sub(x, mean(s, x, axes))
    return s.Add(s.Mul(s.Div(centred, s.Sqrt(s.Add(mean(s, s.Pow(centred, 2.0), axes), 1e-3))), gain), offset)


def as_tensorflow(s, x, axes, gain, offset):
    average = mean(s, x, axes)
    centred = s.Sub(x, average)
    factor = s.Mul(s.Reciprocal(s.Sqrt(s.Add(mean(s, s.Mul(centred, centred), axes), 1e-3))), gain)
    return s.Add(s.Mul(x, factor), s.Sub(offset, s.Mul(average, factor)))


def as_keras(s, x, axes, gain, offset):
    centred = s.Sub(x, mean(s, x, axes))
    rest = mean(s, centred, axes)
    variance = s.Clip(s.Sub(mean(s, s.Mul(centred, centred), axes), s.Mul(rest, rest)), 0.0)
    return s.Add(offset, s.Mul(s.Mul(gain, s.Reciprocal(s.Sqrt(s.Add(1e-3, variance)))), centred))


def by_raw_moments(s, x, axes, gain, offset):
    average = mean(s, x, axes)
    variance = s.Sub(mean(s, s.Mul(x, x), axes), s.Pow(average, 2.0))
    return s.Add(s.Mul(s.Mul(s.Sub(x, average), s.Pow(s.Add(variance, 1e-3), -0.5)), gain), offset)


@pytest.mark.parametrize("spelling", [as_pytorch, as_tensorflow, as_keras, by_raw_moments])
@pytest.mark.parametrize(
    ("opset", "shape", "axes", "factors"),
    [
        (11, ("N", "T", 8), [-1], (8,)),
        (18, ("N", 8), [1], (1, 8)),
        (13, ("N", 8, "H", "W"), [1], (8, 1, 1)),
        (15, ("N", 4, 4, 4), [2, 3], (4, 4)),
        (21, ("N", 5, 6, 8), [1, 2], (8,)),
    ],
)
def test_a_layer_norm_is_one_op(spelling, opset, shape, axes, factors):
    s = Sketch(*shape, opset=opset)
    found = ops(normalized(s, spelling(s, s.x, axes, s.normal(*factors), s.normal(*factors))))
    assert found["LayerNormalization"] == 1
    assert not found.keys() & {"ReduceMean", "GlobalAveragePool", "Sqrt", "Pow"}


def test_other_readers_of_a_norms_steps_do_not_have_it_computed_twice():
    s = Sketch("N", 8, "H", "W")
    pooled = s.GlobalAveragePool(s.x)
    y = as_keras(s, s.x, [1], s.normal(8, 1, 1), s.normal(8, 1, 1))
    found = ops(normalized(s, pooled, s.Transpose(y, **LAST), s.Cast(s.Shape(y), to=1)))
    assert (found["LayerNormalization"], found["Sqrt"]) == (1, 0)


@pytest.mark.parametrize("opset", [14, 21, 23])
def test_an_rms_norm_is_one_kernel(opset):
    s = Sketch("N", "T", 8, opset=opset)
    factor = s.Reciprocal(s.Sqrt(s.Add(mean(s, s.Mul(s.x, s.x), [-1]), 1e-5)))
    y = s.dense(s.Mul(s.x, s.Mul(factor, s.normal(8))), 8, 4)
    found = kernels(normalized(s, y))
    assert found["SimplifiedLayerNormalization"] + found["RMSNormalization"] == 1


NOT_NORMS = {
    "epsilon outside the root": lambda s, c: s.Div(c, s.Add(s.Sqrt(mean(s, s.Mul(c, c), [2])), 0.1)),
    "variance over another axis": lambda s, c: s.Div(c, s.Sqrt(s.Add(mean(s, s.Mul(c, c), [1]), 0.1))),
    "fourth moment": lambda s, c: s.Div(c, s.Sqrt(s.Add(mean(s, s.Pow(c, 4.0), [2]), 0.1))),
    "floor on the variance": lambda s, c: s.Div(c, s.Sqrt(s.Clip(mean(s, s.Mul(c, c), [2]), 0.3))),
    "uncentred dividend": lambda s, c: s.Div(s.x, s.Sqrt(s.Add(mean(s, s.Mul(c, c), [2]), 0.1))),
    "moments of other rows": lambda s, c: s.Div(c, s.Transpose(s.Sqrt(mean(s, s.Mul(c, c), [2])), perm=[0, 2, 1])),
}


@pytest.mark.parametrize("kind", NOT_NORMS)
def test_what_resembles_a_layer_norm_stays(kind):
    s = Sketch("N", 8, 8)
    assert not ops(normalized(s, NOT_NORMS[kind](s, s.Sub(s.x, mean(s, s.x, [2])))))["LayerNormalization"]


@pytest.mark.parametrize(("gain", "count"), [(1.0, 1), (2.0, 0)])
def test_a_batch_norm_by_its_rows_own_moments_is_a_layer_norm(gain, count):
    s = Sketch(1, 6, 8, 1)
    average = s.ReduceMean(s.x, axes=[0, 2, 3])
    variance = s.Div(s.ReduceSumSquare(s.Sub(s.x, average), axes=[0, 2, 3], keepdims=0), 8.0)
    y = s.BatchNormalization(s.x, np.full(6, gain), np.zeros(6), s.Reshape(average, [-1]), variance, epsilon=1e-3)
    assert ops(normalized(s, y))["LayerNormalization"] == count


def by_erfc(s, x, half=0.5, slope=0.5**0.5):
    return s.Mul(s.Mul(half, x), s.Sub(1.0, s.Erf(s.Mul(s.Neg(x), slope))))


def by_tanh(s, x, cubic=0.044715):
    inner = s.Mul(s.Mul(x, 0.7978845608), s.Add(s.Mul(s.Mul(x, cubic), x), 1.0))
    return s.Mul(x, s.Mul(s.Add(1.0, s.Tanh(inner)), 0.5))


GELUS = {
    "erf": (lambda s, x: s.Mul(s.Mul(x, s.Add(s.Erf(s.Div(x, 2**0.5)), 1.0)), 0.5), {"Gelu": 1}),
    "erfc": (by_erfc, {"Gelu": 1}),
    "tanh": (by_tanh, {"Gelu": 1}),
    "times a number": (lambda s, x: by_erfc(s, x, half=0.85), {"Gelu": 1, "Mul": 1}),
}
NOT_GELUS = {
    "another slope": lambda s, x: by_erfc(s, x, slope=0.72),
    "another cubic": lambda s, x: by_tanh(s, x, cubic=0.05),
    "a slope for each channel": lambda s, x: by_erfc(s, x, slope=np.linspace(0.5**0.5, 1, 8)),
    "clipped far out": lambda s, x: s.Mul(s.Clip(x, -10.0, 10.0), s.Add(s.Erf(s.Div(x, 2**0.5)), 1.0)),
}


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize("kind", GELUS)
def test_a_gelu_is_one_op(kind, opset):
    s = Sketch("N", "T", 8, opset=opset)
    spelling, expected = GELUS[kind]
    assert ops(normalized(s, spelling(s, s.x))) == expected


@pytest.mark.parametrize("kind", NOT_GELUS)
def test_what_resembles_a_gelu_stays(kind):
    s = Sketch("N", 8)
    assert not ops(normalized(s, NOT_GELUS[kind](s, s.x)))["Gelu"]


def convnext_block(s):
    x = s.Transpose(s.conv(s.Transpose(s.x, **FIRST), 16, 16, 3, group=16), **LAST)
    x = as_keras(s, x, [3], s.rng.uniform(0.5, 1.5, 16), s.normal(16, spread=0.2))
    # TensorFlow's tensordot counts rows and columns by ReduceProds.
    counts = (s.ReduceProd(s.Gather(s.Shape(x), axes)) for axes in ([0, 1, 2], [3]))
    hidden = by_erfc(s, s.dense(s.Reshape(x, s.Concat(*counts, axis=0)), 16, 64))
    return s.Add(s.x, s.Reshape(s.dense(hidden, 64, 16), [-1, 6, 6, 16]))


def test_a_keras_block_runs_each_function_as_one_kernel():
    s = Sketch("N", 6, 6, 16, opset=15)
    found = kernels(quantized(s, convnext_block(s), fast=True).model)
    assert (found["LayerNormalization"], found["Gelu"], found["QGemm"]) == (1, 1, 2)
    assert not found.keys() & {"Erf", "ReduceMean", "Sqrt", "Reciprocal", "ReduceProd"}


def test_an_opset_that_was_asked_for_is_kept():
    s = Sketch("N", 6, 6, 16, opset=15)
    result = oxq.quantize(s.model(convnext_block(s)), s.feeds(4), opset=15, fast=True)
    assert (result.report.opset, kernels(result.model)["Erf"]) == (15, 1)
