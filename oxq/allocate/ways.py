"""The ways in which a node can run. Each is one record: when it applies, its error, its work, and how it is marked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from oxq.allocate.errors import ErrorModel
from oxq.graph import Graph, Node
from oxq.graph.large_constants import large_constants
from oxq.graph.layers import as_layer
from oxq.graph.nested import holds_products
from oxq.ops import ON_CODES, RESHAPES, source_of
from oxq.ops.cost import CostModel, Work
from oxq.patterns.block_stages import can_round_pixels
from oxq.plan import Placement
from oxq.plan.placement import DYNAMIC_REASON
from oxq.rewrites.lower.float_result import can_be_gemm

# A call with fewer rows holds one sample's features. With more they are tokens, and a rare one is far the largest.
_LEAST_TOKENS = 8
# Fewer weights take less room as floats than the two nodes that would widen them.
_LEAST_STORED = 256
# Where the largest weight must lie for float16 to keep all of its digits.
_HALF_RANGE = (2**-6, 2**15)


@dataclass(frozen=True, eq=False)
class Way:
    name: str
    applies: Callable[[Placement, CostModel, Node], bool]
    #: The error that it adds, apart from the rounding of tensors on fixed grids.
    error: Callable[[ErrorModel, Node], float]
    work: Callable[[CostModel, Node], Work]
    #: The changes to the node's spec, which tell lowering and `emit` how to write it.
    spec: Mapping[str, Any] = field(default_factory=dict)
    #: Whether it takes its input as codes on a fixed grid, and whether it gives such codes.
    reads_codes: bool = False
    gives_codes: bool = False
    multiplies_in_integers: bool = False
    #: Whether only onnxruntime's CPU kernels can run it.
    needs_cpu_kernels: bool = False
    weight_bits: int = 8


def _can_be_static(placement: Placement, costs: CostModel, node: Node) -> bool:
    return node in placement.integer


def _can_give_floats(placement: Placement, costs: CostModel, node: Node) -> bool:
    return node in placement.integer and can_be_gemm(placement.graph, node)


def _can_be_dynamic(placement: Placement, costs: CostModel, node: Node) -> bool:
    """Take a subgraph with products, or a Gemm between float ops that reads tokens which the model computes."""
    graph = placement.graph
    if node.spec.block_size:
        return False
    if node in placement.stored:
        return node in placement.dynamic or (not node.held and holds_products(graph, node))
    layer = as_layer(graph, node)
    if not layer or layer.kernel or node not in placement.integer or node.output in placement.quantized:
        return False
    source = source_of(graph, layer.x, ON_CODES)
    has_tokens = costs.elements(layer.x) >= _LEAST_TOKENS * layer.in_channels
    return has_tokens and graph.producer(source) not in placement.integer and source not in graph.inputs


def _can_store_weights(placement: Placement, costs: CostModel, node: Node) -> bool:
    if node.spec.block_size:
        return False
    if layer := as_layer(placement.graph, node):
        return layer.weights.size >= _LEAST_STORED or node in placement.stored
    return node in placement.stored or bool(large_constants(placement.graph, node))


def _can_halve_weights(placement: Placement, costs: CostModel, node: Node) -> bool:
    """A layer of tokens is a large part of its model, so its size counts even where 8 bits are too few."""
    layer = as_layer(placement.graph, node)
    if not layer or node in placement.sharing or not _can_be_dynamic(placement, costs, node):
        return False
    return bool(_HALF_RANGE[0] < np.abs(layer.weights).max() < _HALF_RANGE[1])


def _dynamic_error(errors: ErrorModel, node: Node) -> float:
    return errors.of_weights(node) + errors.of_dynamic_input(node)


def _run_time_error(errors: ErrorModel, node: Node, **changes: Any) -> float:
    spec = replace(node.spec, **changes)
    return errors.of_weights(node, spec) + errors.of_input(node, spec)


def _blockwise(bits: int, size: int) -> Way:
    def applies(placement: Placement, costs: CostModel, node: Node) -> bool:
        layer = as_layer(placement.graph, node) if node.spec.block_size else None
        return layer is not None and layer.in_channels % size == 0 and bits >= node.spec.weight_bits

    spec: dict[str, Any] = {"weight_bits": bits, "block_size": size}
    error, work = partial(_run_time_error, **spec), partial(CostModel.blockwise, bits=bits, block_size=size)
    return Way(
        f"{bits}-bit blocks of {size}",
        applies,
        error,
        work,
        spec,
        multiplies_in_integers=True,
        needs_cpu_kernels=True,
        weight_bits=bits,
    )


STATIC = Way(
    "static",
    _can_be_static,
    ErrorModel.of_weights,
    CostModel.in_integers,
    reads_codes=True,
    gives_codes=True,
    multiplies_in_integers=True,
)
FLOAT_RESULT = Way(
    "float result",
    _can_give_floats,
    ErrorModel.of_weights,
    CostModel.as_gemm,
    {"float_result": True},
    reads_codes=True,
    multiplies_in_integers=True,
    needs_cpu_kernels=True,
)
DYNAMIC = Way(
    "dynamic",
    _can_be_dynamic,
    _dynamic_error,
    CostModel.with_dynamic_input,
    {"stored": True, "dynamic": True},
    multiplies_in_integers=True,
    needs_cpu_kernels=True,
)
BY_PIXEL = Way(
    "dynamic by pixel",
    lambda placement, costs, node: node.spec.fused and can_round_pixels(placement.graph, node),
    partial(_run_time_error, by_pixel=True),
    partial(CostModel.in_block, integer=True),
    {"stored": True, "by_pixel": True},
    multiplies_in_integers=True,
    needs_cpu_kernels=True,
)
SMOOTHED_DYNAMIC = Way(
    "dynamic with gains",
    lambda placement, costs, node: node.spec.block_size > 0 and node.spec.smoothed and node.spec.weight_bits == 8,
    partial(_run_time_error, block_size=0),
    CostModel.with_dynamic_input,
    {"dynamic": True, "block_size": 0},
    multiplies_in_integers=True,
    needs_cpu_kernels=True,
)
BLOCKWISE = (_blockwise(4, 32), _blockwise(8, 64), _blockwise(8, 32))
WEIGHT_ONLY = Way(
    "weight-only",
    _can_store_weights,
    ErrorModel.of_weights,
    CostModel.in_float,
    {"stored": True, "dynamic": False, "by_pixel": False, "block_size": 0},
)
HALF_WEIGHTS = Way(
    "float16 weights",
    _can_halve_weights,
    lambda errors, node: errors.of_weights(node) / 2**10,
    CostModel.in_float,
    {"weight_bits": 16},
    needs_cpu_kernels=True,
    weight_bits=16,
)
FLOAT = Way(
    "float",
    lambda placement, costs, node: not node.pin,
    lambda errors, node: 0.0,
    CostModel.in_float,
    {"stored": False, "dynamic": False, "by_pixel": False, "block_size": 0},
    weight_bits=32,
)
WAYS = (STATIC, FLOAT_RESULT, DYNAMIC, BY_PIXEL, SMOOTHED_DYNAMIC, *BLOCKWISE, WEIGHT_ONLY, HALF_WEIGHTS, FLOAT)

Assignment = Mapping[Node, Way]


def present_way(placement: Placement, node: Node) -> Way:
    if node in placement.integer:
        return STATIC
    if node in placement.dynamic:
        return SMOOTHED_DYNAMIC if node.spec.smoothed else DYNAMIC
    if node in placement.blockwise:
        return next(way for way in BLOCKWISE if all(getattr(node.spec, key) == way.spec[key] for key in way.spec))
    if node.spec.by_pixel:
        return BY_PIXEL
    if node.spec.weight_bits == 16:
        return HALF_WEIGHTS
    return WEIGHT_ONLY if node in placement.stored else FLOAT


def assigned(placement: Placement, assignment: Assignment, reasons: Mapping[Node, str]) -> Graph:
    """Copy the graph, with each node marked for its way. `reasons` say why nodes leave integers."""
    graph = placement.graph.copy()
    for node, way in assignment.items():
        follows_its_neighbours = node.op in (*RESHAPES, "Transpose") and not node.spec.need
        if way is present_way(placement, node) or follows_its_neighbours:
            continue
        marked = graph.specify(node, **way.spec)
        if way in (DYNAMIC, SMOOTHED_DYNAMIC):
            graph.update(marked, held=DYNAMIC_REASON)
        elif not way.reads_codes:
            graph.update(marked, held=reasons[node])
    return graph
