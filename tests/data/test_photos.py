"""Photos as samples."""

import os
import struct

import numpy as np
import pytest
from cases import picture_model
from graphs import Sketch
from PIL import Image

import oxq


def as_the_model_sees(folder, expected, shape=("N", 6, 8, 3), dtype=np.float32, **options):
    """The RMSE between `expected` and the inputs that the photos become."""
    s = Sketch()
    model = s.model(s.Cast(s.input("x", *shape, dtype=dtype), to=1))
    return oxq.diff(model, model, folder, labels=np.asarray(expected) + 1e-6, **options).labels.float_value


RGB = np.random.default_rng(1).integers(0, 256, (6, 8, 3), np.uint8)
GREY = RGB[:, :, :1].repeat(3, axis=2)


@pytest.mark.posix
def test_photos_of_every_kind(tmp_path):
    photo, turned = Image.fromarray(RGB), Image.Exif()
    turned[0x0112] = 6
    palette = photo.quantize(256)
    (tmp_path / "b/深").mkdir(parents=True)
    (tmp_path / ".cache").mkdir()
    files = {
        "1.PNG": (photo, {}, RGB),
        "2.png": (photo.convert("RGBA"), {}, RGB),
        "3.gif": (palette, {}, np.asarray(palette.convert("RGB"))),
        "4.tiff": (photo.convert("CMYK"), {}, RGB),
        "5.bmp": (Image.fromarray(RGB[:, :, 0]), {}, GREY),
        "10.png": (Image.fromarray(RGB[:, :, 0].astype(np.uint16) * 257), {}, GREY),
        "b/Ünï.png": (photo.rotate(90, expand=True), {"exif": turned}, RGB),
        "b/深/猫.JPEG": (Image.new("RGB", (80, 60), (128, 128, 128)), {}, np.full_like(RGB, 128)),
    }
    for name, (image, settings, _) in files.items():
        image.save(tmp_path / name, **settings)
    for name in ("._1.png", ".cache/1.png", "notes.txt"):
        (tmp_path / name).write_text("no photo")
    os.symlink(tmp_path, tmp_path / "b/loop")
    assert as_the_model_sees(tmp_path, [pixels for _, _, pixels in files.values()], preprocess="raw") < 1e-3


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("pixels", [RGB, GREY[:, :, 0]], ids=["colour", "grey"])
def test_a_tiff_is_turned_once(tmp_path, orientation, compression, pixels):
    stored = pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    stored = stored.swapaxes(0, 1) if orientation > 4 else stored
    Image.fromarray(stored).save(tmp_path / "a.tif", compression=compression, tiffinfo={0x0112: orientation})
    assert as_the_model_sees(tmp_path, [RGB if pixels.ndim == 3 else GREY], preprocess="raw") < 1e-3


def test_deep_grey_tiffs_keep_their_brightness(tmp_path):
    grey = GREY[:, :, 0].astype(np.uint16)
    Image.fromarray(65535 - 257 * grey).save(tmp_path / "1.tif", tiffinfo={262: 0})
    # Pillow writes no 12-bit file, so this one is an 8-bit file of the same bytes, with its width and depth changed.
    bits = (np.rint(grey * (4095 / 255)).astype(int)[..., None] >> np.arange(11, -1, -1)) & 1
    Image.fromarray(np.packbits(bits.reshape(6, -1), axis=1)).save(tmp_path / "2.tif")
    content = (tmp_path / "2.tif").read_bytes()
    for tag, kind, old, new in ((256, 4, 12, 8), (258, 3, 8, 12)):
        content = content.replace(*(struct.pack("<HHII", tag, kind, 1, value) for value in (old, new)))
    (tmp_path / "2.tif").write_bytes(content)
    assert as_the_model_sees(tmp_path, [GREY, GREY], preprocess="raw") < 1e-3


IMAGENET = (RGB - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"preprocess": "imagenet"}, IMAGENET),
        ({"preprocess": "imagenet", "bgr": True}, IMAGENET[:, :, ::-1]),
        ({"preprocess": "unit", "shape": (1, 3, 6, 8)}, RGB.transpose(2, 0, 1) / 255),
        (
            {"preprocess": "signed", "shape": ("N", 3, "H", "W"), "input_shape": {"x": (1, 3, 6, 8)}},
            RGB.transpose(2, 0, 1) / 127.5 - 1,
        ),
        ({"preprocess": "caffe"}, RGB[:, :, ::-1] - [103.939, 116.779, 123.68]),
        ({"mean": [1, 2, 3], "std": 2, "bgr": True}, (RGB[:, :, ::-1] - [1.0, 2, 3]) / 2),
        ({"preprocess": "raw", "shape": ("N", 6, 6, 3)}, RGB[:, 1:7]),
        (
            {"preprocess": "raw", "shape": ("N", 6, 4, 3), "resize": "stretch"},
            np.asarray(Image.fromarray(RGB).resize((4, 6), Image.BILINEAR)),
        ),
        ({"preprocess": "raw", "shape": ("N", 6, 8, 1)}, np.asarray(Image.fromarray(RGB).convert("L"))),
        ({"dtype": np.uint8}, RGB),
        ({"dtype": np.int8}, RGB - 128.0),
    ],
)
def test_how_pixels_become_inputs(tmp_path, options, expected):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    assert as_the_model_sees(tmp_path, [expected], **options) < 1e-3


def test_photos_that_cannot_be_used(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "good.png")
    with pytest.raises(oxq.OxqError, match=r"raw.*signed.*caffe.*unit.*imagenet.*--mean"):
        oxq.quantize(picture_model(), tmp_path)
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:90])
    with pytest.raises(oxq.OxqError, match=r"Cannot read the photo .*cut\.png"):
        oxq.quantize(picture_model(), tmp_path, preprocess="unit")
    (tmp_path / "cut.png").write_bytes(b"P5 9000 9000 255 ")
    with pytest.raises(oxq.OxqError, match=r"cut\.png has over 80 million pixels"):
        oxq.quantize(picture_model(), tmp_path, preprocess="unit")
