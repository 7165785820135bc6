"""Swish and hard-swish as `x * gate(x)`, with Sigmoid and HardSigmoid as the only gates."""

from __future__ import annotations

import numpy as np

from oxq.graph import Builder, Graph, Node
from oxq.graph.operands import clamp_bounds, scalar, with_scalar
from oxq.ops import GATES


def split_compound(graph: Graph, node: Node) -> bool:
    if node.op not in ("HardSwish", "Swish") or not graph.is_float(node.output):
        return False
    build = Builder(graph, node)
    x = node.inputs[0]
    if node.op == "HardSwish":
        gate = build.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)
    else:
        gate = build.op("Sigmoid", build.op("Mul", x, float(node.attrs.get("alpha", 1))))
    build.op("Mul", x, gate, out=node.output)
    return True


def plain_rectifier(graph: Graph, node: Node) -> bool:
    """Max or Min against a number as Clip, and PRelu with one slope as LeakyRelu."""
    if node.op in ("Max", "Min") and len(node.inputs) == 2 and (found := with_scalar(graph, node, node.op)):
        bounds = (found[1], np.inf) if node.op == "Max" else (-np.inf, found[1])
        Builder(graph, node).op("Clip", found[0], *bounds, out=node.output)
        return True
    if node.op == "PRelu" and graph.is_float(node.output) and (slope := scalar(graph, node.inputs[1])) is not None:
        Builder(graph, node).op("LeakyRelu", node.inputs[0], alpha=slope, out=node.output)
        return True
    return False


def merge_clamps(graph: Graph, node: Node) -> bool:
    before = graph.producer(node.input(0))
    if not before or not graph.is_float(node.output) or not (outer := clamp_bounds(graph, node)):
        return False
    if node.pin or before.pin or not (inner := clamp_bounds(graph, before)):
        return False
    low, high = (float(bound) for bound in np.clip(inner, *outer))
    Builder(graph, node, before).op("Clip", before.inputs[0], low, high, out=node.output)
    return True


def clip_as_hard_sigmoid(graph: Graph, node: Node) -> bool:
    """`Clip(a * x + b, 0, top)` is `top * HardSigmoid(x)`. With `b` half of `top`, that is what its author meant."""
    bounds = clamp_bounds(graph, node)
    if node.pin or not bounds or bounds[0] != 0 or not 0 < (top := bounds[1]) < np.inf:
        return False
    x = node.inputs[0]
    factor = 1.0
    offset = 0.0
    steps: list[Node] = []
    for _ in range(2):
        step = graph.producer(x)
        if not step or not graph.sole_reader(x):
            break
        if not offset and (found := with_scalar(graph, step, "Add")):
            offset = factor * found[1]
        elif factor == 1 and (found := with_scalar(graph, step, "Mul")):
            factor = found[1]
        else:
            break
        x = found[0]
        steps = [*steps, step]
    if factor <= 0 or abs(offset / top - 0.5) > 1e-4:
        return False
    build = Builder(graph, node, *steps)
    build.op("Mul", build.op("HardSigmoid", x, alpha=factor / top, beta=offset / top), top, out=node.output)
    return True


def factor_out_of_gated_product(graph: Graph, node: Node) -> bool:
    """`(c * x) * gate` and `x * (c * gate)` become `c * (x * gate)`, where the next layer can absorb `c`."""
    if node.op != "Mul" or any(name in graph.constants for name in node.inputs):
        return False
    for scaled, other in (node.inputs, node.inputs[::-1]):
        scaling = graph.producer(scaled)
        if not scaling or not (found := with_scalar(graph, scaling, "Mul")) or not graph.sole_reader(scaled):
            continue
        if scaled != other and (graph.producer(other, *GATES) or graph.producer(found[0], *GATES)):
            product = Builder(graph, node).op("Mul", found[0], other)
            Builder(graph, scaling).op("Mul", product, found[1], out=node.output)
            return True
    return False
