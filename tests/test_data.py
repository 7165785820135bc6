"""Samples, photos and labels in the forms that people have them."""

import os

import numpy as np
import onnx
import pytest
from graphs import Sketch, run
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationDataReader
from PIL import Image

import oxq


def picture_model(batch="N", name="x"):
    s = Sketch()
    x = s.Transpose(s.input(name, batch, 6, 8, 3), perm=[0, 3, 1, 2])
    return s.model(s.dense(s.Flatten(s.Relu(s.conv(x, 3, 4, 3))), 192, 3))


X = np.random.default_rng(0).uniform(-1, 1, (42, 6, 8, 3)).astype(np.float32)


def graph(model, data, **options):
    return oxq.quantize(model, data, fast=True, **options).model.graph


class Reader(CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": X[start : start + 5]} for start in range(0, len(X), 5))

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("batch", ["N", 1, 4])
def test_the_same_samples_give_the_same_model_however_they_are_stored_or_grouped(tmp_path, batch):
    for folder in ("npy", "npz", "sets"):
        (tmp_path / folder).mkdir()
    for index, sample in enumerate(X):
        np.save(tmp_path / f"npy/sample {index}.npy", sample)
        (tmp_path / f"sets/test_data_set_{index}").mkdir()
        for name, value in (("input_0", sample[None]), ("output_0", np.ones(3))):
            onnx.save_tensor(numpy_helper.from_array(value), tmp_path / f"sets/test_data_set_{index}/{name}.pb")
    for index, part in enumerate(np.split(X, [1, 9, 13])):
        np.savez(tmp_path / f"npz/{index}.npz", **{"x:0": part.astype(">f8")})
    (tmp_path / "npy/.hidden.npy").write_text("not an array")
    forms = {
        "folders": [tmp_path / "npy", tmp_path / "npz", tmp_path / "sets"],
        "batches": [np.split(X, [4, 8, 9, 30]), iter(np.split(X, 6)), Reader()],
        "frameworks": [lambda: ([x[None]] for x in X), [(part, np.zeros(len(part))) for part in np.split(X, 7)]],
        "layouts": [X.transpose(0, 3, 1, 2), list(X.transpose(0, 3, 1, 2)), np.asfortranarray(X)],
    }
    model = picture_model(batch)
    expected = graph(model, X)
    assert [kind for kind, group in forms.items() for data in group if graph(model, data) != expected] == []


def test_a_key_may_lack_its_port():
    assert graph(picture_model(name="x:0"), {"x": X}) == graph(picture_model(name="x:0"), X)


def test_the_other_layout_gets_a_notice_and_two_readings_an_error():
    assert (
        "channels first (NCHW)" in oxq.quantize(picture_model(), X.transpose(0, 3, 1, 2), fast=True).report.notices[0]
    )
    s = Sketch("N", 3, "H", "W")
    with pytest.raises(oxq.OxqError, match=r"NCHW.*\[2, 3, 3, 8\] or as .*NHWC.*\[2, 3, 8, 3\]"):
        oxq.quantize(s.model(s.conv(s.x, 3, 4)), np.ones((2, 8, 3, 3)))


def test_rows_that_affect_each_other_are_not_regrouped():
    s = Sketch("T", 8)
    model = s.model(s.dense(s.Softmax(s.x, axis=0), 8, 4))
    report = oxq.quantize(model, [s.normal(length, 8) for length in (5, 9, 7)], fast=True).report
    assert report.sqnr_db > 30
    assert oxq.diff(model, model, [s.normal(5, 8)]).speed.batch == 1
    # Cut into single rows, every Softmax would give 1, and the range would be far too wide for these.
    quantized = oxq.quantize(model, [s.normal(200, 8) for _ in range(3)], fast=True)
    assert oxq.diff(model, quantized.model, [s.normal(200, 8)]).outputs[0].max_error < 0.002


def test_several_inputs_with_varying_shapes():
    s = Sketch("N", 3, "H", "W")
    model = s.model(s.Mul(s.conv(s.x, 3, 4), s.input("gain", "N", 4, 1, 1)))
    feeds = [feed for size in (5, 9) for feed in s.feeds(3, H=size)]
    singles = [[feed["x"][row], feed["gain"][row]] for feed in feeds for row in range(4)]
    assert graph(model, feeds) == graph(model, singles)


def test_samples_caps_them_over_the_whole_set():
    s = Sketch("N", 1)
    first, second = s.model(s.Mul(s.x, 1.0)), (s := Sketch("N", 1)).model(s.Mul(s.x, 0.0))
    diff = oxq.diff(first, second, np.arange(1000.0)[:, None], labels=np.arange(1000.0) + 0.5, samples=10)
    assert diff.samples == 10
    assert diff.outputs[0].max_error > 850
    assert diff.labels.float_value == pytest.approx(0.5)
    assert oxq.quantize(picture_model(), X, samples=7, fast=True).report.samples.fit == 7


def test_integer_pixels_are_cast_and_rescaled_only_when_asked():
    pixels = (127.5 * (X + 1)).astype(np.uint8)
    result = oxq.quantize(picture_model(), pixels, fast=True)
    assert result.model.graph == graph(picture_model(), pixels.astype(float))
    assert "not rescaled" in result.report.notices[0]
    assert graph(picture_model(), pixels, preprocess="unit") == graph(picture_model(), pixels / np.float32(255))
    with pytest.raises(oxq.OxqError, match="apply to photos"):
        oxq.quantize(picture_model(), X, preprocess="unit")


def as_the_model_sees(folder, expected, shape=("N", 6, 8, 3), dtype=np.float32, **options):
    """The RMSE between `expected` and the inputs that the photos become."""
    s = Sketch()
    model = s.model(s.Cast(s.input("x", *shape, dtype=dtype), to=1))
    return oxq.diff(model, model, folder, labels=np.asarray(expected) + 1e-6, **options).labels.float_value


RGB = np.random.default_rng(1).integers(0, 256, (6, 8, 3), np.uint8)
GREY = RGB[:, :, :1].repeat(3, axis=2)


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
    with pytest.raises(oxq.OxqError, match=r"imagenet.*unit.*signed.*raw.*--mean"):
        oxq.quantize(picture_model(), tmp_path)
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:90])
    with pytest.raises(oxq.OxqError, match=r"Cannot read the photo .*cut\.png"):
        oxq.quantize(picture_model(), tmp_path, preprocess="unit")
    (tmp_path / "cut.png").write_bytes(b"P5 9000 9000 255 ")
    with pytest.raises(oxq.OxqError, match=r"cut\.png has over 80 million pixels"):
        oxq.quantize(picture_model(), tmp_path, preprocess="unit")


@pytest.fixture
def colours(tmp_path):
    """A model that names a photo's strongest colour, and photos of blue, green, green and red, one of them misfiled."""
    for name, colour in {"0 red/a b.png": 2, "1 green/c.png": 1, "1 green/d.png": 1, "2 blue/c.png": 2}.items():
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), tuple(255 * (channel == colour) for channel in range(3))).save(
            tmp_path / "photos" / name
        )
    s = Sketch("N", 4, 4, 3)
    model = s.model(s.ReduceMean(s.x, axes=[1, 2], keepdims=0))
    return lambda labels: oxq.diff(model, model, tmp_path / "photos", labels=labels, preprocess="unit")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("0\n1\n1\n2", "ascii"),
        ("label\r\n0\r\n1\r\n\r\n1\r\n2\r\n\r\n", "utf-8-sig"),
        ("My labels;\n;\nid;Label\n1;0,0\n2;1,0\n3;1,0\n4;2,0\n", "cp1252"),
        (",0\n0,0\n1,1\n2,1\n3,2\n".replace(",0\n", ",class\n", 1), "ascii"),
        ('sep=,\nfile,label,note\n2 blue\\c.png,2,"é, ü"\nd.png,1,\n1 green/c.png,1,\n"a b.png",0,\n', "utf-8"),
        ("file\tlabel\r\nD.PNG\t1\r\na b.png\t0\r\n1 green/c.png\t1\r\n2 blue/c.png\t2\r\n", "utf-16"),
        ("0 red/a b.png 0\n1 green/c.png 1\n1 green/d.png 1\n2 blue/c.png 2\n", "ascii"),
        ("class\nant\nbee\nbee\ncow\n", "ascii"),
        ("1,0,0\n0,1,0\n0,1,0\n0,0,1\n", "ascii"),
    ],
)
def test_label_files(tmp_path, colours, text, encoding):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    score = colours(tmp_path / "labels.csv").labels
    assert (score.metric, score.float_value) == ("accuracy", 75)


def test_class_subfolders_are_labels(tmp_path, colours):
    diff = colours(tmp_path / "photos")
    assert diff.labels.float_value == 75
    assert "sorted order" in diff.notices[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0\n1\n1\n", "3 rows of labels for 4"),
        ("0\n1\n1\n2\n2\n", "5 rows of labels for 4"),
        ("label\n0\n1\n1\n", "3 rows of labels for 4"),
        ("0\n1\nn/a\n2\n", "Line 3 .* 'n/a'"),
        ("label\nn/a\n1\n1\n2\n", "Line 2 .* 'n/a'"),
        ("id\n0\n1\n2\n3\n", "where a label is expected"),
        ("d.png,1\nc.png,1\n", "no row for the photo .*a b.png"),
        ("a b.png,0\nd.png,1\nc.png,1\nc.png,2\n", "Lines 3 and 4"),
        ("id;y\n1;1,234\n2;1\n3;1\n4;2\n", "decimals or thousands"),
    ],
)
def test_label_files_that_are_unclear(tmp_path, colours, text, message):
    (tmp_path / "labels.txt").write_text(text)
    with pytest.raises(oxq.OxqError, match=message):
        colours(tmp_path / "labels.txt")


@pytest.mark.parametrize(
    ("normalize", "expected"),
    [
        (lambda s: s.Sub(s.Mul(s.x, 1 / 127.5), 1.0), (0, 255, "inferred")),
        (lambda s: s.Div(s.x, 255.0), (0, 255, "inferred")),
        (lambda s: s.Add(s.x, -np.reshape([104.0, 117, 123], (3, 1, 1))), (0, 255, "inferred")),
        (lambda s: s.Div(s.Sub(s.x, 0.45), 0.225), (0, 1, "inferred")),
        (
            lambda s: s.BatchNormalization(s.x, *(np.full(3, v) for v in (1.0, 0.0, 100.0, 2500.0))),
            (0, 200, "inferred"),
        ),
        (lambda s: s.Mul(s.x, 0.5), (-1, 1, "assumed")),
        (lambda s: s.x, (-1, 1, "assumed")),
    ],
)
def test_with_no_data_the_range_is_inferred_where_the_graph_shows_it(normalize, expected):
    s = Sketch(1, 3, 8, 8)
    model = s.model(s.conv(normalize(s), 3, 4, 3))
    result = oxq.quantize(model, samples=8)
    found = result.report.samples.input_ranges["x"]
    assert (found.low, found.high, found.basis) == expected
    assert expected[2] in result.report.warnings[0]
    feed = {"x": s.rng.uniform(*expected[:2], (1, 3, 8, 8)).astype(np.float32)}
    (want,), (got,) = run(model, feed), run(result.model, feed)
    assert np.abs(want - got).max() < 0.3 * np.abs(want).max()


def test_an_npz_with_one_nameless_array(tmp_path):
    s = Sketch("N", 4)
    model, x = s.model(s.dense(s.x, 4, 4)), s.normal(8, 4)
    np.savez(tmp_path / "x.npz", x)
    assert oxq.quantize(model, tmp_path / "x.npz").model == oxq.quantize(model, x).model
