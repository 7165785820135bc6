"""Bad samples get one clear error."""

import os

import numpy as np
import pytest
from graphs import FIXTURE, SAMPLES, Sketch
from onnx import TensorProto

import oxq

IMAGES = np.load(SAMPLES)[:4]


def test_samples_that_the_model_cannot_run():
    s = Sketch("N", "T")
    with pytest.raises(oxq.OxqError, match=r"cannot run the model on 'x' \[1, 5\]"):
        oxq.quantize(s.model(s.dense(s.x, 8, 4)), np.ones((3, 5)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (IMAGES[:0], "no samples"),
        ([], "no samples"),
        (iter(()), "no samples"),
        ([IMAGES[:0]], "empty array"),
        (np.where(np.arange(4)[:, None, None, None] == 2, np.nan, IMAGES), "NaN or infinite.*sample 2"),
        (IMAGES.astype(np.float64) * 1e300, "NaN or infinite"),
        (IMAGES[:, :20], r"\[4, 20, 28, 1\].*'image' is float32 \[\?, 28, 28, 1\]"),
        ([{"imag": IMAGES}], "Did you mean 'image'"),
        ([{}], "'image' is missing"),
        (IMAGES.astype(str), "Give numbers"),
        ([[[1], [1, 2]]], "Cannot read sample 0"),
        (7, "got int"),
        ("missing.npy", "No such file"),
        (FIXTURE, "Expected an .npy or .npz"),
        (FIXTURE.parent, r"\[400\] in .*labels.npy"),
    ],
)
def test_bad_samples(data, message):
    with pytest.raises(oxq.OxqError, match=message):
        oxq.quantize(FIXTURE, data)


def test_a_truncated_array_file(tmp_path):
    (tmp_path / "x.npy").write_bytes(SAMPLES.read_bytes()[:9000])
    with pytest.raises(oxq.OxqError, match="truncated"):
        oxq.quantize(FIXTURE, tmp_path / "x.npy")


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_nothing_is_unpickled(tmp_path, name):
    objects = np.array([MakesAFolder(str(tmp_path / "unpickled"))])
    np.save(tmp_path / "x.npy", objects)
    np.savez(tmp_path / "x.npz", image=objects)
    with pytest.raises(oxq.OxqError, match="pickled"):
        oxq.quantize(FIXTURE, tmp_path / name)
    assert not (tmp_path / "unpickled").exists()


def test_several_inputs_need_names_and_equal_counts():
    s = Sketch("N", 8)
    model = s.model(s.Add(s.x, s.input("y", "N", 8)))
    with pytest.raises(oxq.OxqError, match="keyed by those names"):
        oxq.quantize(model, np.ones((4, 8)))
    with pytest.raises(oxq.OxqError, match="same samples"):
        oxq.quantize(model, {"x": np.ones((4, 1, 8)), "y": np.ones((3, 1, 8))})


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_token_ids_cannot_be_generated(dtype):
    s = Sketch()
    ids = s.Cast(s.input("ids", "N", 5, dtype=dtype), to=TensorProto.INT64)
    with pytest.raises(oxq.OxqError, match=r"'ids'.*--data"):
        oxq.quantize(s.model(s.dense(s.Gather(s.normal(50, 8), ids), 8, 2)))
