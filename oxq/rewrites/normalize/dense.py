"""Every product with a constant matrix as one form of Gemm: `x @ W.T + bias`."""

from __future__ import annotations

from oxq.graph import Builder, Graph, Node, TensorType
from oxq.graph.layers import as_layer
from oxq.ops import RESHAPES, WEIGHT_OPS, final_readers
from oxq.rewrites.normalize.reshapes import fixed_target


def plain_gemm(graph: Graph, node: Node) -> bool:
    """Spell out alpha, beta and the transposes. Other rules fold the pieces back in where that is exact."""
    if node.op != "Gemm" or as_layer(graph, node) or not graph.is_float(node.output):
        return False
    if node.inputs[1] in graph.constants and not graph.constants[node.inputs[1]].size:
        return False
    build = Builder(graph, node)

    def operand(name: str, transposed: bool) -> str:
        if name in graph.constants:
            return build.constant(graph.constants[name].T) if transposed else name
        return build.op("Transpose", name, perm=[1, 0]) if transposed else name

    left, right = (operand(node.inputs[i], node.attrs.get(key, 0)) for i, key in enumerate(("transA", "transB")))
    y = build.op("Mul", build.op("MatMul", left, right), float(node.attrs.get("alpha", 1)))
    beta = float(node.attrs.get("beta", 1))
    bias = node.input(2)
    if bias and beta:
        y = build.op("Add", y, graph.constants[bias] * beta if bias in graph.constants else build.op("Mul", bias, beta))
    build.op("Identity", y, out=node.output)
    return True


def matmul_as_gemm(graph: Graph, node: Node) -> bool:
    """Gemm is the one integer kernel that takes a bias at any rank and can give its result in float."""
    if node.op != "MatMul" or not graph.is_float(node.output):
        return False
    x = node.inputs[0]
    rank = graph.rank(node.output)
    left, right = (graph.constants.get(name) for name in node.inputs)
    build = Builder(graph, node)
    if left is not None and right is None and left.ndim == 2 and rank and rank >= 2:
        swap = [*range(rank - 2), rank - 1, rank - 2]
        product = build.op("MatMul", build.op("Transpose", node.inputs[1], perm=swap), left.T)
        build.op("Transpose", product, perm=swap, out=node.output)
        return True
    if right is None or left is not None or right.ndim != 2 or not right.size:
        return False
    if graph.rank(x) == 2:
        build.op("Gemm", x, right.T, transB=1, out=node.output)
        return True
    rows = build.op("Reshape", x, [-1, len(right)])
    graph.types[rows] = TensorType(right.dtype, (None, len(right)))
    product = build.op("Gemm", rows, right.T, transB=1)
    if target := fixed_target(graph, node.output):
        build.op("Reshape", product, target, out=node.output)
    else:
        leading = build.op("Slice", build.op("Shape", x), [0], [-1])
        shape = build.op("Concat", leading, [right.shape[1]], axis=0)
        attrs = {"allowzero": 1} if graph.opset >= 14 else {}
        build.op("Reshape", product, shape, out=node.output, **attrs)
    return True


def final_conv_as_gemm(graph: Graph, node: Node) -> bool:
    """A classifier written as a Conv on one pixel. As a Gemm, its logits need not be rounded to 8 bits."""
    layer = as_layer(graph, node) if node.op == "Conv" else None
    if not layer or not layer.is_pointwise or (graph.shape(layer.x) or ())[2:] != layer.kernel:
        return False
    after = final_readers(graph, node.output, (*RESHAPES, "Transpose", "Softmax", "LogSoftmax", "Sigmoid"))
    if any(reader.op in (*WEIGHT_OPS, "Mul", "Add", "Relu", "Clip", "HardSigmoid", "Concat") for reader in after):
        return False
    build = Builder(graph, node)
    rows = build.op("Reshape", layer.x, [-1, layer.in_channels])
    product = build.op("Gemm", rows, layer.weights.reshape(layer.out_channels, -1), layer.bias, transB=1)
    build.op("Reshape", product, [-1, layer.out_channels, *layer.kernel], out=node.output)
    return True
