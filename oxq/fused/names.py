"""The names of local functions.

onnxruntime before 1.27 and OpenVINO know a function by its name alone, and ignore its overload. So each body of an op
has a name of its own, and the library offers the op under all of them: `Table`, `Table_1`, `Table_2` and so on.
"""

from __future__ import annotations

from collections import Counter

import onnx

from oxq.fused import DOMAIN
from oxq.fused.contract import MOST_NAMES

#: The ops that take floats. Users know all of them as fused blocks.
FLOAT_OPS = ("Block", "Winograd", "Mlp")


def function_name(op: str, number: int) -> str:
    """Name one of an op's bodies. They are numbered from 0."""
    return f"{op}_{number}" if number else op


def op_called(name: str) -> str:
    """Give the library's op that takes the calls of this function."""
    return name.partition("_")[0]


def unoffered_calls(model: onnx.ModelProto) -> int:
    """Count the calls whose number is beyond the library's last. Their bodies run even where it is registered."""
    ops = {op_called(function.name) for function in model.functions}
    offered = {function_name(op, number) for op in ops for number in range(MOST_NAMES)}
    return sum(node.domain == DOMAIN and node.op_type not in offered for node in model.graph.node)


def overloaded_names(model: onnx.ModelProto) -> list[str]:
    """List the names that several of the model's functions share, as in the files of earlier releases."""
    counts = Counter((function.domain, function.name) for function in model.functions)
    return [name for (_, name), count in counts.items() if count > 1]
