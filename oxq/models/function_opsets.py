"""The opsets from which a LayerNorm and a GELU are one op each."""

from __future__ import annotations

import onnx

from oxq.config import OPSETS

LAYER_NORM_OPSET = 17
GELU_OPSET = 20
RMS_NORM_OPSET = 23

_GELUS = {"Erf", "Gelu", "BiasGelu", "FastGelu"}
_NORMS = {"LayerNormalization", "SkipLayerNormalization", "EmbedLayerNormalization"}
_MEANS = {"ReduceMean", "GlobalAveragePool"}
_SPREADS = {"Sqrt", "Pow", "ReduceSumSquare"}


def opset_for_functions(model: onnx.ModelProto) -> int:
    """Give the lowest opset with an op for each of those functions that the model seems to compute."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    ops = {node.op_type for node in nodes}
    summands = {name for node in nodes if node.op_type == "Add" for name in node.input}
    adds_to_a_tanh = any(node.op_type == "Tanh" and node.output[0] in summands for node in nodes)
    if ops & _GELUS or adds_to_a_tanh:
        return GELU_OPSET
    takes_moments = "Sub" in ops and ops & _MEANS and ops & _SPREADS
    return LAYER_NORM_OPSET if takes_moments or ops & _NORMS else OPSETS[0]
