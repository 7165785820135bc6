"""A GELU as one op, however its steps are spelled."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto, helper

from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.protos import write_model
from oxq.models.function_opsets import GELU_OPSET
from oxq.ops import activations
from oxq.patterns.curves import written_out
from oxq.runtime import Session

# These have no corners. So steps that give a GELU over the probe's range give it beyond that too.
_SMOOTH = ("Add", "Sub", "Mul", "Div", "Pow", "Erf", "Tanh")
_PROBE = np.linspace(-8, 8, 257, dtype=np.float32)
_TOLERANCE = 1e-5
_CUBIC = 0.044715
_TANH_SLOPE = math.sqrt(2 / math.pi)
#: By Gelu's `approximate`: its values at the probe.
_GELUS = {
    "none": _PROBE * (1 + np.array([math.erf(x / math.sqrt(2)) for x in _PROBE])) / 2,
    "tanh": _PROBE * (1 + np.tanh(_TANH_SLOPE * (_PROBE + _CUBIC * _PROBE**3))) / 2,
}


def gelu_as_one_op(graph: Graph, node: Node) -> bool:
    """Replace the steps that end in `node` if they give a GELU's values, times any number."""
    claim = written_out.find(graph, node) if node.op in _SMOOTH and graph.opset >= GELU_OPSET else None
    if claim is None or isinstance(claim, str) or any(step.op not in _SMOOTH for step in claim.nodes):
        return False
    steps = list(claim.nodes)
    y = steps[-1].output
    (x,) = {name for step in steps for name in activations(graph, step)} - {step.output for step in steps}
    if not graph.is_float(x):
        return False
    values = _at_the_probe(graph, steps, x)
    if values.ndim > (graph.rank(x) or 1) or graph.rank(x) != graph.rank(y):
        return False  # Its constants add axes.
    factor = float(values.flat[-1] / _PROBE[-1])
    for approximate, gelu in _GELUS.items():
        if np.isfinite(factor) and np.abs(values - factor * gelu).max() < _TOLERANCE * abs(factor):
            build = Builder(graph, *steps[::-1])
            rest = 1.0 if math.isclose(factor, 1, rel_tol=_TOLERANCE) else factor
            build.op("Mul", build.op("Gelu", x, approximate=approximate), rest, out=y)
            return True
    return False


def write_gelu(build: Builder, x: str, approximate: str) -> str:
    """Write a GELU: as one op, or at a lower opset in the steps that onnxruntime fuses."""
    if build.graph.opset >= GELU_OPSET:
        return build.op("Gelu", x, approximate=approximate)
    if approximate == "none":
        bent = build.op("Erf", build.op("Div", x, math.sqrt(2)))
        return build.op("Mul", build.op("Mul", x, build.op("Add", bent, 1.0)), 0.5)
    cubic = build.op("Add", x, build.op("Mul", build.op("Pow", x, 3.0), _CUBIC))
    bent = build.op("Tanh", build.op("Mul", cubic, _TANH_SLOPE))
    return build.op("Mul", build.op("Mul", x, 0.5), build.op("Add", bent, 1.0))


def _at_the_probe(graph: Graph, steps: list[Node], x: str) -> Array:
    inputs = {x: helper.make_tensor_type_proto(TensorProto.FLOAT, None)}
    session = Session(write_model(graph, steps, inputs, steps[-1].outputs), level="none")
    return np.asarray(session.run({x: _PROBE})[steps[-1].output])
