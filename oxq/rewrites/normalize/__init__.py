"""Exact rewrites that bring a float graph to one spelling."""

from __future__ import annotations

from collections.abc import Collection

from oxq.graph import Graph, Rule, rewrite
from oxq.graph.shapes import infer_all
from oxq.models.foreign_types import infer_foreign, infer_more
from oxq.models.prequantized import lifting
from oxq.models.prequantized.operators import spell_out_operators
from oxq.models.prequantized.weight_grids import note_weight_grids, settle_weight_grids
from oxq.models.prequantized.weights import dequantize_constants
from oxq.ops.qdq import DQ
from oxq.rewrites.normalize import (
    activations,
    affine,
    attention,
    branches,
    dense,
    dilation,
    fused,
    gelu,
    layers,
    norms,
    padding,
    pooling,
    reshapes,
    spelling,
    stacks,
    transposes,
    upsampling,
)

_LIFTING = (lifting.hoist_dequantize, lifting.pair_as_pin, lifting.per_channel_pair_as_pin)
_UNFUSING = (
    attention.unfuse_attention,
    attention.unfuse_multi_head_attention,
    fused.unfuse_embeddings,
    fused.unfuse_skip_norm,
    fused.unfuse_rms_norm,
    fused.unfuse_gelu,
    fused.unfuse_matmul,
)
_SPELLING = (
    lifting.merge_pins,
    spelling.drop_no_op,
    branches.hoist_last_product,
    layers.einsum_as_matmul,
    padding.pads_for_every_axis,
    upsampling.scales_for_every_axis,
    spelling.arithmetic_as_mul_and_add,
    spelling.batch_norm_as_mul_and_add,
    spelling.split_variadic,
    stacks.stack_as_sum,
    upsampling.repeat_as_resize,
    upsampling.merge_repeats,
    reshapes.fix_computed_shape,
    reshapes.unflatten_softmax,
    reshapes.merge_reshapes,
    transposes.merge_transposes,
    transposes.unit_transpose_as_reshape,
    transposes.sink_transpose,
    dilation.space_to_batch_as_dilation,
    activations.split_compound,
    activations.plain_rectifier,
    activations.merge_clamps,
    activations.clip_as_hard_sigmoid,
    activations.factor_out_of_gated_product,
    dense.plain_gemm,
    dense.matmul_as_gemm,
)
# These need the Transposes between a function's steps gone, and none of those steps folded yet.
_FUNCTIONS = (gelu.gelu_as_one_op, norms.norm_as_one_op, norms.batch_norm_as_layer_norm)
# These come last: folding the first step of a hard-sigmoid into its Conv would hide the idiom.
_FOLDING = (
    affine.merge_affine,
    affine.fold_into_producer,
    affine.fold_into_readers,
    padding.explicit_pads,
    padding.fold_pad,
    padding.minus_infinity_as_edges,
    dilation.fold_crop,
    pooling.mean_as_global_pool,
    pooling.plain_average_pool,
    dense.final_conv_as_gemm,
    spelling.merge_twins,
)


NORMALIZATIONS = tuple(rule.__name__ for rule in _UNFUSING + _SPELLING + _FUNCTIONS + _FOLDING)


def normalize(source: Graph, without: Collection[str] = ()) -> Graph:
    """Give an equal graph in the one spelling, by every rule that `without` does not name."""

    def allowed(*rules: Rule) -> list[Rule]:
        return [rule for rule in rules if rule.__name__ not in without]

    graph = source.copy()
    infer_all(graph)
    while rewrite(graph, [layers.unfuse_layer]):
        infer_all(graph)
    spell_out_operators(graph)
    if imported := any(node.op == DQ for node in graph.nodes):
        rewrite(graph, [lifting.drop_dynamic_quantization])
        note_weight_grids(graph)
        dequantize_constants(graph)
    infer_foreign(graph)
    while rewrite(graph, allowed(*_UNFUSING)):
        infer_more(graph)
    if imported:
        rewrite(graph, _LIFTING)
        rewrite(graph, [lifting.pin_integer_ends])
    rewrite(graph, allowed(*_SPELLING))
    rewrite(graph, allowed(*_FUNCTIONS))
    if imported:
        settle_weight_grids(graph, final=False)
    rewrite(graph, allowed(*_SPELLING, *_FOLDING))
    if imported:
        settle_weight_grids(graph, final=True)
    return graph
