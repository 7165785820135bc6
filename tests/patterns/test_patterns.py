"""Each pattern is found, runs in integer kernels, and stays close to float."""

import pytest
from graphs import Sketch, assert_integer, kernels, quantized
from onnx import TensorProto

import oxq

IMAGE = ("N", 8, 6, 6)
POOLS = {
    "global": lambda s, x, rank: s.GlobalAveragePool(x),
    "mean": lambda s, x, rank: s.ReduceMean(x, axes=list(range(2, rank + 2))),
    "window": lambda s, x, rank: s.AveragePool(x, kernel_shape=[6] * rank),
}
GATES = {
    "sigmoid": lambda s, x: s.Sigmoid(x),
    "hard": lambda s, x: s.HardSigmoid(x),
    "clipped": lambda s, x: s.hard_sigmoid(x),
}


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(("pool", "gate"), [*zip(POOLS, GATES, strict=True), ("global", "clipped")])
def test_squeeze_excite_in_every_spelling(pool, gate, dense, rank):
    s = Sketch("N", 8, *[6] * rank)
    x = s.Relu(s.conv(s.x, 8, 16, 3, rank))
    pooled = POOLS[pool](s, x, rank)
    if dense:
        scores = s.dense(s.swish(s.dense(s.Flatten(pooled), 16, 4)), 4, 16)
        batch = s.Cast(s.Slice(s.Cast(s.Shape(x), to=TensorProto.INT32), [0], [1]), to=TensorProto.INT64)
        factor = s.Reshape(GATES[gate](s, scores), s.Concat(batch, [16] + [1] * rank, axis=0))
    else:
        factor = GATES[gate](s, s.conv(s.Relu(s.conv(pooled, 16, 4, rank=rank)), 4, 16, rank=rank))
    result = quantized(s, s.conv(s.Mul(*[x, factor][:: 1 if dense else -1]), 16, 8, rank=rank))
    assert result.report.patterns["squeeze-excite"] == 1
    assert kernels(result.model)["QLinearGlobalAveragePool"] == 1
    assert_integer(result)


@pytest.mark.parametrize("rank", [1, 2])
def test_squeeze_excite_with_channels_last(rank):
    s = Sketch("N", *[6] * rank, 8)
    first, last = [0, rank + 1, *range(1, rank + 1)], [0, *range(2, rank + 2), 1]
    x = s.Relu(s.Transpose(s.conv(s.Transpose(s.x, perm=first), 8, 16, 3, rank), perm=last))
    hidden = s.Relu(s.dense(s.ReduceMean(x, axes=list(range(1, rank + 1)), keepdims=0), 16, 4))
    x = s.Mul(x, s.Unsqueeze(s.Sigmoid(s.dense(hidden, 4, 16)), list(range(1, rank + 1))))
    result = quantized(s, s.Transpose(s.conv(s.Transpose(x, perm=first), 16, 8, rank=rank), perm=last))
    assert result.report.patterns["squeeze-excite"] == 1
    assert_integer(result)


def test_squeeze_excite_may_pool_one_tensor_and_gate_another():
    s = Sketch(*IMAGE)
    skip, other = s.conv(s.x, 8, 8), s.conv(s.x, 8, 8)
    gate = s.Sigmoid(s.conv(s.GlobalAveragePool(s.Add(skip, other)), 8, 8))
    assert quantized(s, s.Mul(skip, gate)).report.patterns["squeeze-excite"] == 1


@pytest.mark.parametrize(
    ("pool", "hidden", "end", "reason"),
    [
        ("GlobalMaxPool", "Relu", "Sigmoid", "pools by GlobalMaxPool"),
        ("GlobalAveragePool", "Relu", "Tanh", "ends in Tanh"),
        ("GlobalAveragePool", "Elu", "Sigmoid", "Elu 'elu3' between its pool and its gate"),
    ],
)
def test_near_misses_say_why(pool, hidden, end, reason):
    s = Sketch(*IMAGE)
    x = s.conv(s.x, 8, 8)
    y = s.Mul(x, getattr(s, end)(s.conv(getattr(s, hidden)(s.conv(getattr(s, pool)(x), 8, 4)), 4, 8)))
    inspection = oxq.inspect(s.model(y))
    assert "squeeze-excite" not in inspection.patterns
    assert [miss.pattern for miss in inspection.near_misses if reason in miss.reason] == ["squeeze-excite"]
    quantized(s, y, least_db=22)


@pytest.mark.parametrize(
    "product",
    [
        lambda s, x: s.Mul(x, x),
        lambda s, x: s.Mul(x, s.conv(s.x, 8, 8)),
        lambda s, x: s.Mul(s.conv(s.x, 8, 1), x),
        lambda s, x: s.Mul(x, s.GlobalAveragePool(x)),
        lambda s, x: s.Mul(s.rng.uniform(1, 2, (6, 6)), x),
        lambda s, x: s.Mul(s.Relu(x), -2.5),
    ],
)
def test_products_run_as_an_integer_mul(product):
    s = Sketch(*IMAGE)
    result = quantized(s, s.Add(product(s, s.conv(s.x, 8, 8)), s.conv(s.x, 8, 8, 3)), least_db=20)
    assert kernels(result.model)["QLinearMul"] == 1
    assert_integer(result)


def test_a_lone_mul_is_quantized_like_any_other():
    s = Sketch(*IMAGE)
    assert kernels(quantized(s, s.Mul(s.x, s.input("y", *IMAGE))).model)["QLinearMul"] == 1


def test_constant_factors_are_folded_away():
    s = Sketch(*IMAGE)
    x = s.Mul(s.conv(s.Div(s.x, 4.0), 8, 8), s.normal(8, 1, 1))
    x = s.conv(s.Mul(s.rng.uniform(1, 2, (1, 8, 1, 1)), s.Relu(x)), 8, 8, 3)
    result = quantized(s, s.Mul(s.Relu(x), 3.0), fast=True)
    assert set(kernels(result.model)) == {"QuantizeLinear", "Transpose", "QLinearConv", "DequantizeLinear"}


@pytest.mark.parametrize(
    ("pattern", "spell"),
    [
        ("swish", lambda s, x: s.Mul(s.Sigmoid(x), x)),
        ("swish", lambda s, x: s.Mul(s.Mul(1.25, x), s.Sigmoid(x))),
        ("swish", lambda s, x: s.Mul(x, s.Sigmoid(s.Mul(x, 1.702)))),
        ("hard-swish", lambda s, x: s.HardSwish(x)),
        ("hard-swish", lambda s, x: s.Mul(x, s.hard_sigmoid(x))),
        ("hard-swish", lambda s, x: s.Div(s.Mul(x, s.Clip(s.Add(x, 3.0), 0.0, 6.0)), 6.0)),
        ("hard-swish", lambda s, x: s.Mul(s.Mul(x, 1 / 6), s.Min(s.Relu(s.Add(x, 3.0)), 6.0))),
        ("hard-swish", lambda s, x: s.Mul(x, s.Clip(s.Add(s.Mul(x, 0.2), 0.5), 0.0, 1.0))),
        ("hard-sigmoid", lambda s, x: s.HardSigmoid(x, alpha=0.3, beta=0.41)),
    ],
)
@pytest.mark.parametrize("gain", [0.3, 4.0])
def test_gated_activations(pattern, spell, gain):
    s = Sketch(*IMAGE)
    result = quantized(s, s.conv(spell(s, s.conv(s.x, 8, 8, gain=gain)), 8, 8), fast=True)
    assert result.report.patterns[pattern] == 1
    assert kernels(result.model)["QLinearMul"] == (pattern != "hard-sigmoid")
    assert_integer(result)
