"""Spell the fused ops of a model in QOperator form as DQ, op and Q, so that it can be lifted like any other."""

from __future__ import annotations

from oxq.graph import Builder, Graph, Node, rewrite
from oxq.graph.operands import with_scalar
from oxq.graph.shapes import infer_all
from oxq.ops.qdq import DQ, Q

_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
#: Each one's float op, and the places of its operands, its bias and its result's scale. An operand takes three.
_LAYOUTS: dict[str, tuple[str, tuple[int, ...], int | None, int]] = {
    "QLinearConv": ("Conv", (0, 3), 8, 6),
    "QLinearMatMul": ("MatMul", (0, 3), None, 6),
    "com.microsoft:QGemm": ("Gemm", (0, 3), 6, 7),
    "com.microsoft:QLinearConcat": ("Concat", (), None, 0),
    **{f"com.microsoft:QLinear{op}": (op, (0, 3), None, 6) for op in ("Add", "Mul")},
    **{f"com.microsoft:QLinear{op}": (op, (0,), None, 3) for op in _UNARY},
}


def spell_out_operators(graph: Graph) -> None:
    """onnx cannot see past onnxruntime's own ops, so each round shows more types."""
    while rewrite(graph, [_operator_as_qdq, _dynamic_conv_as_conv]):
        infer_all(graph)


def _operator_as_qdq(graph: Graph, node: Node) -> bool:
    attrs = dict(node.attrs)
    if node.op not in _LAYOUTS or attrs.pop("channels_last", 0):
        return False
    if attrs.pop("opset", 13) < 13 and graph.rank(node.inputs[0]) != 2:
        return False  # That Softmax flattens its input first.
    op, places, bias, result = _LAYOUTS[node.op]
    scales = [graph.constants.get(node.input(place + 1)) for place in places]
    if any(scale is None for scale in scales) or (op == "Gemm" and attrs.get("alpha", 1) != 1):
        return False
    build = Builder(graph, node)
    axis = 0 if op == "Conv" or attrs.get("transB") else -1
    operands = [build.op(DQ, *node.inputs[i : i + 3], axis=axis) for i in places or range(2, len(node.inputs), 3)]
    if bias and node.input(bias):
        step = graph.constants[node.inputs[1]].ravel() * graph.constants[node.inputs[4]].ravel()
        operands.append(build.op(DQ, node.inputs[bias], step if step.size > 1 else step[0], axis=-1))
    if node.input(result):
        build.op(Q, build.op(op, *operands, **attrs), *node.inputs[result : result + 2], out=node.output)
    else:
        build.op(op, *operands, **attrs, out=node.output)
    return True


def _dynamic_conv_as_conv(graph: Graph, node: Node) -> bool:
    """`Cast(ConvInteger(codes, weights)) * (scale * weights' scale)`, as `quantize_dynamic` writes it. That is slow."""
    cast, scaling = (graph.producer(node.input(index), op) for index, op in enumerate(("Cast", "Mul")))
    conv = graph.producer(cast.inputs[0], "ConvInteger") if node.op == "Mul" and cast else None
    source = graph.producer(conv.inputs[0], "DynamicQuantizeLinear") if conv else None
    if not conv or not source or not (scaled := with_scalar(graph, scaling, "Mul")) or scaled[1] <= 0:
        return False
    zero = graph.constants.get(conv.input(3))
    is_whole = (scaled[0], conv.input(2)) == source.outputs[1:] and conv.inputs[1] in graph.constants
    if not is_whole or (conv.input(3) and (zero is None or zero.size > 1)):
        return False
    build = Builder(graph, conv, node)
    weights = build.op(DQ, conv.inputs[1], scaled[1], *([] if zero is None else [zero.reshape(())]))
    build.op("Conv", source.inputs[0], weights, out=node.output, **conv.attrs)
    return True
