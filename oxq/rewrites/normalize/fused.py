"""The ops that onnxruntime's optimizer fuses in a transformer, as standard ones again.

That shows their tables and biases to the later steps, and lets gradients through. onnxruntime fuses them anew at load.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
from onnx import TensorProto

from oxq.graph import Builder, Graph, Node
from oxq.rewrites.normalize.gelu import write_gelu
from oxq.rewrites.normalize.norms import write_layer_norm, write_rms_norm

_GELUS = {"com.microsoft:Gelu": "none", "com.microsoft:BiasGelu": "none", "com.microsoft:FastGelu": "tanh"}
_SKIP_LAYER_NORM = "com.microsoft:SkipLayerNormalization"
_SKIP_RMS_NORM = "com.microsoft:SkipSimplifiedLayerNormalization"
_EPSILON = 1e-12


def unfuse_gelu(graph: Graph, node: Node) -> bool:
    if node.op not in (*_GELUS, "com.microsoft:QuickGelu") or not graph.is_float(node.output):
        return False
    build = Builder(graph, node)
    x = plus(build, node.inputs[0], node.input(1))
    if node.op in _GELUS:
        y = write_gelu(build, x, _GELUS[node.op])
    else:
        y = build.op("Mul", x, build.op("Sigmoid", build.op("Mul", x, node.attrs.get("alpha", 1.702))))
    build.op("Identity", y, out=node.output)
    return True


def unfuse_matmul(graph: Graph, node: Node) -> bool:
    if node.op not in ("com.microsoft:FusedMatMul", "com.microsoft:TransposeMatMul") or not graph.is_float(node.output):
        return False
    perms = [_operand_order(graph, node, side) for side in "AB"]
    if None in perms:
        return False
    build = Builder(graph, node)
    operands = [_transposed(build, name, perm or []) for name, perm in zip(node.inputs, perms, strict=True)]
    build.op("Mul", build.op("MatMul", *operands), float(node.attrs.get("alpha", 1)), out=node.output)
    return True


def _operand_order(graph: Graph, node: Node, side: str) -> list[int] | None:
    """Give the order in which a fused product reads an operand's axes: empty if as they are, None if unknown."""
    moves_batch = node.attrs.get(f"transBatch{side}")
    swaps = node.attrs.get(f"trans{side}")
    if not moves_batch and not swaps:
        return []
    if (rank := graph.rank(node.inputs["AB".index(side)])) is None:
        return None
    axes = [*range(1, rank - 1), 0, rank - 1] if moves_batch else list(range(rank))
    return axes[:-2] + axes[-2:][::-1] if swaps else axes


def _transposed(build: Builder, tensor: str, perm: list[int]) -> str:
    if not perm:
        return tensor
    values = build.graph.constants.get(tensor)
    return build.op("Transpose", tensor, perm=perm) if values is None else build.constant(values.transpose(perm))


def unfuse_skip_norm(graph: Graph, node: Node) -> bool:
    if node.op not in (_SKIP_LAYER_NORM, _SKIP_RMS_NORM) or not graph.is_float(node.inputs[0]):
        return False
    if any(is_used(graph, name) for name in node.outputs[1:3]):
        return False  # Only training reads the moments.
    build = Builder(graph, node)
    x, skip, gain = node.inputs[:3]
    epsilon = node.attrs.get("epsilon", _EPSILON)
    bias = node.input(4 if node.op == _SKIP_LAYER_NORM else 3)
    # The bias is that of a layer, which may have given either operand.
    if graph.producer(skip, "MatMul") and not graph.producer(x, "MatMul"):
        x, skip = skip, x
    total = build.op("Add", plus(build, x, bias), skip)

    def normalized() -> str:
        if node.op == _SKIP_RMS_NORM:
            return write_rms_norm(build, total, gain, epsilon)
        return write_layer_norm(build, total, gain, node.input(3) or _zeros_like(build, gain), epsilon)

    define_outputs(build, node, {0: normalized, 3: lambda: total})
    return True


def unfuse_rms_norm(graph: Graph, node: Node) -> bool:
    if node.op != "SimplifiedLayerNormalization" or not graph.is_float(node.inputs[0]):
        return False
    x, gain = node.inputs
    is_over_last_axis = node.attrs.get("axis", -1) in (-1, (graph.rank(x) or 0) - 1)
    if not is_over_last_axis or any(is_used(graph, name) for name in node.outputs[1:]):
        return False
    build = Builder(graph, node)
    build.op("Identity", write_rms_norm(build, x, gain, node.attrs.get("epsilon", 1e-5)), out=node.output)
    return True


def _zeros_like(build: Builder, tensor: str) -> str:
    values = build.graph.constants.get(tensor)
    return build.op("Sub", tensor, tensor) if values is None else build.constant(np.zeros_like(values))


def unfuse_embeddings(graph: Graph, node: Node) -> bool:
    """Spell out the sum of the rows of a token, its segment and its position, their norm, and each text's length."""
    if node.op != "com.microsoft:EmbedLayerNormalization" or not graph.is_float(node.inputs[2]):
        return False
    build = Builder(graph, node)
    tokens, segments, token_table, position_table, segment_table, gain, offset, mask, positions = map(
        node.input, range(9)
    )
    positions = positions or places_along(build, tokens, 1)
    total = build.op("Add", build.op("Gather", token_table, tokens), build.op("Gather", position_table, positions))
    if segments:
        total = build.op("Add", total, build.op("Gather", segment_table, segments))

    def lengths() -> str:
        kept = build.op("Equal", mask, np.int32(1)) if mask else build.op("Less", tokens, tokens)
        return build.op("ReduceSum", build.op("Cast", kept, to=TensorProto.INT32), [1], keepdims=0)

    def normalized() -> str:
        return write_layer_norm(build, total, gain, offset, node.attrs.get("epsilon", _EPSILON))

    define_outputs(build, node, {0: normalized, 1: lengths, 2: lambda: total})
    return True


def plus(build: Builder, x: str, term: str) -> str:
    """Add an optional input."""
    return build.op("Add", x, term) if term else x


def length_of(build: Builder, tensor: str, axis: int) -> str:
    return build.op("Gather", build.op("Shape", tensor), np.int64(axis))


def places_along(build: Builder, tensor: str, axis: int) -> str:
    """Write the numbers of the places along one axis of a tensor."""
    return build.op("Range", np.int64(0), length_of(build, tensor, axis), np.int64(1))


def is_used(graph: Graph, tensor: str) -> bool:
    return bool(tensor) and (bool(graph.readers(tensor)) or tensor in graph.outputs)


def define_outputs(build: Builder, node: Node, writers: Mapping[int, Callable[[], str]]) -> None:
    """Define anew each output that is used, by the writer of its place."""
    used = {name: place for place, name in enumerate(node.outputs) if is_used(build.graph, name)}
    # All are written first, since the node's constants go when its last output does.
    results = {name: writers[place]() for name, place in used.items()}
    for name, result in results.items():
        build.op("Identity", result, out=name)
