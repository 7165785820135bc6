"""onnxruntime's integer Conv runs a product for each group, so narrow groups take another form or stay in float."""

import pytest
from graphs import Sketch, assert_integer, kernels, optimized, quantized, reasons
from test_rewrites import lowered

import oxq


def groups_in_integers(model):
    """The groups and the output channels of each grouped integer Conv that onnxruntime runs."""
    graph = optimized(model).graph
    sizes = {tensor.name: tensor.dims for tensor in graph.initializer}
    convs = [node for node in graph.node if node.op_type == "QLinearConv"]
    found = [(each.i, sizes[node.input[3]][0]) for node in convs for each in node.attribute if each.name == "group"]
    return [(groups, outputs) for groups, outputs in found if groups > 1]


def between_layers(s, inputs, outputs, **settings):
    x = s.Relu(s.conv(s.x, 16, inputs, rank=settings.get("rank", 2)))
    return s.conv(s.Relu(s.conv(x, inputs, outputs, **settings)), outputs, 16, rank=settings.get("rank", 2))


@pytest.mark.parametrize("size", [("H", "W"), (33,)])
@pytest.mark.parametrize("multiplier", [2, 3])
def test_a_depth_multiplier_runs_as_a_true_depthwise_conv(size, multiplier):
    s = Sketch("N", 16, *size)
    y = between_layers(s, 48, 48 * multiplier, size=3, group=48, rank=len(size))
    assert lowered(s, y)["repeat_channels"] == 1
    result = quantized(s, y, least_db=24)
    assert_integer(result)
    assert groups_in_integers(result.model) == [(48 * multiplier, 48 * multiplier)]


@pytest.mark.parametrize(("groups", "outputs"), [(16, 64), (16, 128), (32, 64)])
def test_narrow_groups_are_joined(groups, outputs):
    s = Sketch("N", 16, "H", "W")
    y = between_layers(s, 64, outputs, size=3, group=groups)
    assert lowered(s, y)["merge_groups"] == 1
    result = quantized(s, y, least_db=24, fast=True)
    assert_integer(result)
    assert all(channels // count >= 16 for count, channels in groups_in_integers(result.model))


def test_wide_groups_are_left_alone():
    s = Sketch("N", 16, 8, 8)
    assert not lowered(s, between_layers(s, 256, 256, size=3, group=4))


@pytest.mark.parametrize("is_asked", [False, True])
def test_groups_that_no_form_makes_fast_stay_in_float_unless_the_user_asks(is_asked):
    s = Sketch("N", 16, 28, 28)
    y = between_layers(s, 104, 104, size=3, group=13)  # A prime number of groups can only be joined all at once.
    overrides = [oxq.Override("Conv", "8-bit")] * is_asked
    result = quantized(s, y, least_db=24, fast=True, overrides=overrides)
    assert kernels(result.model)["QLinearConv"] == 2 + is_asked
    assert ("narrow groups" in reasons(result.report)) != is_asked
    assert result.model.ByteSize() < 0.45 * s.model(y).ByteSize()
