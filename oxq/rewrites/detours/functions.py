"""Functions that Qualcomm's NPU lacks."""

from __future__ import annotations

from oxq.graph import Builder, Graph, Node
from oxq.graph.operands import clamp_bounds


def as_elu(graph: Graph, node: Node) -> bool:
    if node.op not in ("Selu", "Celu"):
        return False
    build = Builder(graph, node)
    x = node.inputs[0]
    if node.op == "Selu":
        bent = build.op("Elu", x, alpha=node.attrs.get("alpha", 1.67326319))
        factor = node.attrs.get("gamma", 1.05070102)
    else:
        factor = node.attrs.get("alpha", 1.0)
        bent = build.op("Elu", build.op("Mul", x, 1 / factor))
    build.op("Mul", bent, factor, out=node.output)
    return True


def floor_as_max(graph: Graph, node: Node) -> bool:
    """A grid always holds zero, and the NPU clips no closer than the grid does."""
    bounds = clamp_bounds(graph, node)
    if not bounds or bounds[0] <= 0 <= bounds[1] or not graph.is_float(node.output):
        return False
    build = Builder(graph, node)
    if bounds[0] > 0:
        build.op("Max", build.op("Clip", node.inputs[0], 0.0, bounds[1]), bounds[0], out=node.output)
    else:
        build.op("Min", build.op("Clip", node.inputs[0], bounds[0], 0.0), bounds[1], out=node.output)
    return True


def softsign_as_quotient(graph: Graph, node: Node) -> bool:
    if node.op != "Softsign":
        return False
    build = Builder(graph, node)
    x = node.inputs[0]
    build.op("Div", x, build.op("Add", build.op("Abs", x), 1.0), out=node.output)
    return True


def length_as_root(graph: Graph, node: Node) -> bool:
    if node.op != "ReduceL2" or not graph.is_float(node.output):
        return False
    build = Builder(graph, node)
    x = node.inputs[0]
    attrs = dict(node.attrs)
    axes = [attrs.pop("axes")] if "axes" in attrs else node.inputs[1:]
    build.op("Sqrt", build.op("ReduceSum", build.op("Mul", x, x), *axes, **attrs), out=node.output)
    return True
