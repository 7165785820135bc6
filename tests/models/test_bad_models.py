"""A bad model gets one clear error."""

import os
import pickle

import onnx
import pytest
from cases import tiny
from graphs import FIXTURE
from onnx import TensorProto, helper, numpy_helper

import oxq


@pytest.mark.parametrize("call", [oxq.quantize, oxq.inspect, lambda path: oxq.diff(FIXTURE, path)])
@pytest.mark.parametrize(
    "content", [None, b"", b"not a model", FIXTURE.read_bytes()[:5000], pickle.dumps({})], ids=range(5)
)
def test_files_that_are_no_model(tmp_path, content, call):
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    missing = "No such file" if os.name == "posix" else "Cannot read the model"  # Windows has its own words for it.
    with pytest.raises(oxq.OxqError, match=missing if content is None else "Expected an ONNX model, but .*model.onnx"):
        call(tmp_path / "model.onnx")


@pytest.mark.parametrize("call", [oxq.quantize, oxq.inspect])
def test_a_model_that_onnxruntime_cannot_load(call):
    model = tiny()
    model.graph.node[1].op_type = "Frobnicate"
    with pytest.raises(oxq.OxqError, match=r"cannot load.*Frobnicate"):
        call(model)


@pytest.mark.posix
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


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    onnx.save(tiny(), tmp_path / "model.onnx")
    os.truncate(tmp_path / "model.onnx", 3 << 30)
    with pytest.raises(oxq.OxqError, match="over 2 GB"):
        oxq.quantize(tmp_path / "model.onnx")


def test_a_bfloat16_model_is_refused():
    model = tiny()
    for tensor in model.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(
                numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)), tensor.name
            )
        )
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = TensorProto.BFLOAT16
    with pytest.raises(oxq.OxqError, match=r"bfloat16|cannot load"):
        oxq.quantize(model)


def test_an_input_that_is_no_tensor():
    model = tiny()
    model.graph.input.append(helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, [2]))
    with pytest.raises(oxq.OxqError, match=r"'list'.*sequence"):
        oxq.quantize(model)
