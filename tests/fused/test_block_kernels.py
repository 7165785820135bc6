"""Each CPU's loops against the functions' bodies, and under the sanitizers on nodes that no file should hold."""

import os
import pickle
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from block_networks import NETWORKS, efficient, separable, sketch_of
from building import answer, built, compiler_for, driver_on, emulator_for
from graphs import Sketch, collect, decibels, run
from onnx import helper, numpy_helper

import oxq
from oxq.fused.contract import LONGEST_INTEGER_ROW, RoundingKind
from oxq.fused.names import op_called

pytestmark = pytest.mark.slow

# The last is cut into bands, and is left out for the networks that are slow under the sanitizers.
SIZES = [(1, 5, 7), (2, 13, 30), (1, 37, 16), (1, 90, 113)]
LAYERS = ("conv", "expand", "depthwise", "squeeze", "excite", "project")


@pytest.fixture(scope="module")
def models():
    found = {}
    for network in NETWORKS:
        s, source = sketch_of(network)
        found[network] = s, in_kernels(source, s.feeds(6, N=1, H=32, W=32))
    return found


def in_kernels(source, samples):
    return oxq.quantize(source, samples, fused_blocks=True, skip=["floats"]).model


@pytest.fixture(scope="module")
def calls(models):
    found = calls_at_the_edges()
    for network, (s, model) in models.items():
        sizes = SIZES if network in (efficient, separable) else SIZES[:-1]
        found += calls_of(model, [s.feeds(1, N=batch, H=height, W=width)[0] for batch, height, width in sizes])
    return found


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
    found = calls_of(in_kernels(s.model(y), s.feeds(8, **sizes[-1])), feeds)
    assert any("skip" in attributes and np.isnan(expected).any() for _, attributes, _, expected in found)
    return found


def calls_of(given, feeds):
    """Each call's op, attributes, inputs and result, as onnxruntime computes its body. Dense layers run every way."""
    model = onnx.load_from_string(given.SerializeToString())
    nodes = [node for node in model.graph.node if node.domain == "oxq"]
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    seen = {name for node in nodes for name in (*node.input, *node.output)} - constants.keys() - feeds[0].keys()
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, sorted(seen)))
    found = []
    for feed in feeds:
        values = constants | feed | dict(zip(sorted(seen), run(model, feed), strict=True))
        for node in nodes:
            inputs = [values[name] for name in node.input]
            ways = {repr(each): each for each in (attributes_of(node, inputs, kind) for kind in RoundingKind)}
            found += [(op_called(node.op_type), each, inputs, values[node.output[0]]) for each in ways.values()]
    return found


def attributes_of(node, inputs, rounding):
    """Each layer rounds its input that way if it can, and otherwise as the file says."""
    attributes = {each.name: np.int64(each.ints) if each.ints else np.float32(each.floats) for each in node.attribute}
    layers = [name for name in LAYERS if name in attributes]
    for name, weights in zip(layers, inputs[len(inputs) - 4 * len(layers) :: 4], strict=True):
        can = [RoundingKind.UNROUNDED]
        if weights.dtype == np.int8 and name not in ("conv", "depthwise"):
            is_grouped = name == "expand" and weights.shape[1] != attributes["channels"][0]
            can += [] if is_grouped else [RoundingKind.BY_PIXEL]
            can += [RoundingKind.BY_STRIP] if name == "expand" and node.op_type.startswith("Block") else []
        attributes[name][-1] = rounding if rounding in can else attributes[name][-1]
    return attributes


def results_of(command, nodes):
    """The paths' names, and for each node, each path's floats or None."""
    given = []
    for op, attributes, inputs, *_ in nodes:
        given += [op.encode().ljust(32, b"\0"), np.int64([len(attributes), len(inputs)]).tobytes()]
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
    """Each path is close to the body, and far closer to the plain one: only a value on the edge rounds another way."""
    names, results = results_of(command, calls)
    gaps = []
    for (op, attributes, inputs, expected), found in zip(calls, results, strict=True):
        roundings = {attributes[name][-1] for name in LAYERS if name in attributes} - {RoundingKind.UNROUNDED}
        for name, y in zip(names, found, strict=True):
            about = name, op, attributes, inputs[0].shape
            assert y is not None, about
            is_nan = np.isnan(expected.ravel())
            assert np.isnan(y[is_nan]).all(), about
            # onnxruntime's MaxPool drops a NaN or not, by its place in the window. A strip shares one grid.
            if "max_pool" in attributes or RoundingKind.BY_STRIP in roundings:
                assert np.isnan(y).any() == np.isnan(inputs[0]).any() or "max_pool" not in attributes, about
                is_nan |= np.isnan(y) & np.isnan(inputs[0]).any()
            assert decibels([expected.ravel()[~is_nan]], [y[~is_nan]]) > (33 if roundings else 58), about
            if roundings:
                gaps.append(decibels([found[-1][~is_nan]], [y[~is_nan]]))
    assert min(gaps) > 45 and np.quantile(gaps, 0.1) > 60
    return names


@pytest.fixture(scope="module")
def sanitized(sanitized_build):
    return driver_on(sanitized_build, "floats")


def damaged(op, attributes, inputs, rng):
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
            other = rng.choice([*LAYERS, "norm", "max_pool", "resize", "gate", "skip", "mean", "channels_first"])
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
    return op, attributes, inputs


def test_this_cpu_is_right_and_survives_any_node(calls, sanitized):
    names = paths_that_agree([sanitized], calls)
    if platform.system() == "Linux":
        assert ("avx512" in names) == ("avx512_vnni" in Path("/proc/cpuinfo").read_text())
    assert {call[0] for call in calls} == {"Block", "Winograd", "Mlp"}
    rng, small = np.random.default_rng(0), [call for call in calls if 0 < call[3].size < 5000]
    nodes = [damaged(*small[index][:3], rng) for index in rng.integers(len(small), size=2500)]
    _, results = results_of([sanitized], [*nodes, *(damaged(*node, rng) for node in nodes[:500])])
    refused = [found[0] is None for found in results]
    assert len(refused) == 3000 and 0.3 < np.mean(refused) < 0.85


def test_arm_with_and_without_the_dot_product(calls, tmp_path):
    driver, small = (
        built("floats", compiler_for("aarch64"), tmp_path),
        [call for call in calls if call[3].size < 6000],
    )
    assert paths_that_agree([*emulator_for("aarch64", "max"), driver], small) == ["neon-dot", "neon", "plain"]
    assert paths_that_agree([*emulator_for("aarch64", "cortex-a53"), driver], small[::20]) == ["neon", "plain"]


def test_the_whole_library_under_the_sanitizers_in_onnxruntime(models, sanitized_build, tmp_path):
    s, source = sketch_of(efficient)
    on_codes = oxq.quantize(source, s.feeds(4, H=20, W=20), fused_ops=True, fast=True).model
    chosen = [on_codes, *(model for _, model in models.values())]
    (feed,) = s.feeds(1, N=2, H=40, W=44)
    refused = [node_of("Block", {"project": [1]}, np.ones((3, 3), np.int8)), node_of("Mlp", {"norm": [-1.0]})]
    refused.append(node_of("Winograd", {"conv": [1, 1, 1, 1, 0, 0, 0, 0, 0, 0]}, np.ones((3, 3, 3, 3), np.int8)))
    (tmp_path / "given").write_bytes(pickle.dumps(([each.SerializeToString() for each in chosen + refused], feed)))
    # The sanitizer can follow onnxruntime's exceptions only if it finds their library as it starts.
    first = [subprocess.getoutput(f"gcc -print-file-name={name}.so") for name in ("libasan", "libstdc++")]
    settings = os.environ | {"LD_PRELOAD": " ".join(first), "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, Path(__file__).with_name("run_with_library.py"), sanitized_build, tmp_path / "given"]
    done = subprocess.run(command, env=settings, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()[:3000]
    results = pickle.loads(done.stdout)
    for model, y in zip(chosen, results, strict=False):
        assert decibels(collect(model, [feed], fused=True), [y]) > 50
    for words, message in zip(["10 integers", "epsilon", "other channels"], results[len(chosen) :], strict=True):
        assert words in message


def node_of(op, attributes, weights=None):
    """A model of one call, whose layer has these weights."""
    terms = {"scale": np.float32(1), "gain": np.float32(1), "bias": np.float32(0)}
    layer = {} if weights is None else {"w": weights, **terms}
    channels = [3 if weights is None else weights.shape[1]]
    node = helper.make_node(op, ["x", *layer], ["y"], domain="oxq", channels=channels, **attributes)
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)] for name in "xy"]
    graph = helper.make_graph([node], "call", *ends, [numpy_helper.from_array(v, k) for k, v in layer.items()])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("oxq", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def on_every_path(driver, op, stage, x, weights, rounding):
    """Run one layer with no padding."""
    attributes = {"channels": np.int64([weights.shape[1]]), stage: np.int64([1, 1, 1, 1, 0, 0, 0, 0, 0, rounding])}
    inputs = [np.float32(x), np.int8(weights), *np.float32([[1], [1], [0]])]
    return results_of([driver], [(op, attributes, inputs)])[1][0]


def test_the_longest_row_of_the_largest_codes_neither_wraps_nor_saturates(sanitized):
    """Files of earlier releases have such weights, whose pairs AVX2 cannot add in 16 bits."""
    length = LONGEST_INTEGER_ROW
    x = np.outer([1, -1], np.ones(length))
    for y in on_every_path(sanitized, "Block", "project", x, np.full((3, length), -128), RoundingKind.BY_PIXEL):
        assert y == pytest.approx(-128 * length * x[:, :3].ravel(), rel=1e-5)
    too_long = np.ones((1, 8192, 3, 3)), RoundingKind.BY_STRIP
    assert all(y is None for y in on_every_path(sanitized, "Block", "expand", np.ones((1, 3, 3, 8192)), *too_long))


@pytest.mark.parametrize("loudness", [1e-12, 1, 1e15])
@pytest.mark.parametrize("channels", [1, 2, 700])
def test_winograd_neither_clips_nor_wraps_on_the_tiles_that_it_stretches_most(channels, loudness, sanitized):
    """Equal channels give the largest sums. They also round alike, so their errors add up in full."""
    lines = np.array([[1, 0, -2.5, 0, 1, 0], [0, -(2**0.5), -2, 0.5**0.5, 1, 0], [0, 1, 0, -2.5, 0, 1]])
    tiles = loudness * np.einsum("ai,bj->abij", lines, lines).reshape(-1, 6, 6)
    windows = np.lib.stride_tricks.sliding_window_view(tiles, (3, 3), axis=(1, 2))
    weights = np.full((2, channels, 3, 3), -128)
    expected = np.repeat(-128 * channels * windows.sum(axis=(3, 4)).ravel(), 2)
    x = np.repeat(tiles[..., None], channels, axis=3)
    for y in on_every_path(sanitized, "Winograd", "conv", x, weights, RoundingKind.UNROUNDED):
        assert decibels([expected / loudness], [y / np.float64(loudness)]) > 33
