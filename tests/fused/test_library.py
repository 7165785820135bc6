"""What the library makes of inputs that oxq would never give it."""

import numpy as np
import onnx
import pytest
from graphs import session
from onnx import helper

CODES, TERMS = np.zeros((2, 3, 4), np.uint8), np.array([0, 0, 0, 0.5], np.float32)
TABLE = np.arange(256, dtype=np.uint8)[::-1].copy()


def call(op, *inputs, **settings):
    feed = {f"x{index}": x for index, x in enumerate(inputs)}
    ends = [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), None) for k, x in feed.items()]
    result = helper.make_tensor_value_info("y", onnx.TensorProto.UINT8, None)
    graph = helper.make_graph([helper.make_node(op, list(feed), ["y"], domain="oxq")], "call", ends, [result])
    model = helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("oxq", 1)]
    )
    return session(model, fused=True, **settings).run(None, feed)[0]


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Table", [CODES, TABLE[:255]], "256 entries"),
        ("Table", [CODES, np.tile(TABLE, 3)], "256 entries"),
        ("Table", [CODES.astype(np.float32), TABLE], "Type"),
        ("Table", [np.zeros([1] * 9, np.uint8), TABLE], "8 axes"),
        ("Gate", [CODES, TABLE[:12], TERMS], "a gate for each channel"),
        ("Gate", [TABLE, TABLE, TERMS], "batch axis"),
        ("Gate", [CODES, TABLE[:4], TERMS[:3]], "zero points"),
        ("Gate", [CODES, TABLE[:4], TERMS * np.nan], "zero points"),
        ("SelfGate", [CODES, TABLE[:3], TERMS, TABLE, TERMS], "a gain for each channel"),
        ("SelfGate", [CODES, TABLE[:4], TERMS, TABLE[:9], TERMS], "256 entries"),
        ("SelfGate", [CODES, TABLE[:4], TERMS, TABLE, TERMS + 300], "zero points"),
        ("Blend", [CODES, np.int32([1]), np.int32([[0], [1]]), TERMS * np.nan], "two weights"),
        ("Blend", [CODES, np.int32([-1]), np.int32([[0], [1]]), TERMS], "one axis"),
        ("Blend", [CODES, np.int32([1]), np.int32([0, 1]), TERMS], "two rows"),
        ("Blend", [CODES, np.int32([1]), np.int32([[0], [3]]), TERMS], "inside its input"),
        ("Blend", [CODES, np.int32([1]), np.int32([[0], [-1]]), TERMS], "inside its input"),
    ],
)
def test_wrong_inputs_are_an_error(op, inputs, message):
    with pytest.raises(Exception, match=message):
        call(op, *inputs)


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_an_empty_tensor_gives_an_empty_one(shape):
    assert call("Gate", np.zeros(shape, np.uint8), TABLE[: shape[-1]], TERMS).shape == shape


def test_threads_share_a_large_tensor():
    rng = np.random.default_rng(0)
    x, gate = rng.integers(0, 256, (3, 101, 97, 23), np.uint8), rng.integers(0, 3, (3, 1, 1, 23), np.uint8)
    found = call("Gate", x, gate, TERMS, intra_op_num_threads=3)
    np.testing.assert_array_equal(found, np.rint(0.5 * x * gate))
