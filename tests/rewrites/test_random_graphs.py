"""Seeded properties on random networks."""

import numpy as np
import onnx
import pytest
from graphs import Sketch, graph_of, run, sqnr
from hypothesis import given, settings
from hypothesis import strategies as st

import oxq
from oxq.config import STEPS as STEP_NAMES
from oxq.graph.protos import write_model
from oxq.graph.ways import FLOAT
from oxq.rewrites.normalize import normalize
from oxq.rewrites.suiting import suited
from oxq.stages import Job, build, calibrated, with_accuracy_steps
from oxq.targets import TARGETS

C = 6
FIRST, LAST = {"perm": [0, 3, 1, 2]}, {"perm": [0, 2, 3, 1]}


def per_channel(s, *shape):
    return s.rng.uniform(0.5, 1.5, shape) * s.rng.choice([-1, 1, 1], shape)


def excite(s, x):
    hidden = s.Relu(s.dense(s.ReduceMean(x, axes=[2, 3], keepdims=0), C, 3))
    return s.Mul(s.Unsqueeze(s.hard_sigmoid(s.dense(hidden, 3, C)), [2, 3]), x)


def twice_on_one_weight(s, x):
    weights = s.constant(s.filters(C, 32, 3, 3))
    wide = s.constant(s.filters(32, C, 1, 1))
    for _ in range(2):
        x = s.Conv(s.Relu(s.Conv(x, wide)), weights, pads=[1] * 4)
    return x


def padded(s, x):
    x = s.Pad(x, [0, 0, 1, 2, 0, 0, 1, 0], mode=s.rng.choice(["constant", "reflect", "edge"]))
    return s.conv(x, C, C, 3, pads=[0] * 4)


def stacked(s, x, old):
    stack = s.Concat(s.Unsqueeze(x, [0]), s.Unsqueeze(old, [0]), axis=0)
    return s.ReduceSum(s.Mul(stack, per_channel(s, 2, 1, 1, 1, 1)), [0], keepdims=0)


def normed(s, x):
    """Over the channels, with an epsilon that keeps a flat pixel's noise small."""
    centred = s.Sub(x, s.ReduceMean(x, axes=[1]))
    deviation = s.Sqrt(s.Add(s.ReduceMean(s.Mul(centred, centred), axes=[1]), 0.5))
    return s.Mul(centred, s.Mul(s.Reciprocal(deviation), per_channel(s, C, 1, 1)))


def resized(s, x):
    for factor in (2.0, 0.5):
        x = s.Resize(
            x,
            "",
            [1.0, 1.0, factor, factor],
            mode=s.rng.choice(["nearest", "linear", "cubic"]),
            nearest_mode=s.rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
            coordinate_transformation_mode=s.rng.choice(
                ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
            ),
        )
    return x


def recurrent(s, x):
    """Along each row of the pictures."""
    op, gates = [("LSTM", 4), ("GRU", 3), ("RNN", 1)][s.rng.integers(3)]
    pixels = s.Transpose(x, perm=[3, 0, 2, 1])
    steps = s.Reshape(pixels, [0, -1, C])
    weights = (s.filters(gates * 32, width)[None] for width in (C, 32))
    states = s.Reshape(getattr(s, op)(steps, *weights, hidden_size=32), [-1, 32])
    return s.Transpose(s.Reshape(s.dense(states, 32, C), s.Shape(pixels)), perm=[1, 3, 2, 0])


def branched(s, x, old):
    def branch(source):
        wide = s.Relu(s.dense(s.Transpose(source, **LAST), C, 192))
        return [s.Transpose(s.dense(wide, 192, C), **FIRST)]

    branches = {key: s.body(lambda t=t: branch(t)) for key, t in (("then_branch", x), ("else_branch", old))}
    return s.Reshape(s.If(s.Greater(s.ReduceMean(s.x, keepdims=0), 0.0), **branches), s.Shape(x))


def looped(s, x):
    """The weights are a carried value, as tf2onnx writes them."""
    count, more, value, weights = (f"{name}{len(s.nodes)}" for name in ("count", "more", "value", "weights"))
    body = s.body(
        lambda: [s.Identity(more), s.Tanh(s.Conv(value, weights, pads=[3] * 4)), s.Identity(weights)],
        {count: np.int64, more: bool, value: np.float32, weights: np.float32},
    )
    return s.Reshape(s.Loop(2, True, x, s.filters(C, C, 7, 7), body=body, outputs=2)[0], s.Shape(x))


#: Each takes the last tensor and an earlier one, both `(N, C, H, W)`, and gives another.
STEPS = [
    lambda s, x, old: s.conv(x, C, C),
    lambda s, x, old: s.conv(x, C, C, 3, gain=s.rng.uniform(0.2, 2, C)),
    lambda s, x, old: s.conv(x, C, C, 3, group=C),
    lambda s, x, old: s.conv(s.Pad(x, [0, 0, 2, 0, 0, 0, 0, 2]), C, C, 3, group=2, pads=[0] * 4),
    lambda s, x, old: s.conv(s.ConvTranspose(x, s.filters(C, C, 2, 2), strides=[2, 2]), C, C, 3, strides=[2, 2]),
    lambda s, x, old: s.Transpose(s.dense(s.Transpose(x, **LAST), C, C), **FIRST),
    lambda s, x, old: s.BatchNormalization(x, per_channel(s, C), *s.rng.uniform(0.5, 1, (3, C))),
    lambda s, x, old: s.Mul(per_channel(s, C, 1, 1), x),
    lambda s, x, old: s.Sub(x, 0.3),
    lambda s, x, old: s.Div(x, -1.5),
    lambda s, x, old: s.Transpose(s.Add(s.Transpose(x, **LAST), per_channel(s, C)), **FIRST),
    lambda s, x, old: s.Transpose(s.Add(s.Transpose(x, **LAST), s.Transpose(old, **LAST)), **FIRST),
    lambda s, x, old: s.Relu(x),
    lambda s, x, old: s.LeakyRelu(x),
    lambda s, x, old: s.Clip(x, 0.0, 6.0),
    lambda s, x, old: s.swish(x),
    lambda s, x, old: s.HardSwish(x),
    lambda s, x, old: s.Tanh(x),
    lambda s, x, old: s.Softsign(x),
    lambda s, x, old: s.Add(x, old),
    lambda s, x, old: s.Mul(x, s.Sigmoid(old)),
    lambda s, x, old: s.conv(s.Concat(x, old, axis=1), 2 * C, C),
    lambda s, x, old: s.Concat(*s.Split(x, [2, 4], axis=1, outputs=2)[::-1], axis=1),
    lambda s, x, old: s.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4),
    lambda s, x, old: s.AveragePool(
        s.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear"), kernel_shape=[2, 2], strides=[2, 2]
    ),
    lambda s, x, old: s.Reshape(s.Reshape(x, [0, C, -1]), s.Shape(x)),
    lambda s, x, old: excite(s, x),
    lambda s, x, old: twice_on_one_weight(s, x),
    lambda s, x, old: padded(s, x),
    lambda s, x, old: resized(s, x),
    lambda s, x, old: recurrent(s, x),
    lambda s, x, old: looped(s, x),
    branched,
    stacked,
    lambda s, x, old: normed(s, x),
    lambda s, x, old: s.Mul(s.Mul(x, 0.5), s.Sub(1.0, s.Erf(s.Mul(s.Neg(x), 0.5**0.5)))),
    lambda s, x, old: s.AveragePool(s.Pad(x, [0, 0, 1, 1] * 2), kernel_shape=[3, 3]),
]


@st.composite
def networks(draw):
    s = Sketch("N", C, *draw(st.sampled_from([(5, 7), (16, 16), ("H", "W")])), seed=draw(st.integers(0, 999)))
    tensors = [s.x]
    for step in draw(st.lists(st.sampled_from(STEPS), min_size=2, max_size=8)):
        tensors.append(step(s, tensors[-1], draw(st.sampled_from(tensors))))
    return s, s.model(*dict.fromkeys([tensors[-1], *draw(st.lists(st.sampled_from(tensors[1:]), max_size=1))]))


@pytest.mark.slow
@settings(max_examples=150)
@given(networks())
def test_every_float_rewrite_keeps_the_outputs(network):
    s, model = network
    feeds = s.feeds(8)
    graph = normalize(graph_of(model))
    assert sqnr(model, write_model(graph), feeds[:1]) > 90
    assert all(node.origins for node in graph.nodes)
    assert sqnr(model, write_model(suited(graph, TARGETS["cpu"], feeds[0])), feeds[:1]) > 90
    steps = frozenset(STEP_NAMES) - {"rounding", "bias-correction"}
    calibration = with_accuracy_steps(calibrated(graph, Job(feeds, TARGETS["cpu"], ()), steps), steps)
    placement = calibration.placement
    some = {node: FLOAT for node in placement.graph.nodes if node in placement.static and s.rng.random() < 0.3}
    graph = build(calibration, some, dict.fromkeys(some, "a test")).plan.graph
    assert sqnr(model, write_model(graph), feeds[:1]) > 90
    assert_lineage_holds(graph_of(model), graph, feeds[0])


def assert_lineage_holds(original, graph, feed):
    """Every tensor that claims to stand for one of the user's does."""
    known = {name: graph.lineage[name] for node in graph.nodes for name in node.outputs if name in graph.lineage}
    sides = (original, {lineage.original for lineage in known.values()}), (graph, known)
    want, got = (dict(zip(names, run(write_model(g, outputs=names), feed), strict=True)) for g, names in sides)
    for name, lineage in known.items():
        expected = want[lineage.original]
        assert np.allclose(lineage.restore(got[name], expected.shape), expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.slow
@settings(max_examples=60)
@given(networks(), st.booleans())
def test_every_result_loads_and_stays_close(network, fast):
    s, model = network
    feeds, fresh = s.feeds(7), s.feeds(4, N=1)
    result = oxq.quantize(model, feeds, eval_data=fresh, fast=fast)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.report.kernels.saturating == 0
    assert not [warning for warning in result.report.warnings if "planned" in warning or "Please report" in warning]
    assert sqnr(model, result.model, s.feeds(4)) > 18
    assert (
        np.isclose(sqnr(model, result.model, fresh), min(o.sqnr_db for o in result.report.outputs), atol=0.01)
        or result.report.sqnr_db > 80
    )
