"""Faster and rounder forms of Resize: onnxruntime's own 8-bit kernels are scalar, and the linear one rounds down."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array, Builder, Graph, Node, TensorType
from oxq.graph.layers import as_layer
from oxq.graph.protos import write_model
from oxq.runtime import Session


def _spatial_setting(graph: Graph, node: Node | None) -> tuple[int, Array] | None:
    """Which input holds the scales or sizes of a Resize that enlarges only spatial axes, and its value."""
    if (
        node is None
        or node.op != "Resize"
        or not node.may_be_static
        or {"axes", "keep_aspect_ratio_policy"} & node.attrs.keys()
    ):
        return None
    if node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return None
    x = node.inputs[0]
    index = 3 if node.input(3) else 2
    if (value := graph.constants.get(node.input(index))) is None or not value.size:
        return None
    scales = value if index == 2 else value / [graph.size(x, axis) or np.nan for axis in range(len(value))]
    return (index, value) if (scales[:2] == 1).all() and (scales[2:] >= 1).all() else None


def conv_before_resize(graph: Graph, node: Node) -> bool:
    """A 1×1 Conv commutes with enlarging. It has fewer pixels to do first, and leaves fewer channels to enlarge."""
    layer = as_layer(graph, node)
    if not layer or not node.may_be_static or not layer.is_pointwise or layer.out_channels > layer.in_channels:
        return False
    resize = graph.producer(layer.x)
    if not resize or not (setting := _spatial_setting(graph, resize)) or graph.readers(layer.x) != (node,):
        return False
    if graph.is_exposed(layer.x):
        return False
    index, value = setting
    if index == 3:
        value = np.array([value[0], layer.out_channels, *value[2:]])
    small = layer.rebuild(Builder(graph, node), layer.weights, layer.bias, resize.inputs[0], "")
    Builder(graph, resize).op("Resize", small, *resize.inputs[1:index], value, out=node.output, **resize.attrs)
    return True


def resize_as_gathers(graph: Graph, node: Node) -> bool:
    """Where each output is one input, or one fixed blend of two, copy whole pixels and add: that rounds properly."""
    setting = _spatial_setting(graph, node)
    sizes = [graph.size(node.inputs[0], axis) or 0 for axis in range(2, graph.rank(node.inputs[0]) or 0)]
    if not setting or len(sizes) != 2 or not all(sizes):
        return False
    if setting[0] == 2 and any(
        scale != 1 and int(scale * size) == size for scale, size in zip(setting[1][2:], sizes, strict=True)
    ):
        return False  # Along that axis alone, onnxruntime would only copy, so the probe cannot show what it does.
    blends = [_blend(_interpolation(graph, node, setting, sizes, axis)) for axis in range(2)]
    if not all(blends):
        return False
    build = Builder(graph, node)
    y = build.channels_last(node.inputs[0])
    # Width first, while there are few rows: it copies in much shorter runs.
    for axis in (1, 0):
        terms = [(build.op("Gather", y, places, axis=axis + 1), share) for places, share in blends[axis]]
        y = terms[0][0] if len(terms) == 1 else build.op("Add", *(build.op("Mul", *term) for term in terms))
    build.channels_first(y, out=node.output)
    return True


def _interpolation(graph: Graph, node: Node, setting: tuple[int, Array], sizes: list[int], axis: int) -> Array:
    """The weight of each input in each output along one spatial axis, found by resizing an identity matrix."""
    index, value = setting
    value = value.copy()
    size = sizes[axis]
    value[:2] = (1, size if index == 3 else 1)
    value[3 - axis] = 1
    identity = np.expand_dims(np.eye(size, dtype=np.float32), (0, 3 - axis))
    probe = Graph(["x"], ["y"], graph.opsets)
    probe.types["x"] = TensorType(identity.dtype, identity.shape)
    Builder(probe).op("Resize", "x", *[""] * (index - 1), value, out="y", **node.attrs)
    return np.asarray(Session(write_model(probe), level="none").run({"x": identity})["y"].reshape(size, -1).T)


def _blend(matrix: Array) -> list[tuple[Array, float]]:
    """The matrix as a sum of one or two selections, each with one weight. Empty if it is not one."""
    nearest = matrix.argmax(axis=1)
    share = float(matrix.max(axis=1).min())
    rest = matrix - share * np.eye(matrix.shape[1])[nearest]
    if share > 1 - 1e-6:
        return [(nearest, 1.0)]
    second = rest.argmax(axis=1)
    exact = np.allclose(rest, (1 - share) * np.eye(matrix.shape[1])[second], atol=1e-6)
    return [(nearest, share), (second, 1 - share)] if exact else []
