"""Write pins, and the integer inputs and outputs that a quantized model came with."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from oxq.emit.writer import Writer
from oxq.graph import Builder, Node
from oxq.ops.qdq import DQ, grid_of

#: int8 codes are uint8 ones less this. It is added in int32, since runtimes differ on whether 8 bits wrap.
HALF = np.int32(128)


def as_signed(build: Builder, codes: str, out: str) -> str:
    return build.op(
        "Cast", build.op("Sub", build.op("Cast", codes, to=TensorProto.INT32), HALF), to=TensorProto.INT8, out=out
    )


def as_unsigned(build: Builder, codes: str) -> str:
    return build.op("Cast", build.op("Add", build.op("Cast", codes, to=TensorProto.INT32), HALF), to=TensorProto.UINT8)


def write_pin(writer: Writer, node: Node) -> None:
    plan = writer.plan
    x = node.inputs[0]
    build = Builder(writer.graph, node)
    grid = plan.grids[node.output]
    entry = plan.graph.producer(x, DQ)
    if entry and grid == grid_of(plan.graph, entry) and (signed := _signedness(writer, entry.inputs[0])) is not None:
        codes = as_unsigned(build, entry.inputs[0]) if signed else entry.inputs[0]
    elif not writer.is_coded(x):
        codes = writer.quantize_float(build, x, grid)
    elif plan.grids[x].matches(grid):
        codes = writer.codes(x)
    elif not plan.target.form.plain_qdq and plan.grids[x].bits == grid.bits:
        # onnxruntime would merge a bare DQ and Q into the pairs around them, on a grid of its own making.
        codes = writer.quantize(build, build.op("Mul", writer.rounded(x), writer.constant(build, np.array(1.0))), grid)
    else:
        codes = writer.quantize(build, writer.rounded(x), grid)
    writer.define(node.output, codes)


def write_exit(writer: Writer, node: Node) -> None:
    """Write the Q of an integer output, whose codes may be at hand already."""
    x = node.inputs[0]
    grid = grid_of(writer.plan.graph, node)
    signed = _signedness(writer, node.output)
    if signed is None or not grid or not writer.is_coded(x) or not writer.plan.grids[x].matches(grid):
        writer.copy(node)
    elif signed:
        as_signed(Builder(writer.graph, node), writer.codes(x), node.output)
    else:
        Builder(writer.graph, node).op("Identity", writer.codes(x), out=node.output)


def _signedness(writer: Writer, codes: str) -> bool | None:
    """Say whether an integer input or output is signed. None where the body cannot share its codes."""
    dtype = writer.plan.graph.type(codes).dtype
    target = writer.plan.target
    if dtype == np.int8 and not target.form.plain_qdq and writer.graph.opset >= 14:
        return True
    return False if dtype == np.uint8 and not target.form.symmetric else None
