"""Write the products inside an If, a Loop or a Scan in integers. Their weights are rounded here, to nearest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import onnx

from oxq.emit.constants import bodies_in, write_with_stored_constants
from oxq.emit.writer import Writer
from oxq.graph import Array, Node
from oxq.graph.large_constants import large_constants
from oxq.graph.nested import inner_weights, product_weights


@dataclass(frozen=True)
class InnerProduct:
    x: str
    #: The constants that hold its rounded weights.
    weights: list[str]
    bias: str
    output: str
    body: onnx.GraphProto


def write_with_integer_products(
    writer: Writer,
    node: Node,
    rounded: Callable[[Array], Sequence[Array]],
    spelled: Callable[[InnerProduct], list[onnx.NodeProto]],
) -> None:
    """Write the node, with each product in its subgraphs replaced by the steps that `spelled` gives.

    `rounded` gives the constants for an `(inputs, outputs)` matrix, or none to leave its product in float.
    """
    graph = writer.plan.graph
    attrs = dict(node.attrs)
    bodies = bodies_in(attrs)
    weights = {name: graph.constants[name] for name in large_constants(graph, node)}
    weights |= {name: values for body in bodies for name, values in inner_weights(body).items()}
    written: dict[object, list[str]] = {}
    for body in bodies:
        for index, inner in reversed(list(enumerate(body.node))):
            if (matrix := product_weights(inner, weights)) is None:
                continue
            # Another product may read the same matrix transposed.
            key = inner.input[1], matrix.strides
            if key not in written:
                written[key] = [writer.builder(node).constant(value) for value in rounded(matrix)]
            if not written[key]:
                continue
            steps = spelled(InnerProduct(inner.input[0], written[key], "".join(inner.input[2:]), inner.output[0], body))
            del body.node[index]
            for step in reversed(steps):
                body.node.insert(index, step)
    write_with_stored_constants(writer, replace(node, attrs=attrs))
