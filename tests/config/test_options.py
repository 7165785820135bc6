"""A bad option gets one clear error."""

import pytest
from cases import tiny

import oxq


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"taget": "cpu"}, "Did you mean 'target'"),
        ({"target": "gpu"}, "cpu, vnni"),
        ({"skip": ["equalise"]}, "Did you mean 'equalize'"),
        ({"skip": "gains"}, "list of steps"),
        ({"opset": 12}, "13 to 27"),
        ({"threads": 0}, "1 to 1024"),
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
