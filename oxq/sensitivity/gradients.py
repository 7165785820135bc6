"""For each op: the rule that takes the gradient of its result to that of one of its inputs.

They steer estimates, so a rule may be approximate where that is simpler.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx

from oxq.graph import Array, Graph, Node
from oxq.graph.layers import Layer
from oxq.graph.operands import clamp_bounds, integers, permutation
from oxq.ops import RESHAPES, UNARY, data_inputs
from oxq.sensitivity.tape import Tape

#: Takes the node, the place of the input, and the gradient of the node's result.
Rule = Callable[[Tape, Node, int, str], str]

_FLOAT = onnx.TensorProto.FLOAT
# As a share of a tensor's peak, about a quarter of an 8-bit step.
_NUDGE = 1e-3
_SQUARED_REDUCTIONS = ("ReduceL2", "ReduceSumSquare")


def rule_for(graph: Graph, node: Node) -> Rule | None:
    if node.op in ("Conv", "ConvTranspose") and node.inputs[1] not in graph.constants:
        return None
    if node.op == "ConvTranspose" and {"output_shape", "auto_pad"} & node.attrs.keys():
        return None
    if node.op == "Gemm" and (node.attrs != {"transB": 1} or node.inputs[1] not in graph.constants):
        return None
    if node.op == "MatMul" and any((graph.rank(name) or 2) < 2 for name in node.inputs):
        return None
    if node.op.startswith("Reduce") and integers(graph, node, "axes", 1) is None:
        return None
    return _RULES.get(node.op) if all(graph.is_float(name) for name in data_inputs(node)) else None


def joined(tape: Tape, node: Node, gradients: Sequence[str | None]) -> str:
    """Join the gradients of a Split's parts into that of its input."""
    parts = [
        gradient or np.zeros_like(tape.array(name)) for name, gradient in zip(node.outputs, gradients, strict=True)
    ]
    return tape.op("Concat", *parts, axis=node.attrs.get("axis", 0))


def _unchanged(tape: Tape, node: Node, index: int, gradient: str) -> str:
    return gradient


def _sum(tape: Tape, node: Node, index: int, gradient: str) -> str:
    gradient = tape.summed_to(gradient, tape.shape(node.output), node.inputs[index])
    return tape.op("Neg", gradient) if node.op == "Sub" and index else gradient


def _product(tape: Tape, node: Node, index: int, gradient: str) -> str:
    return _sum(tape, node, index, tape.op("Mul", gradient, tape.value(node.inputs[1 - index])))


def _clamp(tape: Tape, node: Node, index: int, gradient: str) -> str:
    """Let the gradient through between the bounds. Looking only at the result leaves a Relu fused with its layer."""
    if not (bounds := clamp_bounds(tape.forward, node)):
        return _elementwise(tape, node, index, gradient)
    for op, bound in zip(("Greater", "Less"), bounds, strict=True):
        if np.isfinite(bound):
            gradient = tape.op("Mul", gradient, tape.op("Cast", tape.op(op, tape.value(node.output), bound), to=_FLOAT))
    return gradient


def _sigmoid(tape: Tape, node: Node, index: int, gradient: str) -> str:
    y = tape.value(node.output)
    return tape.op("Mul", tape.op("Mul", gradient, y), tape.op("Sub", 1.0, y))


def _elementwise(tape: Tape, node: Node, index: int, gradient: str) -> str:
    """Take a finite difference, by running the op itself on a nudged input."""
    x = tape.array(node.inputs[index])
    nudge = _NUDGE * float(x.flat[0] if x.size and x.flat[0] else 1)
    inputs = [tape.value(name) for name in node.inputs]
    inputs[index] = tape.op("Add", inputs[index], nudge)
    change = tape.op("Sub", tape.op(node.op, *inputs, **node.attrs), tape.value(node.output))
    return _sum(tape, node, index, tape.op("Mul", tape.op("Mul", change, 1 / nudge), gradient))


def _where(tape: Tape, node: Node, index: int, gradient: str) -> str:
    sides: tuple[str | float, str | float] = (gradient, 0.0) if index == 1 else (0.0, gradient)
    return _sum(tape, node, index, tape.op("Where", tape.value(node.inputs[0]), *sides))


def _conv(tape: Tape, node: Node, index: int, gradient: str) -> str:
    layer = Layer(node, tape.array(node.inputs[1]), np.zeros(0))
    return _spread(tape, layer, gradient)


def _average_pool(tape: Tape, node: Node, index: int, gradient: str) -> str:
    kernel = node.attrs["kernel_shape"]
    channels = int(tape.shape(node.output)[1])
    weights = np.full((channels, 1, *kernel), 1 / np.prod(kernel), np.float32)
    as_conv = Node(node.name, "Conv", node.inputs, node.outputs, {**node.attrs, "group": channels})
    return _spread(tape, Layer(as_conv, weights, np.zeros(0)), gradient)


def _spread(tape: Tape, layer: Layer, gradient: str) -> str:
    """Transpose a Conv: with a plain Conv where it can, since onnxruntime's ConvTranspose is much slower."""
    sizes = tape.shape(layer.x)[2:]
    reach = (np.array(layer.kernel) - 1) * layer.dilations
    before, after = np.reshape(layer.pads_at(tuple(sizes)), (2, -1))
    geometry = {"group": layer.groups, "dilations": layer.dilations}
    if max(layer.strides) == 1 and (np.maximum(before, after) <= reach).all():
        grouped = layer.weights.reshape(layer.groups, -1, *layer.weights.shape[1:]).swapaxes(1, 2)
        turned = np.flip(grouped.reshape(layer.in_channels, -1, *layer.kernel), (*range(2, layer.weights.ndim),))
        return tape.op("Conv", gradient, turned, pads=np.r_[reach - before, reach - after].tolist(), **geometry)
    whole = tape.op("ConvTranspose", gradient, layer.weights, strides=layer.strides, **geometry)
    covered = (tape.shape(layer.node.output)[2:] - 1) * layer.strides + reach + 1
    return tape.op("Pad", whole, np.r_[0, 0, -before, 0, 0, sizes + before - covered])


def _conv_transpose(tape: Tape, node: Node, index: int, gradient: str) -> str:
    attrs = {key: value for key, value in node.attrs.items() if key != "output_padding"}
    return tape.op("Conv", gradient, tape.value(node.inputs[1]), **attrs)


def _gemm(tape: Tape, node: Node, index: int, gradient: str) -> str:
    return tape.op("MatMul", gradient, tape.value(node.inputs[1]))


def _matmul(tape: Tape, node: Node, index: int, gradient: str) -> str:
    x = node.inputs[index]
    other = node.inputs[1 - index]
    rank = len(tape.shape(other))
    turned = tape.op("Transpose", tape.value(other), perm=[*range(rank - 2), rank - 1, rank - 2])
    product = tape.op("MatMul", turned, gradient) if index else tape.op("MatMul", gradient, turned)
    return tape.summed_to(product, np.r_[tape.shape(node.output)[:-2], tape.shape(x)[-2:]], x)


def _reshape(tape: Tape, node: Node, index: int, gradient: str) -> str:
    return tape.op("Reshape", gradient, tape.shape(node.inputs[0]), allowzero=1)


def _transpose(tape: Tape, node: Node, index: int, gradient: str) -> str:
    perm = permutation(tape.forward, node) or range(len(tape.shape(node.output)))[::-1]
    return tape.op("Transpose", gradient, perm=np.argsort(perm).tolist())


def _concat(tape: Tape, node: Node, index: int, gradient: str) -> str:
    axis = node.attrs["axis"]
    edges = np.cumsum([0, *(tape.shape(name)[axis] for name in node.inputs)])
    return tape.op("Slice", gradient, edges[index : index + 1], edges[index + 1 : index + 2], [axis])


def _moved(tape: Tape, node: Node, index: int, gradient: str) -> str:
    """Have the op show where each value goes, by moving their numbers. A Resize is taken as nearest."""
    x = tape.array(node.inputs[0])
    numbers = tape.op("Reshape", tape.op("Range", *np.array([1, x.size + 1, 1], np.int32)), tape.shape(node.inputs[0]))
    if node.op in ("DepthToSpace", "SpaceToDepth"):  # onnxruntime has them only for floats, and float32 is too short.
        numbers = tape.op("Cast", numbers, to=onnx.TensorProto.DOUBLE)
    attrs = {**node.attrs, "mode": "nearest"} if node.op == "Resize" else node.attrs
    attrs = {key: value for key, value in attrs.items() if key not in ("antialias", "exclude_outside")}
    rest = ["" if (node.op, place) == ("Pad", 2) else name for place, name in enumerate(node.inputs) if place]
    places = tape.op("Cast", tape.op(node.op, numbers, *map(tape.value, rest), **attrs), to=onnx.TensorProto.INT64)
    return _scattered(tape, node, tape.op("Sub", places, np.array(1)), gradient)


def _max_pool(tape: Tape, node: Node, index: int, gradient: str) -> str:
    attrs = {key: value for key, value in node.attrs.items() if key != "storage_order"}
    return _scattered(tape, node, tape.results("MaxPool", 2, tape.value(node.inputs[0]), **attrs)[1], gradient)


def _scattered(tape: Tape, node: Node, places: str, gradient: str) -> str:
    """Add each gradient to its place. What came from nowhere has the place -1, an extra element."""
    size = tape.array(node.inputs[0]).size
    flat = (tape.op("Reshape", name, [-1]) for name in (places, gradient))
    sums = tape.op("ScatterElements", tape.op("Expand", 0.0, [size + 1]), *flat, reduction="add")
    return _reshape(tape, node, 0, tape.op("Slice", sums, [0], [size]))


def _reduction(tape: Tape, node: Node, index: int, gradient: str) -> str:
    x = node.inputs[0]
    shape = tape.shape(node.inputs[0])
    kept: Array = shape.copy()
    axes = range(2, len(shape)) if node.op.startswith("Global") else integers(tape.forward, node, "axes", 1)
    kept[list(axes or (() if node.attrs.get("noop_with_empty_axes") else range(len(shape))))] = 1
    gradient = tape.op("Reshape", gradient, kept)
    if node.op in ("ReduceMean", "GlobalAveragePool"):
        gradient = tape.op("Mul", gradient, float(kept.prod() / max(shape.prod(), 1)))
    if node.op in ("ReduceMean", "GlobalAveragePool", "ReduceSum"):
        return tape.op("Expand", gradient, shape)
    y = tape.op("Reshape", tape.value(node.output), kept)
    if node.op in _SQUARED_REDUCTIONS:
        divisor = tape.op("Add", y, 1e-20) if node.op == "ReduceL2" else 0.5
        return tape.op("Mul", tape.op("Div", gradient, divisor), tape.value(x))
    return tape.op("Mul", gradient, tape.op("Cast", tape.op("Equal", tape.value(x), y), to=_FLOAT))


def _softmax(tape: Tape, node: Node, index: int, gradient: str) -> str:
    y = tape.value(node.output)
    y, gradient = (tape.op("Exp", y), gradient) if node.op == "LogSoftmax" else (y, tape.op("Mul", gradient, y))
    return tape.op("Sub", gradient, tape.op("Mul", y, tape.op("ReduceSum", gradient, [node.attrs.get("axis", -1)])))


def _normalization(tape: Tape, node: Node, index: int, gradient: str) -> str:
    shape = tape.shape(node.output)
    x = tape.value(node.inputs[0])
    gamma = tape.value(node.inputs[1])
    if node.op == "InstanceNormalization":
        axes = list(range(2, len(shape)))
        gamma = tape.op("Reshape", gamma, [-1, *[1] * (len(shape) - 2)])
    else:
        axes = list(range(len(shape)))[node.attrs.get("axis", -1) :]
    gradient = tape.op("Mul", gradient, gamma)
    if node.op in ("InstanceNormalization", "LayerNormalization"):
        x, gradient = (tape.op("Sub", name, tape.mean(name, axes, shape)) for name in (x, gradient))
    variance = tape.op("Add", tape.mean(tape.op("Mul", x, x), axes, shape), float(node.attrs.get("epsilon", 1e-5)))
    along = tape.op("Div", tape.mean(tape.op("Mul", gradient, x), axes, shape), variance)
    return tape.op("Div", tape.op("Sub", gradient, tape.op("Mul", x, along)), tape.op("Sqrt", variance))


_CURVES = (*UNARY, "Log", "Neg", "Reciprocal", "Softsign", "Celu", "HardSwish", "Sin", "Cos")
_MOVES = ("Slice", "Gather", "Pad", "Resize", "Tile", "DepthToSpace", "SpaceToDepth")
_REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "GlobalAveragePool", "GlobalMaxPool")
_NORMS = ("LayerNormalization", "InstanceNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_RULES: dict[str, Rule] = {
    **dict.fromkeys((*_CURVES, "Div", "Pow", "Max", "Min", "PRelu"), _elementwise),
    **dict.fromkeys(("Add", "Sub", "Expand"), _sum),
    **dict.fromkeys(("Relu", "Clip"), _clamp),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(("Cast", "Split"), _unchanged),
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(_MOVES, _moved),
    **dict.fromkeys((*_REDUCTIONS, *_SQUARED_REDUCTIONS), _reduction),
    **dict.fromkeys(_NORMS, _normalization),
    "Mul": _product,
    "Sigmoid": _sigmoid,
    "Where": _where,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "MatMul": _matmul,
    "Transpose": _transpose,
    "Concat": _concat,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
}
