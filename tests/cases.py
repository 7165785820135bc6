"""Small models and measurements that tests in several folders use."""

import numpy as np
from graphs import Sketch, quantized, sqnr
from onnx import numpy_helper

import oxq
from oxq.config import STEPS


def tiny():
    s = Sketch("N", 8)
    return s.model(s.dense(s.x, 8, 4))


def gain_of(step, model, feeds):
    """dB over plain ranges on fresh samples, and the result."""
    results = [oxq.quantize(model, feeds[:-16], skip=skip) for skip in (set(STEPS) - {step}, STEPS)]
    assert results[0].report.steps == [step]
    with_step, plain = (sqnr(model, result.model, feeds[-16:]) for result in results)
    return with_step - plain, results[0]


def picture_model(batch="N", name="x"):
    s = Sketch()
    x = s.Transpose(s.input(name, batch, 6, 8, 3), perm=[0, 3, 1, 2])
    return s.model(s.dense(s.Flatten(s.Relu(s.conv(x, 3, 4, 3))), 192, 3))


def network():
    s = Sketch("N", 4, 6, 6)
    x = s.Conv(s.x, s.filters(8, 4, 3, 3), name="stem/conv")
    x = s.Relu(s.BatchNormalization(x, *np.ones((4, 8)) * [[1], [0.1], [0], [1]], name="stem/bn"), name="stem/relu")
    x = s.GlobalAveragePool(s.swish(s.conv(x, 8, 8, name="body[0]")), name="pool")
    return s, s.Add(s.MatMul(s.Flatten(x), s.filters(3, 8).T, name="head"), s.normal(3))


def grids(model):
    """The scale and zero point of each Q, by the node that it was made for."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    nodes = [node for node in model.graph.node if node.op_type == "QuantizeLinear" and node.input[0] != "x"]
    return {node.name.partition("/Quantize")[0]: tuple(stored[name] for name in node.input[1:]) for node in nodes}


def result_of(least_db=25, **options):
    s, y = network()
    return quantized(s, y, least_db=least_db, **options)
