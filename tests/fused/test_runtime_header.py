"""The library declares the parts of onnxruntime's C interface that it uses. They must be as in the real header."""

import os
import re
import subprocess

import pytest
from building import SOURCES

#: Each of the library's structs and constants, with onnxruntime's.
STRUCTS = {"Api": "OrtApi", "ApiBase": "OrtApiBase", "CustomOp": "OrtCustomOp"}
CONSTANTS = {
    "INVALID_ARGUMENT": "ORT_INVALID_ARGUMENT",
    "REQUIRED": "INPUT_OUTPUT_REQUIRED",
    "VARIADIC": "INPUT_OUTPUT_VARIADIC",
    "DEFAULT_MEMORY": "OrtMemTypeDefault",
    "UNDEFINED_TYPE": "ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED",
    **{name: f"ONNX_TENSOR_ELEMENT_DATA_TYPE_{name}" for name in ("FLOAT", "UINT8", "INT8", "INT32")},
}


def fields_of(struct):
    """Name every field that runtime.h declares in a struct, apart from the unused slots."""
    header = (SOURCES / "runtime.h").read_text()
    (body,) = re.findall(rf"struct {struct} {{([^}}]*)}};", header) or re.findall(rf"{{([^{{}}]*)}} {struct};", header)
    declarations = [each for each in body.split(";")[:-1] if "BETWEEN" not in each]
    return [re.search(r"(\w+)(\)\(|$)", each)[1] for each in declarations]


def claims():
    """Yield the C expressions that must hold."""
    for ours, theirs in STRUCTS.items():
        for field in fields_of(ours):
            yield f"offsetof({ours}, {field}) == offsetof({theirs}, {field})"
            yield f"sizeof((({ours} *)0)->{field}) == sizeof((({theirs} *)0)->{field})"
    for ours, theirs in CONSTANTS.items():
        yield f"(int){ours} == (int){theirs}"
    yield "API_VERSION <= ORT_API_VERSION"
    # onnxruntime reads this field, and those after it, only from an op of version 18 or later.
    yield "API_VERSION < 18 && sizeof(CustomOp) == offsetof(OrtCustomOp, GetMayInplace)"


def test_each_slot_field_and_constant_is_where_onnxruntime_has_it():
    if not (headers := os.environ.get("ONNXRUNTIME_HEADERS")):
        pytest.skip("needs ONNXRUNTIME_HEADERS, the folder of onnxruntime_c_api.h")
    called = {name for file in SOURCES.rglob("*.[ch]") for name in re.findall(r"\bapi->(\w+)", file.read_text())}
    assert called == set(fields_of("Api"))
    lines = [f'#include "{name}"' for name in ("onnxruntime_c_api.h", "runtime.h", "tensor.h")]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims()]
    command = ["gcc", "-fsyntax-only", f"-I{headers}", f"-I{SOURCES}", "-x", "c", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
