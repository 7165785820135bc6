"""onnxruntime's fused attention as plain layers, two MatMuls and a Softmax."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from onnx import TensorProto

from oxq.graph import Builder, Graph, Node
from oxq.rewrites.normalize.fused import define_outputs, is_used, length_of, places_along, plus

_SWAP_HEADS = [0, 2, 1, 3]
# What onnxruntime adds to the scores of padding, unless the node says otherwise, and to those of later tokens.
_PADDING_SCORE = -10000.0
_LATER_SCORE = np.finfo(np.float32).min


def unfuse_attention(graph: Graph, node: Node) -> bool:
    """Take the merged weights of an Attention apart, into a layer each for the queries, the keys and the values."""
    if node.op != "com.microsoft:Attention" or not graph.is_float(node.inputs[0]):
        return False
    x, merged, bias, mask, past, score_bias = map(node.input, range(6))
    width = graph.size(merged, 1)
    is_unusual = node.attrs.get("do_rotary") or node.attrs.get("past_present_share_buffer")
    if not width or is_unusual or not _is_known_mask(graph, mask):
        return False
    build = Builder(graph, node)
    widths = node.attrs.get("qkv_hidden_sizes", [width // 3] * 3)
    projections = []
    for start, end in pairwise(np.cumsum([0, *widths]).tolist()):
        product = build.op("MatMul", x, _columns(build, merged, start, end))
        projections.append(_in_heads(build, node, plus(build, product, _columns(build, bias, start, end)), end - start))
    queries, keys, values = projections
    pasts = [build.op("Gather", past, np.int64(part)) if past else "" for part in (0, 1)]
    keys = _after(build, pasts[0], keys)
    values = _after(build, pasts[1], values)

    def attended() -> str:
        scores = plus(build, _scores(build, node, queries, keys, widths[0]), score_bias)
        return _mixed(build, _masked(build, node, scores, mask, pasts[0]), values, widths[2])

    def present() -> str:
        return build.op("Concat", *(build.op("Unsqueeze", part, [0]) for part in (keys, values)), axis=0)

    define_outputs(build, node, {0: attended, 1: present})
    return True


def unfuse_multi_head_attention(graph: Graph, node: Node) -> bool:
    """Spell out a MultiHeadAttention. Its biases then join their layers, and gradients reach those."""
    if node.op != "com.microsoft:MultiHeadAttention" or not graph.is_float(node.inputs[0]):
        return False
    *operands, bias, mask, score_bias, past_keys, past_values = map(node.input, range(8))
    widths = [_width(graph, node, operand) for operand in operands]
    is_unusual = any(node.inputs[8:]) or any(is_used(graph, name) for name in node.outputs[3:])
    if not all(widths) or is_unusual or not is_used(graph, node.output) or not _is_known_mask(graph, mask):
        return False
    build = Builder(graph, node)
    for place, (start, end) in enumerate(pairwise(np.cumsum([0, *widths]).tolist())):
        if graph.rank(operands[place]) == 3:  # Otherwise it is an encoder's cache, which has its bias and its heads.
            biased = plus(build, operands[place], _columns(build, bias, start, end))
            operands[place] = _in_heads(build, node, biased, end - start)
    keys = _after(build, past_keys, operands[1])
    values = _after(build, past_values, operands[2])
    scores = plus(build, _scores(build, node, operands[0], keys, widths[0]), score_bias)
    attended = _mixed(build, _masked(build, node, scores, mask, past_keys), values, widths[2])
    define_outputs(build, node, {0: lambda: attended, 1: lambda: keys, 2: lambda: values})
    return True


def _width(graph: Graph, node: Node, operand: str) -> int:
    """Give the width of all of an operand's heads together, or 0 if that is unknown."""
    last = graph.size(operand, -1) or 0
    return {3: last, 4: last * int(node.attrs["num_heads"])}.get(graph.rank(operand) or 0, 0)


def _is_known_mask(graph: Graph, mask: str) -> bool:
    return not mask or graph.rank(mask) in (1, 2, 3)


def _columns(build: Builder, tensor: str, start: int, end: int) -> str:
    """Cut an optional input along its last axis."""
    if tensor in build.graph.constants:
        return build.constant(np.ascontiguousarray(build.graph.constants[tensor][..., start:end]))
    return tensor and build.op("Slice", tensor, [start], [end], [-1])


def _in_heads(build: Builder, node: Node, x: str, width: int) -> str:
    heads = node.attrs["num_heads"]
    return build.op("Transpose", build.op("Reshape", x, [0, 0, heads, width // heads]), perm=_SWAP_HEADS)


def _after(build: Builder, past: str, new: str) -> str:
    return build.op("Concat", past, new, axis=2) if past else new


def _scores(build: Builder, node: Node, queries: str, keys: str, width: int) -> str:
    scale = node.attrs.get("scale") or (width // node.attrs["num_heads"]) ** -0.5
    return build.op("Mul", build.op("MatMul", queries, build.op("Transpose", keys, perm=[0, 1, 3, 2])), scale)


def _mixed(build: Builder, scores: str, values: str, width: int) -> str:
    mixed = build.op("MatMul", build.op("Softmax", scores, axis=-1), values)
    return build.op("Reshape", build.op("Transpose", mixed, perm=_SWAP_HEADS), [0, 0, width])


def _masked(build: Builder, node: Node, scores: str, mask: str, past: str) -> str:
    """Lower the scores of padding, and those of later tokens if the node looks only back."""
    padding_score = node.attrs.get("mask_filter_value", _PADDING_SCORE)
    penalty = build.op("Where", _is_text(build, mask, scores), 0.0, padding_score) if mask else ""
    if node.attrs.get("unidirectional"):
        own_places = plus(build, places_along(build, scores, 2), past and length_of(build, past, 2))
        is_seen = build.op("LessOrEqual", places_along(build, scores, 3), build.op("Unsqueeze", own_places, [1]))
        penalty = build.op("Where", is_seen, penalty or 0.0, _LATER_SCORE)
    return plus(build, scores, penalty)


def _is_text(build: Builder, mask: str, scores: str) -> str:
    """Write which keys are no padding, shaped to broadcast against the scores."""
    rank = build.graph.rank(mask)
    if rank != 1:
        return build.op("Unsqueeze", build.op("Greater", mask, np.int32(0)), [1, 2] if rank == 2 else [1])
    # It lists where each text ends, and then perhaps where each starts.
    batch = build.op("Slice", build.op("Shape", scores), [0], [1])
    bounds = build.op("Reshape", mask, build.op("Concat", [-1], batch, [1, 1, 1], axis=0))
    bounds = build.op("Pad", build.op("Cast", bounds, to=TensorProto.INT64), [0] * 5 + [1] + [0] * 4)
    ends, starts = (build.op("Gather", bounds, np.int64(row)) for row in (0, 1))
    places = places_along(build, scores, 3)
    return build.op("And", build.op("GreaterOrEqual", places, starts), build.op("Less", places, ends))
