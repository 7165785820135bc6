"""Layers that arrive under other names: an Einsum by a constant, and onnxruntime's own fused ops."""

from __future__ import annotations

import math

from oxq.graph import Builder, Graph, Node

_FUSED = {"com.microsoft:FusedConv": "Conv", "com.microsoft:FusedGemm": "Gemm"}
#: What each activation's parameters are, in order.
_PARAMETERS = {
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": (),
}


def unfuse_layer(graph: Graph, node: Node) -> bool:
    if node.op not in _FUSED or (activation := node.attrs.get("activation", "")) not in ("", *_PARAMETERS):
        return False
    attrs = {key: value for key, value in node.attrs.items() if not key.startswith("activation")}
    listed = node.attrs.get("activation_params")
    values = list(listed.floats) if listed else [node.attrs.get(f"activation_{key}") for key in ("alpha", "beta")]
    build = Builder(graph, node)
    y = build.op(_FUSED[node.op], *filter(None, node.inputs[:3]), **attrs)
    if node.input(3):
        y = build.op("Add", y, node.inputs[3])
    settings = {
        key: value for key, value in zip(_PARAMETERS.get(activation, ()), values, strict=False) if value is not None
    }
    build.op(activation or "Identity", y, *(values if activation == "Clip" else ()), out=node.output, **settings)
    return True


def einsum_as_matmul(graph: Graph, node: Node) -> bool:
    """Where each axis of the constant is summed over or new, and each of the other operand summed over or kept."""
    if node.op != "Einsum" or len(node.inputs) != 2 or not graph.is_float(node.output):
        return False
    order = 1 if node.inputs[1] in graph.constants else -1
    x, weights = node.inputs[::order]
    operands, arrow, result = node.attrs["equation"].replace(" ", "").partition("->")
    own, other = operands.split(",")[::order]
    if (
        not arrow
        or "." in other
        or x in graph.constants
        or weights not in graph.constants
        or not (rank := graph.rank(x))
    ):
        return False
    batch = "0123456789"[: rank - len(own) + 3]  # An ellipsis as letters that an equation cannot have.
    own = own.replace("...", batch)
    result = result.replace("...", batch)
    kept = [a for a in own if a not in other]
    summed = [a for a in own if a in other]
    new = [a for a in other if a not in own]
    if (
        len(set(own)) != rank
        or len(set(other)) != len(other)
        or sorted(result) != sorted(kept + new)
        or not (kept and summed and new)
    ):
        return False
    table = graph.constants[weights].transpose([other.index(axis) for axis in summed + new])
    sizes = table.shape[: len(summed)]
    if not table.size or any(
        graph.size(x, own.index(axis)) not in (None, n) or n == 1 for axis, n in zip(summed, sizes, strict=True)
    ):
        return False  # One of the two is broadcast.
    build = Builder(graph, node)
    same = [0] * len(kept)
    rows = build.op("Transpose", x, perm=[own.index(axis) for axis in kept + summed])
    product = build.op(
        "MatMul", build.op("Reshape", rows, [*same, math.prod(sizes)]), table.reshape(math.prod(sizes), -1)
    )
    y = build.op("Reshape", product, [*same, *table.shape[len(summed) :]])
    build.op("Transpose", y, perm=[(kept + new).index(axis) for axis in result], out=node.output)
    return True
