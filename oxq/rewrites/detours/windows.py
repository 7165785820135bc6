"""Pools, Pads and Resizes whose edges another runtime gets wrong."""

from __future__ import annotations

import numpy as np

from oxq.graph import Array, Builder, Graph, Node, TensorType
from oxq.graph.operands import integers, scalar
from oxq.graph.protos import write_model
from oxq.runtime import Session


def counted_padding_as_pad(graph: Graph, node: Node) -> bool:
    """An average that counts its zeros is a plain average of the padded tensor."""
    if node.op != "AveragePool" or not node.attrs.get("count_include_pad"):
        return False
    pads = _stated_pads(graph, node)
    needed = _needed_ends(graph, node)
    if pads is None or (node.attrs.get("ceil_mode") and needed is None):
        return False
    ends = pads[1] if needed is None else needed
    build = Builder(graph, node)
    x = node.inputs[0]
    if pads[0].any() or ends.any():
        x = build.op("Pad", x, [0, 0, *pads[0].tolist(), 0, 0, *ends.tolist()])
    window = {key: node.attrs[key] for key in ("kernel_shape", "strides", "dilations") if key in node.attrs}
    if (ends <= pads[1]).all():
        build.op("AveragePool", x, out=node.output, **window)
        return True
    # What a last window reaches past the padding is not counted.
    pooled = build.op("AveragePool", x, **window)
    shares = np.ones(())
    for axis, (size, beyond) in enumerate(zip(window["kernel_shape"], ends - pads[1], strict=True)):
        outside = -(-max(beyond, 0) // window.get("dilations", [1] * len(ends))[axis])
        shares = np.multiply.outer(shares, [*[1] * ((graph.size(pooled, axis + 2) or 1) - 1), 1 - outside / size])
    build.op("Mul", pooled, 1 / shares, out=node.output)
    return True


def ceiling_as_pads(graph: Graph, node: Node) -> bool:
    if node.op != "AveragePool" or not node.attrs.get("ceil_mode"):
        return False
    if node.attrs.get("count_include_pad"):
        return counted_padding_as_pad(graph, node)
    pads = _stated_pads(graph, node)
    ends = _needed_ends(graph, node)
    if pads is None or ends is None:
        return False
    attrs = dict(node.attrs) | {"auto_pad": "NOTSET", "ceil_mode": 0, "pads": [*pads[0].tolist(), *ends.tolist()]}
    graph.update(node, attrs=attrs)
    return True


def _stated_pads(graph: Graph, node: Node) -> Array | None:
    """A row for the starts of the axes, and one for their ends."""
    mode = node.attrs.get("auto_pad", "NOTSET")
    rank = len(node.attrs["kernel_shape"])
    if not mode.startswith("SAME"):
        return np.reshape(node.attrs.get("pads", [0] * 2 * rank), (2, rank))
    strides = np.array(node.attrs.get("strides", [1] * rank))
    sizes = np.array([graph.size(node.inputs[0], axis + 2) or int(strides[axis] == 1) for axis in range(rank)])
    total = np.maximum((sizes - 1) // strides * strides + _reach(node) - sizes, 0)
    halves = [total // 2, total - total // 2]
    return np.array(halves if mode == "SAME_UPPER" else halves[::-1]) if sizes.all() else None


def _needed_ends(graph: Graph, node: Node) -> Array | None:
    """How far the last window reaches past the end of each axis, where the sizes are fixed."""
    rank = len(node.attrs["kernel_shape"])
    pads = _stated_pads(graph, node)
    sizes = np.array([graph.size(node.inputs[0], axis + 2) or 0 for axis in range(rank)])
    if pads is None or not sizes.all():
        return None
    strides = np.array(node.attrs.get("strides", [1] * rank))
    room = sizes + pads.sum(axis=0) - _reach(node)
    steps = -(-room // strides) if node.attrs.get("ceil_mode") else room // strides
    steps -= steps * strides >= sizes + pads[0]  # No window starts in the padding at the end.
    return np.asarray(np.maximum(steps * strides + _reach(node) - sizes - pads[0], 0))


def _reach(node: Node) -> Array:
    return np.asarray((np.array(node.attrs["kernel_shape"]) - 1) * node.attrs.get("dilations", 1) + 1)


def uneven_as_gathers(graph: Graph, node: Node) -> bool:
    """Between two pixels, the NPU has its own idea of which is nearest."""
    if node.op != "Resize" or node.attrs.get("mode", "nearest") != "nearest":
        return False
    x = node.inputs[0]
    shape = _fixed_shape(graph, node.inputs[0])
    new_shape = _fixed_shape(graph, node.output)
    if not shape or not new_shape or not np.mod(new_shape, shape).any():
        return False
    if not all(name in graph.constants for name in node.inputs[1:] if name):
        return False
    probe = Graph(["x"], ["y"], graph.opsets)
    probe.types["x"] = TensorType(np.dtype(np.float32), shape)
    Builder(probe).op(
        "Resize", "x", *(graph.constants.get(name, "") for name in node.inputs[1:]), out="y", **node.attrs
    )
    build = Builder(graph, node)
    session = Session(write_model(probe), level="none")
    for axis, places in enumerate(np.indices(shape, np.float32, sparse=True)):
        taken = session.run({"x": np.broadcast_to(places, shape).copy()})["y"]
        taken = np.moveaxis(taken, axis, 0).reshape(taken.shape[axis], -1)[:, 0].astype(np.int64)
        if not np.array_equal(taken, places.ravel()):
            x = build.op("Gather", x, taken, axis=axis)
    build.op("Identity", x, out=node.output)
    return True


def pad_as_conv(graph: Graph, node: Node) -> bool:
    """Channels that are added by a Pad, or by a Concat with constants, spoil a sum after them."""
    if node.op != "Pad" or node.attrs.get("mode", "constant") != "constant" or not graph.is_float(node.output):
        return False
    amounts = integers(graph, node, "pads", 1)
    shape = _fixed_shape(graph, node.inputs[0])
    value = scalar(graph, node.input(2)) if node.input(2) else 0.0
    if not amounts or value is None or len(shape) not in (3, 4) or node.input(3):
        return False
    pads = np.reshape(amounts, (2, -1))
    if not pads[:, 1].any():
        return False
    copies = np.eye(shape[1] + pads[:, 1].sum(), shape[1], -pads[0, 1])
    pads[:, 1] = 0
    build = Builder(graph, node)
    weights = copies.reshape(*copies.shape, *[1] * (len(shape) - 2))
    wide = build.op(
        "Conv", node.inputs[0], weights, value * (1 - copies.sum(axis=1)), out="" if pads.any() else node.output
    )
    if pads.any():
        build.op("Pad", wide, pads.ravel(), value, out=node.output)
    return True


def _fixed_shape(graph: Graph, tensor: str) -> tuple[int, ...]:
    """Empty if any size is free."""
    sizes = tuple(graph.size(tensor, axis) or 0 for axis in range(graph.rank(tensor) or 0))
    return sizes if all(sizes) else ()
