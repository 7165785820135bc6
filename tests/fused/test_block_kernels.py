"""Each CPU's loops against the functions' bodies, and under the sanitizers on nodes that no file should hold."""

import platform
from pathlib import Path

import numpy as np
import onnx
import pytest
from block_networks import NETWORKS, sketch_of
from building import SANITIZED, answer, built, compiler_for, emulator_for
from graphs import Sketch, decibels, run, session
from onnx import helper, numpy_helper

import oxq

# The last is cut into bands.
SIZES = [(1, 5, 7), (2, 13, 30), (1, 37, 16), (1, 90, 113)]
DENSE = ("expand", "squeeze", "excite", "project")


@pytest.fixture(scope="module")
def calls():
    found = []
    for network in NETWORKS:
        s, source = sketch_of(network)
        feeds = [s.feeds(1, N=batch, H=height, W=width)[0] for batch, height, width in SIZES]
        found += calls_of(source, s.feeds(8, N=1, H=20, W=20), feeds)
    return found + calls_at_the_edges()


def calls_at_the_edges():
    """Windows that crop their picture, a skip that broadcasts each way, and a NaN that passes every kind of layer."""
    s = Sketch("N", 6, "H", "W")
    y = s.swish(s.conv(s.x, 6, 21, 2, strides=[6, 1], auto_pad="SAME_UPPER"))
    y = s.Relu(s.conv(y, 21, 21, 2, group=21, strides=[1, 6], auto_pad="SAME_LOWER"))
    y = s.Sigmoid(s.Add(s.conv(y, 21, 11), s.input("skip", "M", 11, "P", "Q")))
    y = s.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])
    sizes = [
        {"N": 2, "H": 24, "W": 60, "M": 1, "P": 1, "Q": 10},
        {"N": 1, "H": 6, "W": 30, "M": 3, "P": 5, "Q": 1},
        {"N": 1, "H": 6, "W": 6, "M": 1, "P": 1, "Q": 9},
        {"N": 2, "H": 24, "W": 30, "M": 2, "P": 4, "Q": 5},
    ]
    feeds = [s.feeds(1, **each)[0] for each in sizes]
    feeds[-1]["x"][0, 2, 2, 2] = np.nan
    feeds[-1]["x"][1, 5, 8, 8] = -np.nan
    found = calls_of(s.model(y), s.feeds(8, **sizes[-1]), feeds)
    assert any("skip" in attributes and np.isnan(expected).any() for attributes, _, expected in found)
    return found


def calls_of(source, samples, feeds):
    """Each block's attributes, inputs and result, as onnxruntime computes its body. Dense layers run both ways."""
    model = oxq.quantize(source, samples, fused_blocks=True, skip=["floats"]).model
    blocks = [node for node in model.graph.node if node.op_type.startswith("Block")]
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    seen = {name for node in blocks for name in (*node.input, *node.output)} - constants.keys() - feeds[0].keys()
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, sorted(seen)))
    found = []
    for feed in feeds:
        values = constants | feed | dict(zip(sorted(seen), run(model, feed), strict=True))
        for node in blocks:
            inputs = [values[name] for name in node.input]
            found += [(attributes_of(node, inputs, integer), inputs, values[node.output[0]]) for integer in (0, 1)]
    return found


def attributes_of(node, inputs, integer):
    attributes = {each.name: np.int64(each.ints) if each.ints else np.float32(each.floats) for each in node.attribute}
    layers = [name for name in ("expand", "depthwise", *DENSE[1:]) if name in attributes]
    for name, weights in zip(layers, inputs[len(inputs) - 4 * len(layers) :: 4], strict=True):
        attributes[name][-1] = integer and name in DENSE and weights.dtype == np.int8
    return attributes


def results_of(command, nodes):
    """The paths' names, and for each node, each path's floats or None."""
    given = []
    for attributes, inputs, *_ in nodes:
        given.append(np.int64([len(attributes), len(inputs)]).tobytes())
        for name, x in (*attributes.items(), *(("", x) for x in inputs)):
            head = np.int64([helper.np_dtype_to_tensor_dtype(x.dtype), x.ndim, *x.shape])
            given += [name.encode().ljust(32, b"\0"), head.tobytes(), x.tobytes()]
    names, content = answer(command, b"".join(given))
    results, place = [], 0
    while place < len(content):
        count = int(np.frombuffer(content, np.int64, 1, place)[0])
        results.append(np.frombuffer(content, np.float32, count, place + 8) if count >= 0 else None)
        place += 8 + 4 * max(count, 0)
    return names, [results[start : start + len(names)] for start in range(0, len(results), len(names))]


def paths_that_agree(command, calls):
    names, results = results_of(command, calls)
    for (attributes, inputs, expected), found in zip(calls, results, strict=True):
        is_integer = any(attributes[name][-1] for name in DENSE if name in attributes)
        for name, y in zip(names, found, strict=True):
            least = 34 if is_integer and name not in ("avx2", "plain") else 52 if is_integer else 60
            about = name, attributes, inputs[0].shape
            assert y is not None, about
            is_nan = np.isnan(expected.ravel())
            if "max_pool" in attributes and np.isnan(inputs[0]).any():
                # onnxruntime's MaxPool drops a NaN or not, by its place in the window.
                assert np.isnan(y).any(), about
                is_nan |= np.isnan(y)
            assert np.isnan(y[is_nan]).all() and decibels([expected.ravel()[~is_nan]], [y[~is_nan]]) > least, about
    return names


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    return built("blocks", SANITIZED, tmp_path_factory.mktemp("driver"))


def damaged(attributes, inputs, rng):
    attributes, inputs = {name: values.copy() for name, values in attributes.items()}, list(inputs)
    name, index = rng.choice(list(attributes)), rng.integers(len(inputs))
    values, x = attributes[name], inputs[index]
    match rng.integers(7):
        case 0 | 1:
            odd = (
                [-1, 0, 1, 2, 3, 5, 64, 257, 2**31, -(2**62)]
                if values.dtype == np.int64
                else [np.nan, np.inf, -1, 1, 9]
            )
            values[rng.integers(len(values))] = rng.choice(odd)
        case 2:
            attributes[name] = np.resize(values, rng.integers(1, 13))
        case 3:
            other = rng.choice([*DENSE, "depthwise", "max_pool", "resize", "gate", "skip", "mean", "channels_first"])
            attributes[other] = attributes.pop(name)
        case 4:
            shape = [*(x.shape or [1])]
            shape[rng.integers(len(shape))] = rng.choice([0, 1, 2, 3, 19])
            inputs[index] = np.resize(x if x.size else np.zeros(1, x.dtype), shape)
        case 5:
            wild = np.full(x.shape, rng.choice([np.nan, np.inf, 3e38, 1e-44]), np.float32)
            inputs[index] = [x.ravel(), x[..., None], np.zeros(x.shape, np.int8), wild][rng.integers(4)]
        case _:
            inputs = inputs[:index] or [*inputs, x]
    return attributes, inputs


def test_this_cpu_is_right_and_survives_any_node(calls, sanitized):
    names = paths_that_agree([sanitized], calls)
    if platform.system() == "Linux":
        assert ("avx512" in names) == ("avx512_vnni" in Path("/proc/cpuinfo").read_text())
    rng, small = np.random.default_rng(0), [call for call in calls if 0 < call[2].size < 5000]
    nodes = [damaged(*small[index][:2], rng) for index in rng.integers(len(small), size=2500)]
    _, results = results_of([sanitized], [*nodes, *(damaged(*node, rng) for node in nodes[:500])])
    refused = [found[0] is None for found in results]
    assert len(refused) == 3000 and 0.3 < np.mean(refused) < 0.85


def test_arm_with_and_without_the_dot_product(calls, tmp_path):
    driver, small = (
        built("blocks", compiler_for("aarch64"), tmp_path),
        [call for call in calls if call[2].size < 20_000],
    )
    assert paths_that_agree([*emulator_for("aarch64", "max"), driver], small) == ["neon-dot", "neon", "plain"]
    assert paths_that_agree([*emulator_for("aarch64", "cortex-a53"), driver], small[:4]) == ["neon", "plain"]


@pytest.mark.parametrize("loops", ["", "plain"])
def test_the_longest_row_of_the_largest_codes_does_not_wrap(loops, monkeypatch):
    monkeypatch.setenv("OXQ_LOOPS", loops)
    x = np.ones((2, 8192), np.float32)
    x[1] = -1
    assert call_of(x, np.full((3, 8192), -128, np.int8)) == pytest.approx(-128 * 8192 * x[:, :3], rel=1e-5)
    with pytest.raises(Exception, match="at most 8192"):
        call_of(np.ones((1, 8193), np.float32), np.ones((3, 8193), np.int8))
    with pytest.raises(Exception, match="other channels"):
        call_of(x, np.ones((3, 16), np.int8))


def call_of(x, weights):
    constants = {"w": weights, "one": np.float32(1), "zero": np.float32(0)}
    settings = {"channels": [weights.shape[1]], "project": [1, 1, 1, 1, 0, 0, 0, 0, 0, 1]}
    node = helper.make_node("Block", ["x", "w", "one", "one", "zero"], ["y"], domain="oxq", **settings)
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy"]
    graph = helper.make_graph([node], "call", *ends, [numpy_helper.from_array(v, k) for k, v in constants.items()])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("oxq", 1)]
    return session(helper.make_model(graph, ir_version=10, opset_imports=opsets), fused=True).run(None, {"x": x})[0]
