"""Each kind of gain earns its place on a model that needs it."""

import numpy as np
import pytest
from cases import gain_of
from graphs import Sketch, assert_integer, kernels, sqnr

import oxq

IMAGE = ("N", 8, 8, 8)
LOUD = np.array([14.0] + [1.0] * 7)


@pytest.mark.parametrize("kind", ["conv", "dense"])
def test_equalization_is_free(kind):
    s = Sketch(*IMAGE) if kind == "conv" else Sketch("N", "T", 8, bounded=True)
    if kind == "conv":
        y = s.Conv(
            s.MaxPool(s.Relu(s.conv(s.x, 8, 8, gain=LOUD)), kernel_shape=[2, 2]),
            s.filters(8, 8, 1, 1) / LOUD[:, None, None],
        )
    else:
        y = s.MatMul(s.Relu(s.MatMul(s.x, s.filters(8, 8) * LOUD)), s.filters(8, 8) / LOUD[:, None])
    gain, result = gain_of("equalize", s.model(y), s.feeds(64))
    assert gain > 6
    assert not {"Mul", "QLinearMul"} & kernels(result.model).keys()


@pytest.mark.parametrize("activation", ["swish", "HardSwish"])
def test_gains_pass_through_a_gated_activation_and_se(activation):
    s = Sketch(*IMAGE)
    x = getattr(s, activation)(s.conv(s.x, 8, 8, gain=LOUD))
    quiet = s.filters(8, 8, 1, 1) / LOUD[:, None, None]
    x = s.Mul(x, s.Sigmoid(s.Conv(s.GlobalAveragePool(x), quiet)))
    gain, result = gain_of("gains", s.model(s.Conv(x, quiet)), s.feeds(64))
    assert gain > 4
    assert kernels(result.model)["QLinearMul"] == 3
    assert_integer(result)


def test_a_skip_connection_does_not_tie_down_the_gains_before_it():
    s = Sketch(1, 32, 24, 24)
    loud = np.array([20.0, 1.0] * 16)
    skip = s.Relu(s.conv(s.x, 32, 32, gain=loud))
    deep = s.Conv(skip, 20 * s.filters(32, 32, 5, 5) / loud[:, None, None], pads=[2] * 4)
    model, feeds = s.model(s.conv(s.Add(skip, deep), 32, 32)), s.feeds(64)
    untied, tied = (oxq.quantize(model, feeds[:48], skip=skip) for skip in ((), ["gains"]))
    assert (untied.report.kernels.integer, tied.report.kernels.integer) == (4, 3)
    assert sqnr(model, untied.model, feeds[48:]) > sqnr(model, tied.model, feeds[48:]) + 3


def test_gains_are_not_spent_where_channels_are_alike():
    s = Sketch(*IMAGE)
    model = s.model(s.conv(s.swish(s.Conv(s.x, 3 * np.eye(8)[:, :, None, None])), 8, 8))
    assert kernels(oxq.quantize(model, s.feeds(48)).model)["QLinearMul"] == 1


def test_a_channel_that_barely_woke_in_the_samples_keeps_room_to_be_loud():
    s, loudness = Sketch(*IMAGE), np.array([1.0] * 6 + [0.05] * 2)
    y = s.Relu(s.Conv(s.x, np.diag(loudness)[:, :, None, None]))
    y = s.Conv(y, s.filters(8, 8, 1, 1) / loudness[:, None, None])
    usual, fresh = np.random.default_rng(0).normal(size=(2, 64, 8, 8, 8)).astype(np.float32)
    usual[:, 0] = -np.abs(usual[:, 0])
    usual[3, 0, 4, 4] = 0.05
    result = oxq.quantize(s.model(y), usual, eval_data=fresh, skip=["floats", "rounding"])
    assert "equalize" in result.report.steps
    assert result.report.sqnr_db > 25
