"""Any large float constant is stored in 8 bits, whatever reads it."""

import numpy as np
import pytest
from graphs import Sketch, quantized

import oxq


def experts(s):
    chosen = s.ArgMax(s.dense(s.x, 64, 4), axis=1, keepdims=0)
    return s.MatMul(s.Unsqueeze(s.x, [1]), s.Gather(s.filters(4 * 256, 64).reshape(4, 64, 256), s.Mul(chosen, 0)))


def modulated(s):
    style = s.Reshape(s.ReduceMean(s.Sigmoid(s.x), axes=[0]), [1, 64, 1, 1])
    return s.Conv(s.Reshape(s.x, [-1, 64, 1, 1]), s.Mul(s.filters(96, 64, 3, 3), style), pads=[1] * 4)


def einsum(s):
    return s.Einsum(s.x, s.x, s.filters(16, 64, 64), equation="bi,bj,oij->bo")


def unreached(s):
    never = s.Greater(s.ReduceMax(s.x, keepdims=0), 1e6)
    branches = (s.body(lambda: [s.dense(s.Relu(s.dense(s.x, 64, 512)), 512, 8)]) for _ in range(2))
    return s.If(never, then_branch=next(branches), else_branch=next(branches))


@pytest.mark.parametrize("reader", [experts, modulated, einsum, unreached])
def test_it_shrinks_and_replays(reader, tmp_path):
    s = Sketch("N", 64)
    y = reader(s)
    result = quantized(s, y, least_db=30)
    assert result.model.ByteSize() < 0.35 * s.model(y).ByteSize()
    result.save_plan(tmp_path / "plan.json")
    assert oxq.quantize(s.model(y), plan=tmp_path / "plan.json").model == result.model


def test_what_the_user_keeps_float_is_left_alone():
    s = Sketch("N", 64)
    y = s.dense(einsum(s), 16, 4)
    assert quantized(s, y, keep_float=["Einsum"]).model.ByteSize() > 0.95 * s.model(y).ByteSize()


def test_a_constant_that_rounding_would_ruin_stays_float():
    s = Sketch("N", 64)
    offsets = 1000 + s.normal(64, 1024, spread=0.1)
    y = s.Sub(s.Add(s.Unsqueeze(s.x, [2]), offsets), s.Mul(s.Sigmoid(s.ReduceMax(s.Mul(s.x, 0.0), keepdims=0)), 2000.0))
    quantized(s, y, s.dense(s.x, 64, 4), least_db=30)
    assert np.ptp(offsets) < 1000 / 127, "one step of 8 bits would hold all of it"
