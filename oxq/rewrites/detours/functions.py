"""Functions that Qualcomm's NPU lacks, or has only as one op."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto, helper

from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.operands import clamp_bounds
from oxq.graph.protos import write_model
from oxq.ops import BINARY, activations
from oxq.patterns.curves import written_out
from oxq.runtime import Session

_GELU_OPSET = 20
_PROBE = np.linspace(-8, 8, 257, dtype=np.float32)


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


def gelu_as_one_op(graph: Graph, node: Node) -> bool:
    """However its steps are spelled, it is known by its values."""
    claim = written_out.find(graph, node) if node.op in BINARY and graph.opset >= _GELU_OPSET else None
    if claim is None or isinstance(claim, str):
        return False
    steps = list(claim.nodes)
    (x,) = {name for step in steps for name in activations(graph, step)} - {step.output for step in steps}
    probe = _PROBE.reshape(*[1] * (max(graph.rank(x) or 1, 1) - 1), -1)
    kind = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    if not graph.is_float(x) or graph.rank(x) != graph.rank(steps[-1].output):
        return False
    values = Session(write_model(graph, steps, {x: kind}, steps[-1].outputs), level="none").run({x: probe})
    for approximate, gelu in _gelus(_PROBE).items():
        if np.allclose(values[steps[-1].output].ravel(), gelu, atol=2e-5):
            Builder(graph, *steps[::-1]).op("Gelu", x, approximate=approximate, out=steps[-1].output)
            return True
    return False


def _gelus(x: Array) -> dict[str, Array]:
    erf = np.array([math.erf(value / math.sqrt(2)) for value in x])
    tanh = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    return {"none": x * (1 + erf) / 2, "tanh": x * (1 + tanh) / 2}
