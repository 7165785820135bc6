"""Exact rewrites that bring a float graph to one spelling."""

from __future__ import annotations

from oxq.graph import Graph, rewrite
from oxq.graph.shapes import infer_all
from oxq.normalize import activations, affine, dense, padding, pooling, reshapes, spelling, transposes
from oxq.normalize.constants import fold_constants
from oxq.normalize.foreign_types import infer_foreign

_SPELLING = (
    spelling.drop_no_op,
    spelling.arithmetic_as_mul_and_add,
    spelling.batch_norm_as_mul_and_add,
    spelling.split_variadic,
    reshapes.fix_computed_shape,
    reshapes.merge_reshapes,
    transposes.merge_transposes,
    transposes.unit_transpose_as_reshape,
    transposes.sink_transpose,
    activations.split_compound,
    activations.plain_rectifier,
    activations.merge_clamps,
    activations.clip_as_hard_sigmoid,
    activations.factor_out_of_gated_product,
    dense.plain_gemm,
    dense.matmul_as_gemm,
)
# These come second: folding the first step of a hard-sigmoid into its Conv would hide the idiom.
_FOLDING = (
    affine.merge_affine,
    affine.fold_into_producer,
    affine.fold_into_readers,
    padding.explicit_pads,
    padding.fold_pad,
    pooling.mean_as_global_pool,
    pooling.plain_average_pool,
    dense.final_conv_as_gemm,
    spelling.merge_twins,
)


def normalize(source: Graph) -> Graph:
    graph = source.copy()
    infer_all(graph)
    while fold_constants(graph):
        infer_all(graph)
    infer_foreign(graph)
    rewrite(graph, _SPELLING)
    rewrite(graph, _SPELLING + _FOLDING)
    return graph
