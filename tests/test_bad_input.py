"""Bad input gets one clear error, and loses nothing."""

import os
import pickle

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch
from onnx import TensorProto, helper, numpy_helper

import oxq

IMAGES = np.load(SAMPLES)[:4]


def tiny():
    s = Sketch("N", 8)
    return s.model(s.dense(s.x, 8, 4))


@pytest.mark.parametrize("call", [oxq.quantize, oxq.inspect, lambda path: oxq.diff(FIXTURE, path)])
@pytest.mark.parametrize(
    "content", [None, b"", b"not a model", FIXTURE.read_bytes()[:5000], pickle.dumps({})], ids=range(5)
)
def test_files_that_are_no_model(tmp_path, content, call):
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(
        oxq.OxqError, match="No such file" if content is None else "Expected an ONNX model, but .*model.onnx"
    ):
        call(tmp_path / "model.onnx")


@pytest.mark.parametrize("call", [oxq.quantize, oxq.inspect])
def test_a_model_that_onnxruntime_cannot_load(call):
    model = tiny()
    model.graph.node[1].op_type = "Frobnicate"
    with pytest.raises(oxq.OxqError, match=r"cannot load.*Frobnicate"):
        call(model)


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


@pytest.mark.parametrize("location", ["../weights.bin", "ABSOLUTE", "link.bin", "gone.bin"])
def test_external_data_cannot_leave_the_folder(tmp_path, location):
    model = tiny()
    tensor = model.graph.initializer[0]
    (tmp_path / "inner").mkdir()
    (tmp_path / "weights.bin").write_bytes(tensor.raw_data)
    (tmp_path / "inner/link.bin").symlink_to(tmp_path / "weights.bin")
    onnx.external_data_helper.set_external_data(tensor, location.replace("ABSOLUTE", str(tmp_path / "weights.bin")))
    tensor.ClearField("raw_data")
    (tmp_path / "inner/model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(oxq.OxqError, match="missing" if location == "gone.bin" else "outside its own folder"):
        oxq.quantize(tmp_path / "inner/model.onnx")
    with pytest.raises(oxq.OxqError, match="has no folder"):
        oxq.quantize(model)


def test_a_model_past_the_limit_is_refused_unread(tmp_path):
    onnx.save(tiny(), tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    os.truncate(tmp_path / "weights.bin", 3 << 30)
    with pytest.raises(oxq.OxqError, match="limit is 2000 MiB"):
        oxq.quantize(tmp_path / "model.onnx")


def test_a_float16_model_is_refused():
    model = tiny()
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    with pytest.raises(oxq.OxqError, match="float16"):
        oxq.quantize(model)


def test_an_input_that_is_no_tensor():
    model = tiny()
    model.graph.input.append(helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, [2]))
    with pytest.raises(oxq.OxqError, match=r"'list'.*sequence"):
        oxq.quantize(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"taget": "cpu"}, "Did you mean 'target'"),
        ({"target": "gpu"}, "cpu, vnni"),
        ({"skip": ["equalise"]}, "Did you mean 'equalize'"),
        ({"skip": "gains"}, "list of steps"),
        ({"opset": 12}, "13 to 27"),
        ({"threads": 0}, "positive"),
        ({"input_range": (1, 0)}, "lower one first"),
        ({"input_shape": {"y": [1, 8]}}, "inputs are 'x'"),
        ({"input_shape": {"x": [1, 9]}}, r"float32 \[\?, 8\]"),
        ({"min_agreement": 101}, "0 to 100"),
        ({"min_sqnr": float("nan")}, "number of dB"),
        ({"max_drop": 1}, "go together"),
        ({"mean": 127, "preprocess": "unit"}, "one or the other"),
        ({"min_speedup": 2}, "is for diff"),
        ({"target": "tensorrt", "activation_bits": 16}, "only 8-bit"),
        ({"target": "qnn", "tune": True}, "CPU targets"),
        ({"activation_bits": 16, "opset": 17}, "opset 21"),
        ({"io": "uint8", "std": 0}, "positive"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(oxq.OxqError, match=message):
        oxq.quantize(tiny(), **options)


def test_save_never_replaces_an_input(tmp_path):
    onnx.save(tiny(), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.eye(8))
    os.link(tmp_path / "model.onnx", tmp_path / "hard.onnx")
    (tmp_path / "soft.onnx").symlink_to("model.onnx")
    result = oxq.quantize(tmp_path / "model.onnx", tmp_path / "x.npy")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in [*before, tmp_path, tmp_path / "nowhere/out.onnx"]:
        with pytest.raises(oxq.OxqError, match="write"):
            result.save(path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_interrupted_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, fixture_result):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "out.onnx").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fixture_result.save(tmp_path / "out.onnx")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
