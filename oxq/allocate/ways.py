"""What each way means to the allocator: when a node can take it, its error, and its work."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oxq.allocate.errors import ErrorModel, step_by_group, step_by_pixel, step_by_row, step_by_strip
from oxq.graph import Node, Way
from oxq.graph.large_constants import large_constants, weight_inputs
from oxq.graph.layers import as_layer
from oxq.graph.nested import product_sizes
from oxq.graph.ways import (
    BY_CALL,
    BY_PIXEL,
    BY_STRIP,
    DYNAMIC,
    FLOAT,
    FLOAT_RESULT,
    GROUPWISE,
    HALF_WEIGHTS,
    SMOOTHED_DYNAMIC,
    SMOOTHED_WEIGHT_ONLY,
    STATIC,
    WEIGHT_ONLY,
)
from oxq.kernels.costs import CostsWithKernels
from oxq.ops import ON_CODES, source_of
from oxq.ops.cost import CostModel, Work
from oxq.plan import Placement
from oxq.rewrites.lower.float_result import can_be_gemm

# A call with fewer rows holds one sample's features. With more they are tokens, and a rare one is far the largest.
_LEAST_TOKENS = 8
# In a loop, a product finds its rows' scales at every step. That takes as long as integers save on this many weights.
_SMALL_PRODUCT = 1 << 16
#: Fewer weights take less room as floats than the two nodes that would widen them.
LEAST_STORED = 256
# Where the largest weight must lie for float16 to keep all of its digits.
_HALF_RANGE = (2**-6, 2**15)
# Five more bits leave this share of the error.
_LEFT_BY_HALF = 2**-10


@dataclass(frozen=True)
class Pricing:
    #: Whether a node whose constraint allows the way can also be moved to it.
    applies: Callable[[Placement, CostModel, Node], bool]
    #: The error that it adds, apart from the rounding of tensors on fixed grids.
    error: Callable[[ErrorModel, Node, Way], float]
    work: Callable[[CostsWithKernels, Node, Way], Work]


def _always(placement: Placement, costs: CostModel, node: Node) -> bool:
    return True


def _is_static(placement: Placement, costs: CostModel, node: Node) -> bool:
    return node in placement.static


def _can_give_floats(placement: Placement, costs: CostModel, node: Node) -> bool:
    return node in placement.static and can_be_gemm(placement.graph, node)


def _can_be_dynamic(placement: Placement, costs: CostModel, node: Node) -> bool:
    if node not in placement.static:
        least = 0 if node.op == "If" else _SMALL_PRODUCT
        return any(size > least for sizes in product_sizes(placement.graph, node) for size in sizes)
    return is_layer_of_tokens(placement, costs, node)


def is_layer_of_tokens(placement: Placement, costs: CostModel, node: Node) -> bool:
    """Whether it is a Gemm between float ops, and reads tokens which the model computes."""
    graph = placement.graph
    layer = as_layer(graph, node)
    if not layer or layer.kernel or node not in placement.static or node.output in placement.quantized:
        return False
    source = source_of(graph, layer.x, ON_CODES)
    has_tokens = costs.elements(layer.x) >= _LEAST_TOKENS * layer.in_channels
    return has_tokens and graph.producer(source) not in placement.static and source not in graph.inputs


def _can_store_weights(placement: Placement, costs: CostModel, node: Node) -> bool:
    way = placement.ways[node]
    if way.has_integer_weights and not way.reads_codes:
        return True
    if layer := as_layer(placement.graph, node):
        return layer.weights.size >= LEAST_STORED
    return bool(large_constants(placement.graph, node))


def _can_halve_weights(placement: Placement, costs: CostModel, node: Node) -> bool:
    graph = placement.graph
    names = weight_inputs(graph, node)
    if not names or node in placement.sharing or not _can_store_weights(placement, costs, node):
        return False
    return all(_HALF_RANGE[0] < np.abs(graph.constants[name]).max() < _HALF_RANGE[1] for name in names)


def _in_float(costs: CostsWithKernels, node: Node, way: Way) -> Work:
    return costs.in_float(node)


def _error_by_row(errors: ErrorModel, node: Node, way: Way) -> float:
    return errors.of_weights(node, way) + errors.of_input(node, way, step_by_row)


def _work_by_row(costs: CostsWithKernels, node: Node, way: Way) -> Work:
    return costs.with_row_scales(node)


_WEIGHT_ONLY = Pricing(_can_store_weights, ErrorModel.of_weights, _in_float)
_GROUPWISE = Pricing(
    _always,
    error=lambda errors, node, way: errors.of_groupwise_weights(node, way) + errors.of_input(node, way, step_by_group),
    work=lambda costs, node, way: costs.groupwise(node, bits=way.weight_bits, group_size=way.group_size),
)

PRICINGS: dict[Way, Pricing] = {
    STATIC: Pricing(_is_static, ErrorModel.of_weights, lambda costs, node, way: costs.in_integers(node)),
    FLOAT_RESULT: Pricing(_can_give_floats, ErrorModel.of_weights, lambda costs, node, way: costs.as_gemm(node)),
    DYNAMIC: Pricing(_can_be_dynamic, _error_by_row, _work_by_row),
    BY_CALL: Pricing(_always, lambda errors, node, way: 0.0, lambda costs, node, way: costs.in_integers(node)),
    BY_STRIP: Pricing(
        _always,
        error=lambda errors, node, way: errors.of_weights(node, way) + errors.of_input(node, way, step_by_strip),
        work=CostsWithKernels.in_kernel,
    ),
    BY_PIXEL: Pricing(
        _always,
        error=lambda errors, node, way: errors.of_weights(node, way) + errors.of_input(node, way, step_by_pixel),
        work=CostsWithKernels.in_kernel,
    ),
    SMOOTHED_DYNAMIC: Pricing(_always, _error_by_row, _work_by_row),
    **dict.fromkeys(GROUPWISE, _GROUPWISE),
    WEIGHT_ONLY: _WEIGHT_ONLY,
    SMOOTHED_WEIGHT_ONLY: _WEIGHT_ONLY,
    HALF_WEIGHTS: Pricing(
        _can_halve_weights,
        error=lambda errors, node, way: errors.of_weights(node, way) * _LEFT_BY_HALF,
        work=_in_float,
    ),
    FLOAT: Pricing(lambda placement, costs, node: not node.pin, lambda errors, node, way: 0.0, _in_float),
}
