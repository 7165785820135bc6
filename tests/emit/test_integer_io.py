"""Integer inputs and outputs."""

import json

import numpy as np
import pytest
from graphs import FIXTURE, SAMPLES, Sketch, collect, conversions, decibels, kernels

import oxq

MEAN, STD = np.array([123.7, 116.3, 103.5]), np.array([58.4, 57.1, 57.4])


def codings(model):
    return json.loads({entry.key: entry.value for entry in model.metadata_props}["oxq.io"])


@pytest.mark.parametrize("io", ["uint8", "int8"])
def test_integer_ends_need_no_conversion_and_carry_their_scales(io):
    s = Sketch("N", 4, 6, 6, opset=13)
    x = s.Relu(s.conv(s.x, 4, 8, 3))
    model = s.model(x, s.dense(s.Flatten(s.GlobalAveragePool(x)), 8, 3))
    result = oxq.quantize(model, s.feeds(), io=io)
    assert conversions(result.model) == 0
    ends = codings(result.model)
    assert result.report.to_dict()["io"] == ends

    feeds = s.feeds(4)
    limits = np.iinfo(io)
    (scale,), (zero,) = ends["x"]["scale"], ends["x"]["zero_point"]
    coded = [{"x": np.clip(np.rint(feed["x"] / scale + zero), limits.min, limits.max).astype(io)} for feed in feeds]
    diff = oxq.diff(model, result.model, feeds)
    for index, output in enumerate(model.graph.output):
        codes = collect(result.model, coded, index)
        assert codes[0].dtype == io
        actual = [(y.astype(float) - ends[output.name]["zero_point"]) * ends[output.name]["scale"] for y in codes]
        assert (
            28 < decibels(collect(model, feeds, index), actual) == pytest.approx(diff.outputs[index].sqnr_db, abs=0.01)
        )


@pytest.mark.parametrize("io", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("mean", "std", "size"), [(MEAN, STD, 3), (MEAN, STD, 1), (128, 128, 3), (127.5, 127.5, 3), (0, 255, 3)]
)
def test_with_mean_and_std_the_input_is_raw_pixels(mean, std, size, io):
    s = Sketch("N", 16, 16, 3)
    model = s.model(s.conv(s.Relu(s.conv(s.Transpose(s.x, perm=[0, 3, 1, 2]), 3, 8, size)), 8, 4))
    pixels = s.rng.integers(0, 256, (40, 16, 16, 3))
    samples = ((pixels - mean) / std).astype(np.float32)
    result = oxq.quantize(model, samples[:32], io=io, mean=mean, std=std)
    assert conversions(result.model) == 0
    assert kernels(result.model)["QLinearAdd"] == (size == 3 and np.any(np.mod(mean, 1)))

    (codes,) = collect(result.model, [{"x": (pixels[32:] - 128 * (io == "int8")).astype(io)}])
    end = codings(result.model)[model.graph.output[0].name]
    assert (
        decibels(collect(model, [{"x": samples[32:]}]), [(codes.astype(float) - end["zero_point"]) * end["scale"]]) > 30
    )
    assert oxq.diff(model, result.model, samples[32:]).sqnr_db > 30


def test_float_ops_at_the_ends_still_get_integer_ends():
    s = Sketch("N", 8)
    model = s.model(s.Softmax(s.dense(s.Sin(s.x), 8, 4)))
    result = oxq.quantize(model, s.feeds(), io="uint8")
    assert oxq.diff(model, result.model, s.feeds(4)).sqnr_db > 28


@pytest.mark.parametrize(
    ("options", "message"),
    [({"mean": 0.5, "std": 0.5}, "pixel units"), ({"mean": [1, 2], "std": 255}, "one per channel")],
)
def test_a_mean_and_std_that_do_not_fit_the_samples(options, message):
    with pytest.raises(oxq.OxqError, match=message):
        oxq.quantize(FIXTURE, SAMPLES, io="uint8", **options)
