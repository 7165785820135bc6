"""Count the work of a node inside the Block kernel. `benchmarks/blocks.py` fits its rates."""

from __future__ import annotations

import math

from oxq.graph import Kernel, Node, Way
from oxq.graph.layers import as_layer
from oxq.ops import CLAMPS, RESHAPES, self_gate
from oxq.ops.cost import FLOAT_LANES, CostModel, Work, round_up


def work_in_block(costs: CostModel, kernel: Kernel, node: Node, way: Way) -> Work:
    graph = costs.graph
    channels = graph.size(node.output, 1) or 1
    pixels = costs.elements(node.output) / channels
    outputs = pixels * round_up(channels, FLOAT_LANES)
    layer = as_layer(graph, node)
    if not layer:
        if node.op in (*RESHAPES, *CLAMPS, "Transpose", "Pad") or self_gate(graph, node):
            return {}
        values = max(outputs, costs.elements(node.inputs[0]))
        return {"block curve" if node.op == "Sigmoid" else "block pass": values}
    length = layer.weights[0].size
    if layer.groups > 1:
        return {"block pass": costs.elements(layer.x), "block depthwise product": outputs * length}
    if not way.multiplies_in_integers:
        return {
            "block weight": 4 * layer.weights.size,
            "block float output": outputs,
            "block float product": outputs * length,
        }
    return {
        "block pixel": pixels * math.prod(layer.kernel),
        "block rounding": pixels * length,
        "block weight": layer.weights.size,
        "block output": outputs,
        "block product": outputs * length,
    }
