"""Wherever onnxruntime can run a function's body, the library gives the same: on random blocks, and at the edges."""

import itertools

import numpy as np
import onnxruntime as ort
import pytest
from block_networks import excited
from graphs import Sketch, decibels, kernels, session
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import oxq

SEEDS = range(24)
#: A pixel is rounded to 8 bits before each dense layer. A window that is one pixel off gives under 10 dB.
LEAST_DB = 24
#: onnxruntime's optimized MaxPool ends the process on some empty results.
AS_WRITTEN = {"graph_optimization_level": ort.GraphOptimizationLevel.ORT_DISABLE_ALL}


def in_blocks(s, y, feeds):
    return oxq.quantize(s.model(y), feeds, fused_blocks=True, skip=["floats"]).model


def stages_of(model):
    return {each.name for node in model.graph.node if node.domain == "oxq" for each in node.attribute}


def assert_close(want, got, about=""):
    assert got.shape == want.shape, about
    assert not want.any() or decibels([want], [got]) > LEAST_DB, about


def assert_same_with_library(model, feeds):
    body, library = session(model, **AS_WRITTEN), session(model, fused=True)
    for feed in feeds:
        assert_close(body.run(None, feed)[0], library.run(None, feed)[0], [x.shape for x in feed.values()])


def pick(s, *choices):
    return choices[s.rng.integers(len(choices))]


def normal(s, *shape):
    return np.float32(s.normal(*shape))


def activated(s, x, channels):
    return pick(
        s,
        lambda: x,
        lambda: s.Relu(x),
        lambda: s.Clip(x, -0.5, 2.0),
        lambda: s.LeakyRelu(x, alpha=0.3),
        lambda: s.PRelu(x, s.normal(channels, 1, 1)),
        lambda: s.Sigmoid(x),
        lambda: s.HardSigmoid(x),
        lambda: s.swish(x),
        lambda: s.HardSwish(x),
    )()


def conv(s, x, inputs, outputs, groups):
    kernel = [pick(s, 1, 1, 2, 3, 3, 4, 5, 7) for _ in range(2)]
    window = {"strides": [pick(s, 1, 1, 2, 3, 6) for _ in range(2)]}
    if padding := pick(s, "", "", "VALID", "SAME_UPPER", "SAME_LOWER"):
        window["auto_pad"] = padding
    else:
        window["pads"] = s.rng.integers(0, 5, 4).tolist()
        window["dilations"] = s.rng.integers(1, 3, 2).tolist()
    y = s.Conv(x, s.filters(outputs, inputs // groups, *kernel), s.normal(outputs, spread=0.2), group=groups, **window)
    return activated(s, y, outputs)


def max_pool(s, x):
    kernel = s.rng.integers(2, 5, 2)
    given = {"pads": s.rng.integers(0, [*kernel, *kernel]).tolist()}
    padding = pick(s, given, given, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"})
    return s.MaxPool(x, kernel_shape=kernel.tolist(), strides=s.rng.integers(1, kernel + 1).tolist(), **padding)


def resize(s, x):
    linear = [
        {"mode": "linear", "coordinate_transformation_mode": name}
        for name in ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    ]
    return s.Resize(x, "", [1.0, 1, pick(s, 1, 3), pick(s, 2, 3)], **pick(s, {}, {}, *linear))


class RandomBlock:
    """A network of one block's stages, in which every size but the channels is free."""

    def __init__(self, seed):
        s = self.sketch = Sketch(seed=seed)
        channels = pick(s, 2, 3, 8, 17, 40)
        y = s.input("x", "N", channels, "H", "W")
        wide = pick(s, 5, 16, 33, 50)
        has_expand = pick(s, True, True, False)
        if has_expand:
            y = pick(s, lambda: conv(s, y, channels, wide, 1), lambda: s.conv(y, channels, wide))()
            channels = wide
        filters = [lambda: conv(s, y, channels, channels, channels)] * 2
        filters += [lambda: max_pool(s, y), lambda: resize(s, y)]
        y = pick(s, *filters, *[lambda: y] * has_expand)()
        self.trunk = session(s.model(y), **AS_WRITTEN)
        self.output = pick(s, self.ending, self.ending, self.ending, lambda x, _: s.GlobalAveragePool(x))(y, channels)

    def ending(self, y, channels):
        s = self.sketch
        gates = [lambda: y, lambda: excited(s, y, channels), lambda: s.Mul(y, s.input("gate", "G", channels, 1, 1))]
        y = pick(s, *gates)()
        if pick(s, True, True, False):
            outputs = pick(s, 4, 19, 48)
            y = activated(s, s.conv(y, channels, outputs), outputs)
            channels = outputs
        if pick(s, True, True, False):
            given = pick(s, channels, channels - 1)
            skip = s.input("skip", "M", given, "P", "Q")
            skip = skip if given == channels else s.Pad(skip, [0, 0, 0, 0, 0, 1, 0, 0])
            y = activated(s, s.Add(y, skip), channels)
        return y

    def feed(self, batch, height, width, broadcasts):
        """Make inputs that fit each other, or None if onnxruntime refuses a picture of this size."""
        s = self.sketch
        channels = {name: shape[1] for name, (shape, _) in s.inputs.items()}
        x = normal(s, batch, channels["x"], height, width)
        try:
            (middle,) = self.trunk.run(None, {"x": x})
        except (Fail, InvalidArgument, RuntimeException):
            return None
        if 0 in middle.shape[1:]:
            return None

        def beside(size):
            return pick(s, size, 1 if size != 1 else 3) if broadcasts else size

        samples = beside(batch)
        feed = {"x": x}
        if "gate" in channels:
            feed["gate"] = normal(s, pick(s, samples, batch), channels["gate"], 1, 1)
        if "skip" in channels:
            feed["skip"] = normal(s, samples, channels["skip"], *map(beside, middle.shape[2:]))
        return feed

    def small_feed(self, batch):
        """Make inputs of a small size that every window fits."""
        return next(feed for side in (25, 49, 97) if (feed := self.feed(batch, side, side, broadcasts=False)))


@pytest.fixture(scope="module")
def random_blocks():
    blocks = [RandomBlock(seed) for seed in SEEDS]
    return [(each, in_blocks(each.sketch, each.output, [each.small_feed(1) for _ in range(3)])) for each in blocks]


def test_random_blocks_at_random_sizes(random_blocks):
    stages, compared = set(), 0
    for block, model in random_blocks:
        s = block.sketch
        sizes = [(pick(s, 0, 1, 1, 2, 3), *s.rng.integers(1, pick(s, 6, 20, 60), 2)) for _ in range(16)]
        sizes.append((1, *s.rng.integers(90, 150, 2)))  # It is cut into bands.
        feeds = [feed for size in sizes if (feed := block.feed(*size, broadcasts=pick(s, False, True)))]
        assert_same_with_library(model, feeds)
        stages |= stages_of(model)
        compared += len(feeds)
    assert stages >= {"expand", "depthwise", "max_pool", "resize", "mean", "excite", "gate", "project", "skip"}
    assert compared > 12 * len(SEEDS)


@pytest.mark.parametrize("loops", ["", "plain"])
def test_random_blocks_hide_no_nan_and_keep_it_to_its_sample(loops, random_blocks, monkeypatch):
    monkeypatch.setenv("OXQ_LOOPS", loops)
    seen = 0
    for block, model in random_blocks:
        body, library = session(model, **AS_WRITTEN), session(model, fused=True)
        # Both signs, and one with every bit set.
        for bits, name in itertools.product((0x7FC00000, 0xFFC00000, 0xFFFFFFFF), block.sketch.inputs):
            feed = block.small_feed(2)
            first = feed[name][0].reshape(-1).view(np.uint32)
            first[block.sketch.rng.integers(first.size, size=2)] = bits
            want, got = body.run(None, feed)[0], library.run(None, feed)[0]
            assert np.isnan(got[np.isnan(want)]).all()
            # onnxruntime's MaxPool drops a NaN or not, by its place in the window.
            assert "max_pool" in stages_of(model) or np.isnan(want[np.isnan(got)]).all()
            assert_close(want[1], got[1])
            seen += np.isnan(want).any()
    assert seen > 3 * len(SEEDS)


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_with_a_stride_over_the_kernel(padding):
    s = Sketch("N", 8, "H", "W")
    y = s.conv(s.x, 8, 16, 2, strides=[7, 2], auto_pad=padding)
    y = s.conv(s.Relu(y), 16, 16, 2, group=16, strides=[1, 7], auto_pad=padding)
    model = in_blocks(s, y, s.feeds(3))
    assert stages_of(model) >= {"expand", "depthwise"}
    assert_same_with_library(model, [s.feeds(1, H=size, W=2 * size)[0] for size in range(1, 16)])


@pytest.mark.parametrize(
    ("padding", "starts"), [("SAME_UPPER", [0, 0, 1, 1, 2, 2]), ("SAME_LOWER", [0, 0, 0, 1, 1, 2])]
)
def test_a_max_pool_with_a_stride_over_its_window(padding, starts):
    """onnxruntime 1.25 starts its windows there. Later ones do too, or refuse the picture."""
    s = Sketch("N", 8, "H", "W")
    y = s.MaxPool(s.x, kernel_shape=[1, 1], strides=[6, 6], auto_pad=padding)
    model = in_blocks(s, y, s.feeds(3, H=7, W=7))
    assert "max_pool" in stages_of(model)
    library = session(model, fused=True)
    for size, start in enumerate(starts, 7):
        x = normal(s, 2, 8, size, size)
        np.testing.assert_array_equal(library.run(None, {"x": x})[0], x[..., start::6, start::6])


def test_a_max_pool_on_a_picture_smaller_than_its_window():
    s = Sketch("N", 8, "H", "W")
    model = in_blocks(s, s.MaxPool(s.conv(s.x, 8, 16), kernel_shape=[3, 4], strides=[2, 3]), s.feeds(3))
    assert "max_pool" in stages_of(model)
    assert_same_with_library(model, [s.feeds(1, H=2, W=width)[0] for width in (2, 3, 9)])


def test_rows_broadcast_with_their_skip():
    s = Sketch("N", 40)
    y = s.Relu(s.Add(s.dense(s.x, 40, 24), s.input("skip", "M", 24)))
    model = in_blocks(s, y, s.feeds(3, M=4))
    assert "skip" in stages_of(model)
    batches = [(5, 5), (5, 1), (1, 5), (0, 0), (0, 1), (1, 0)]
    assert_same_with_library(model, [s.feeds(1, N=rows, M=skips)[0] for rows, skips in batches])
    with pytest.raises(InvalidArgument, match="must broadcast"):
        session(model, fused=True).run(None, s.feeds(1, N=2, M=3)[0])


@pytest.mark.parametrize("loops", ["", "plain"])
def test_an_infinity_is_not_hidden(loops, monkeypatch):
    monkeypatch.setenv("OXQ_LOOPS", loops)
    s = Sketch("N", 64, "H", "W")
    model = in_blocks(s, s.Relu(s.conv(s.x, 64, 64)), s.feeds(3))
    (feed,) = s.feeds(1)
    feed["x"][:2, 5, 3, 3] = np.inf, -np.inf
    want, got = (session(model, fused=fused).run(None, feed)[0] for fused in (False, True))
    assert np.isinf(want).any() and not np.isfinite(got[np.isinf(want)]).any()
    assert_close(want[..., 4:], got[..., 4:])


def test_the_ops_on_codes_in_any_batch_and_at_any_size():
    s = Sketch("N", 16, "H", "W")
    loud = np.geomspace(0.03, 3, 16)
    y = s.Conv(s.swish(s.conv(s.x, 16, 16, gain=loud)), s.filters(16, 16, 1, 1) / loud.reshape(-1, 1, 1))
    gate = s.Sigmoid(s.conv(s.input("gate", "G", 16, 1, 1), 16, 16))
    y = s.conv(s.Mul(s.conv(s.Tanh(y), 16, 16), gate), 16, 16)
    model = oxq.quantize(s.model(y), s.feeds(6, G=4), fused_ops=True, skip=["floats"]).model
    assert kernels(model, fused=True).keys() >= {"Table", "Gate", "SelfGate"}
    body, library = session(model), session(model, fused=True)
    for batch, gates in [(1, 1), (3, 3), (3, 1), (1, 3), (0, 0), (0, 1), (1, 0)]:
        (feed,) = s.feeds(1, N=batch, G=gates, H=s.rng.integers(1, 40), W=s.rng.integers(1, 40))
        want, got = body.run(None, feed)[0], library.run(None, feed)[0]
        assert got.shape == want.shape and (not want.size or decibels([want], [got]) > 55)
