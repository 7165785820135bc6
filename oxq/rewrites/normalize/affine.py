"""Fold constant factors and offsets into the layers beside them."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.builder import bypass
from oxq.graph.layers import Layer, as_layer
from oxq.graph.operands import along, per_channel, permutation, with_constant
from oxq.ops import AVERAGES, RESHAPES, gated_operand
from oxq.ops.axes import axis_across

# Past this size, an offset is a mask or a trick that relies on where the rounding happens.
_LARGEST_CONSTANT = 1e12


def _step(graph: Graph, node: Node | None) -> tuple[str, Array] | None:
    found = node and node.op in ("Mul", "Add") and with_constant(graph, node, node.op)
    return found if found and (np.abs(found[1]) < _LARGEST_CONSTANT).all() else None


def merge_affine(graph: Graph, node: Node) -> bool:
    """A run of constant steps becomes one Add and then one Mul, the order in which the Mul can move on."""
    if not (outer := _step(graph, node)) or not graph.sole_reader(outer[0]):
        return False
    before = graph.producer(outer[0])
    if not before or not (inner := _step(graph, before)):
        return False
    build = Builder(graph, node, before)
    x = inner[0]
    first = inner[1].astype(np.float64)
    second = outer[1]
    if np.broadcast(first, second).size > max(first.size, second.size):
        return False
    if before.op == node.op:
        build.op(node.op, x, first * second if node.op == "Mul" else first + second, out=node.output)
        return True
    if before.op == "Mul" and _feeds_layers_from_an_input(graph, x, node) and (np.abs(first) > 1e-12).all():
        build.op("Mul", build.op("Add", x, second / first), first, out=node.output)
        return True
    return False


def _feeds_layers_from_an_input(graph: Graph, x: str, node: Node) -> bool:
    while step := graph.producer(x, *RESHAPES, "Transpose", "Cast", "Add"):
        if len([name for name in step.inputs if name not in graph.constants]) != 1:
            return False
        x = next(name for name in step.inputs if name not in graph.constants)
    return x in graph.inputs and not graph.is_exposed(node.output)


def fold_into_producer(graph: Graph, node: Node) -> bool:
    """A step that follows a layer, perhaps past a change of layout, goes into its weights and bias."""
    if not (found := _step(graph, node)):
        return False
    x, value = found
    path: list[Node] = []
    tensor = x
    while graph.sole_reader(tensor) and (step := graph.producer(tensor, *RESHAPES, "Transpose")):
        tensor = step.inputs[0]
        path = [step, *path]
    source = graph.producer(tensor)
    if not source or not graph.sole_reader(tensor) or not (channels := graph.size(tensor, 1)):
        return False
    axis: int | None = 1
    for step in path:
        axis = None if axis is None else axis_across(graph, step, axis)
    rank = graph.rank(x) or 0
    uniform = value.size == 1 and value.ndim <= rank
    if not uniform and (axis is None or graph.size(x, axis) != channels):
        return False
    if (values := per_channel(value, rank, axis or 0, channels)) is None:
        return False
    factor, offset = (values, np.zeros(channels)) if node.op == "Mul" else (np.ones(channels), values)
    build = Builder(graph, source, node)
    if layer := as_layer(graph, source):
        layer.rebuild(build, layer.weights * layer.by_output(factor), layer.bias * factor + offset)
    elif not _scale_conv_transpose(build, source, factor, offset):
        return False
    _hand_lineage_back(graph, node, [source, *path])
    return bypass(graph, node, x)


def _hand_lineage_back(graph: Graph, step: Node, path: list[Node]) -> None:
    """The results along the path now hold the step's values."""
    lineage = graph.lineage.get(step.output)
    for node in reversed(path):
        graph.lineage.pop(node.output, None)
        if lineage:
            graph.lineage[node.output] = lineage
            perm = permutation(graph, node) if node.op == "Transpose" else None
            lineage = lineage.before_transpose(perm) if perm else None


def _scale_conv_transpose(build: Builder, node: Node, factor: Array, offset: Array) -> bool:
    constants = build.graph.constants
    if node.op != "ConvTranspose" or not all(name in constants for name in node.inputs[1:] if name):
        return False
    weights = constants[node.inputs[1]]
    groups = node.attrs.get("group", 1)
    grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
    scaled = (grouped * factor.reshape(groups, 1, -1, 1)).reshape(weights.shape)
    bias = constants.get(node.input(2), 0.0) * factor + offset
    build.op(node.op, node.inputs[0], scaled, bias, out=node.output, **node.attrs)
    return True


def fold_into_readers(graph: Graph, node: Node) -> bool:
    """A step that only layers depend on goes into their weights or, where they have no padding, their biases."""
    if not (found := _step(graph, node)) or graph.shape(found[0]) is None:
        return False
    x, value = found
    if _ends_a_float_idiom(graph, x) or any(_spreads(graph, x, value)):
        return False
    layers: dict[str, tuple[Layer, Array]] = {}
    passed: dict[str, Array] = {}
    if not _reaches_only_layers(graph, node.output, value, node.op, layers, passed):
        return False
    for tensor in passed.keys() & graph.lineage.keys():
        factors = (passed[tensor], 0) if node.op == "Mul" else (1, passed[tensor])
        graph.lineage[tensor] = graph.lineage[tensor].rescaled(*factors)
    for output, (layer, values) in layers.items():
        build = Builder(graph, graph.producer(output) or layer.node, node)
        build.constraint = layer.node.constraint
        if node.op == "Mul":
            layer.rebuild(build, layer.weights * layer.by_input(values), layer.bias)
        else:
            layer.rebuild(build, layer.weights, layer.bias + layer.response_to(values))
    return bypass(graph, node, x)


def _spreads(graph: Graph, x: str, value: Array) -> list[bool]:
    """For each axis of `value`, whether it might make the result larger than `x`."""
    rank = graph.rank(x) or 0
    return [-axis > rank or value.shape[axis] not in (1, graph.size(x, axis)) for axis in range(-value.ndim, 0)]


def _ends_a_float_idiom(graph: Graph, x: str) -> bool:
    """The last steps of a LayerNorm or Gelu written out: onnxruntime needs them to recognise it."""
    source = graph.producer(x)
    if found := _step(graph, source):
        return _ends_a_float_idiom(graph, found[0])
    return source is not None and (source.op == "Div" or (source.op == "Mul" and not gated_operand(graph, source)))


def _reaches_only_layers(
    graph: Graph, tensor: str, value: Array, op: str, layers: dict[str, tuple[Layer, Array]], passed: dict[str, Array]
) -> bool:
    """Whether every path from `tensor` commutes with the step and ends in a layer.

    Collects those layers, and the tensors on the way, each with the constant as it applies there.
    """
    rank = graph.rank(tensor)
    passed[tensor] = value
    if graph.is_exposed(tensor) or rank is None:
        return False
    for reader in graph.value_readers(tensor):
        if reader.inputs.count(tensor) != 1:
            return False
        if layer := as_layer(graph, reader):
            values = per_channel(value, rank, 1, layer.in_channels)
            if values is None or (op == "Add" and layer.is_padded):
                return False
            if op == "Mul" and reader.spec.weights and not layer.is_depthwise and np.ptp(values):
                return False  # It would take the weights off their grid.
            layers[reader.output] = layer, values
        elif (moved := _past(graph, reader, tensor, value, op)) is None or not _reaches_only_layers(
            graph, reader.output, moved, op, layers, passed
        ):
            return False
    return True


def _past(graph: Graph, reader: Node, tensor: str, value: Array, op: str) -> Array | None:
    """The constant as it applies to the reader's output, if the two commute."""
    rank = graph.rank(tensor) or 0
    if reader.op == "Mul":
        return value if op == "Mul" and gated_operand(graph, reader) == tensor else None
    if reader.inputs[0] != tensor:
        return None
    axes = [rank + axis for axis in range(-value.ndim, 0) if value.shape[axis] > 1]
    if reader.op in (*RESHAPES, "Transpose"):
        if not axes:
            return value.reshape(())
        axis = axis_across(graph, reader, axes[0]) if len(axes) == 1 else None
        if axis is None or graph.size(reader.output, axis) != value.size:
            return None
        return along(value, graph.rank(reader.output) or 0, axis)
    if axes not in ([], [1]):
        return None
    if reader.op == "GlobalAveragePool" or (op == "Mul" and reader.op in AVERAGES):
        return value
    keeps_order = op == "Mul" and reader.op in ("MaxPool", "Relu") and (value > 0).all()
    return value if keeps_order else None
