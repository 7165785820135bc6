"""Photos beside a preprocessor_config.json reach any picture input, and the options about photos still hold."""

import json

import numpy as np
import onnx
import pytest
from graphs import Sketch
from PIL import Image, ImageOps

import oxq
from oxq.data.reader import DataReader
from oxq.models.runnable import reference_of
from oxq.models.source import load_model

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8))
BILINEAR = Image.Resampling.BILINEAR
STRETCHING = {"image_processor_type": "ViTImageProcessor", "size": 8}
CROPPING = {"image_processor_type": "CLIPImageProcessor", "size": 8, "crop_size": 8, "resample": int(BILINEAR)}
MEAN = [0.2, 0.5, 0.6]


@pytest.fixture
def fed(tmp_path):
    """Gives what the photo becomes, for an input of that shape beside those settings."""

    def read(shape, settings=STRETCHING, *, mean=MEAN, dtype=np.float32, **options):
        s = Sketch()
        onnx.save(s.model(s.Cast(s.input("x", *shape, dtype=dtype), to=1)), tmp_path / "model.onnx")
        scaling = {"image_mean": mean, "image_std": (np.zeros_like(mean) + 0.25).tolist()}
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings | scaling))
        PHOTO.save(tmp_path / "a.png")
        source = load_model(tmp_path / "model.onnx", config := oxq.Config(**options))
        reference = reference_of(source)
        (feed,) = DataReader(source, reference.run, config).read(tmp_path / "a.png", capped=False)
        reference.run(feed)
        return feed["x"]

    return read


def scaled(picture, mean=MEAN):
    return ((np.atleast_3d(picture) / 255 - mean) / 0.25).transpose(2, 0, 1)[None]


def stretched(height=8, width=8, mode="RGB"):
    return PHOTO.convert(mode).resize((width, height), BILINEAR)


def assert_close(got, want):
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=4e-3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_any_float_type(fed, dtype):
    assert_close(fed(("N", 3, "H", "W"), dtype=dtype), scaled(stretched()))


@pytest.mark.parametrize(("dtype", "offset"), [(np.uint8, 0), (np.int8, 128)])
def test_an_integer_input_takes_pixels(fed, dtype, offset):
    assert_close(fed(("N", 8, 8, 3), dtype=dtype), np.asarray(stretched(), float)[None] - offset)


@pytest.mark.parametrize(("colours", "mean"), [(1, [0.4]), (1, 0.4), (1, [0.4] * 3), ("C", [0.4])])
def test_grey(fed, colours, mean):
    assert_close(fed(("N", colours, "H", "W"), mean=mean), scaled(stretched(mode="L"), 0.4))


def test_free_colours_are_those_of_the_models_settings(fed, tmp_path):
    assert fed(("N", "C", "H", "W"), mean=0.4).shape == (1, 3, 8, 8)
    (tmp_path / "config.json").write_text('{"num_channels": 1}')
    assert fed(("N", "C", "H", "W"), mean=0.4).shape == (1, 1, 8, 8)


def test_other_layouts(fed):
    want = scaled(stretched())
    assert_close(fed(("N", "H", "W", 3)), want.transpose(0, 2, 3, 1))
    assert_close(fed((3, 8, 8)), want[0])
    assert_close(fed((2, 3, 8, 8)), want.repeat(2, axis=0))
    assert_close(fed(("N", 4, 8, 8), CROPPING, mean=0.4)[:, 3], np.full((1, 8, 8), 2.4))


def test_blue_is_put_first_once(fed):
    assert_close(fed(("N", 3, "H", "W"), bgr=True), scaled(stretched())[:, ::-1])
    flipping = {"image_processor_type": "MobileViTImageProcessor", "size": 8, "crop_size": 8}
    assert_close(fed(("N", 3, 8, 8), flipping, bgr=True), fed(("N", 3, 8, 8), flipping))


def test_a_size_is_reached_in_the_preprocessors_own_manner(fed):
    free = ("N", 3, "H", "W")
    asked = {"input_shape": {"x": [1, 3, 6, 16]}}
    assert_close(fed(free, **asked), scaled(stretched(6, 16)))
    assert_close(fed(("N", 3, 6, 16)), scaled(stretched(6, 16)))
    assert_close(fed(free, CROPPING, **asked), scaled(ImageOps.fit(PHOTO, (16, 6), BILINEAR)))
    assert_close(fed(free, CROPPING, input_shape={"x": [1, 3, 8, 8]}), fed(free, CROPPING))


def test_stretching_replaces_the_preprocessors_crop(fed):
    assert_close(fed(("N", 3, "H", "W"), CROPPING, resize="stretch"), scaled(stretched()))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        (("N", 1, 8, 8), {}, "grey pictures, but .* scales three colours"),
        (("N", 1, 8, 8), {"mean": 0.4, "bgr": True}, "--bgr .* grey"),
        (("N", 5, 8, 8), {}, "no axis of 1, 3 or 4 colours"),
        (("N", 3, 8, 8), {"mean": [0.4, 0.5]}, r"Cannot prepare .*a\.png"),
        (("N", 2, 3, 8, 8), {}, r"makes \[1, 3, 8, 8\]"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(fed, shape, options, message):
    with pytest.raises(oxq.OxqError, match=message):
        fed(shape, **options)
