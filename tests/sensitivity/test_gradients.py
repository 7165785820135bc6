"""The gradients that are carried back, held against what a nudge really does to the outputs."""

import numpy as np
import pytest
from graphs import Sketch, graph_of, run

from oxq.graph.ir import TensorType
from oxq.graph.protos import write_model, write_type
from oxq.rewrites.normalize import normalize
from oxq.sensitivity.backward import passable_nodes, write_backward

OPS = {
    "conv": lambda s, x: s.conv(x, 4, 6, 3, group=2, dilations=[2, 1]),
    "strided conv": lambda s, x: s.conv(x, 4, 4, 3, strides=[2, 3], pads=[1, 0, 0, 1]),
    "transposed conv": lambda s, x: s.ConvTranspose(x, s.filters(4, 3, 3, 3), strides=[2, 2], pads=[1, 0, 0, 1]),
    "dense": lambda s, x: s.dense(x, 8, 5),
    "attention": lambda s, x: s.MatMul(s.Softmax(s.MatMul(x, s.Transpose(x, perm=[0, 1, 3, 2]))), x),
    "squeeze-excite": lambda s, x: s.Mul(x, s.Sigmoid(s.GlobalAveragePool(x))),
    "curves": lambda s, x: s.Div(s.Erf(s.Clip(x, -1.0, 1.0)), s.Add(s.Pow(x, 2.0), 1.0)),
    "max pool": lambda s, x: s.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "average pool": lambda s, x: s.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]),
    "layer norm": lambda s, x: s.LayerNormalization(x, s.normal(8)),
    "instance norm": lambda s, x: s.InstanceNormalization(x, s.normal(4), s.normal(4)),
    "split": lambda s, x: s.Sub(*s.Split(x, [1, 1, 2], axis=1, outputs=3)[::2]),
    "concat": lambda s, x: s.Concat(s.Slice(x, [5], [0], [2], [-2]), s.Gather(x, [0, 0, 3], axis=2), axis=2),
    "pad": lambda s, x: s.Pad(s.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2], mode="reflect"), [0, 1, 0, 0, 0, 0, 1, 0], 2.0),
    "resize": lambda s, x: s.DepthToSpace(s.Resize(x, "", [1.0, 1.0, 2.0, 2.0]), blocksize=2),
    "reductions": lambda s, x: s.Add(s.ReduceMax(x, axes=[1], keepdims=0), s.ReduceL2(x, axes=[1], keepdims=0)),
    "where": lambda s, x: s.LogSoftmax(s.Where(s.normal(6, 8) > 0, x, s.Neg(x))),
}


@pytest.mark.parametrize("op", OPS)
def test_a_slope_foretells_the_change(op):
    s = Sketch(2, 4, 6, 8)
    model, (feed,) = s.model(OPS[op](s, s.x)), s.feeds(1)
    graph = normalize(graph_of(model))
    names = [name for node in graph.nodes for name in node.outputs]
    values = feed | dict(zip(names, run(write_model(graph, outputs=names), feed), strict=True))
    backward = write_backward(graph, values, ["x"])
    assert list(backward.probes) == graph.outputs
    probe = s.normal(*values[graph.outputs[0]].shape).astype(np.float32)
    values[backward.probes[graph.outputs[0]]] = probe
    inputs = {name: write_type(TensorType(values[name].dtype)) for name in backward.graph.inputs}
    wanted = [backward.gradients["x"]]
    tape = write_model(backward.graph, backward.graph.between((), wanted), inputs, wanted)
    (gradient,) = run(tape, {name: values[name] for name in inputs})

    nudges = s.normal(8, *feed["x"].shape, spread=2e-4).astype(np.float32)
    changes = [np.sum(probe * (run(model, {"x": feed["x"] + nudge})[0] - run(model, feed)[0])) for nudge in nudges]
    np.testing.assert_allclose([np.sum(gradient * nudge) for nudge in nudges], changes, atol=0.05 * np.std(changes))


def test_places_beyond_those_that_a_float_can_count():
    s = Sketch(1, 1, 4097, 4097)
    model = s.model(s.Slice(s.x, [-1, -4], [4097, 4097], [2, 3]))
    graph, feed = normalize(graph_of(model)), {"x": np.zeros((1, 1, 4097, 4097), np.float32)}
    probe = np.arange(1, 5, dtype=np.float32).reshape(1, 1, 1, 4)
    backward = write_backward(graph, feed | {graph.outputs[0]: probe}, ["x"])
    inputs, wanted = {backward.probes[graph.outputs[0]]: write_type(TensorType(probe.dtype))}, [backward.gradients["x"]]
    tape = write_model(backward.graph, backward.graph.between((), wanted), inputs, wanted)
    (gradient,) = run(tape, dict.fromkeys(inputs, probe))
    assert gradient[0, 0, -1, -5:].tolist() == [0, 1, 2, 3, 4]


def test_gradients_go_on_once_a_choice_is_scattered_back():
    s = Sketch(4, 8)
    places = s.Transpose(s.NonZero(s.Greater(s.x, 0.0)))
    last = s.Tanh(s.ScatterND(s.x, places, s.Exp(s.GatherND(s.x, places))), name="last")
    assert [node.output for node in passable_nodes(normalize(graph_of(s.model(last))))] == [last]
