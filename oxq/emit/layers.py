"""What the ways of writing a layer with integer weights share."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx

from oxq.emit.writer import Writer
from oxq.graph import Array, Node
from oxq.plan import Weights


def by_row(values: Array, weights: Weights) -> Array:
    """Shape one value for each row so that it broadcasts against the codes."""
    return values.reshape(-1, *[1] * (weights.codes.ndim - 1))


def stored_codes(weights: Weights) -> tuple[Array, Array]:
    """Give the codes and the zero points as a file holds them: in int8, or in uint8 if they have zero points."""
    if weights.zero_points is None:
        return weights.codes, np.zeros(len(weights.scales), np.int8)
    return (weights.codes + by_row(weights.zero_points, weights)).astype(np.uint8), weights.zero_points


def float_constants(weights: Weights) -> dict[str, Array]:
    """Give the bias, and any gains, shaped to multiply each row."""
    constants = {"bias": weights.bias.astype(np.float32)}
    if weights.gains is not None:
        constants["gains"] = weights.gains.reshape(-1, *[1] * (weights.codes.ndim - 2))
    return constants


def bias_of(writer: Writer, node: Node) -> str:
    """Name a layer's bias. Empty if it has none."""
    return writer.weight_names[node.output]["bias"] if writer.plan.weights[node.output].bias.any() else ""


def smoothed_input(writer: Writer, node: Node) -> str:
    """Name a layer's float input, after its gains if it has any. Layers with equal gains share that."""
    x = writer.real(node.inputs[0])
    if not (gains := writer.weight_names[node.output].get("gains")):
        return x
    key = "smoothed", x, writer.graph.constants[gains].tobytes()
    if key not in writer.shared:
        writer.shared[key] = writer.builder(node).op("Mul", x, gains)
    return str(writer.shared[key])


def add_steps(writer: Writer, node: Node, steps: Iterable[onnx.NodeProto]) -> None:
    """Add the nodes of a product, which are protos because subgraphs take the same ones."""
    for step in steps:
        name = writer.graph.fresh(f"{node.label}/{step.op_type}")
        attrs = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in step.attribute}
        writer.graph.add(Node(name, step.op_type, tuple(step.input), tuple(step.output), attrs, node.origins))
