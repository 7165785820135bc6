"""An export that onnxruntime's optimizer has fused is quantized as the plain one is."""

import numpy as np
import pytest
from graphs import Sketch, decibels, graph_of, run, sqnr

import oxq
from oxq.graph.protos import write_model
from oxq.rewrites.normalize import normalize

MICROSOFT = {"domain": "com.microsoft"}
BATCH, TOKENS, PAST, WIDTH, HEADS = 3, 5, 2, 16, 2
LENGTHS = np.int32([5, 3, 4])


def assert_unfused(s, outputs, **given):
    """Every output keeps its values, in standard ops alone."""
    feed = s.feeds(1, N=BATCH, T=TOKENS)[0] | given
    s.feeds = lambda count: [feed]
    model = s.model(*outputs)
    graph = normalize(graph_of(model))
    assert not [node.op for node in graph.nodes if ":" in node.op or node.op.startswith("Simplified")]
    for want, got in zip(run(model, feed), run(write_model(graph), feed), strict=True):
        assert decibels([want], [got]) > 100


def attention(s, x, *optional, widths=(WIDTH,) * 3, **settings):
    weights = s.filters(sum(widths), WIDTH).T
    return s.Attention(x, weights, s.normal(sum(widths)), *optional, num_heads=HEADS, **MICROSOFT, **settings)


MASKS = {
    "lengths": LENGTHS,
    "ends and starts": np.int32([*LENGTHS, 1, 0, 2]),
    "by key": np.int32(np.arange(TOKENS) < LENGTHS[:, None]),
    "by query and key": np.int32(np.tri(TOKENS)[None].repeat(BATCH, 0)),
}


@pytest.mark.parametrize(
    ("mask", "settings"),
    [
        *((mask, {}) for mask in MASKS),
        ("", {"scale": 0.1, "qkv_hidden_sizes": [8, 8, 12], "widths": (8, 8, 12)}),
        ("", {"unidirectional": 1}),
        ("by key", {"unidirectional": 1, "mask_filter_value": -2.0}),
    ],
)
def test_attention(mask, settings):
    s = Sketch("N", "T", WIDTH, opset=11)
    masks = {s.input("mask", *MASKS[mask].shape, dtype=np.int32): MASKS[mask]} if mask else {}
    assert_unfused(s, [attention(s, s.x, *masks, **settings)], **masks)


def test_attention_with_a_cache():
    s = Sketch("N", "T", WIDTH)
    past = s.input("past", 2, "N", HEADS, PAST, WIDTH // HEADS)
    assert_unfused(s, attention(s, s.x, "", past, unidirectional=1, outputs=2))


def test_attention_with_a_bias_on_its_scores():
    s = Sketch("N", "T", WIDTH)
    assert_unfused(s, [attention(s, s.x, "", "", s.input("bias", 1, HEADS, "T", "T"))])


@pytest.mark.parametrize("kind", ["masked", "cached", "on an encoder's cache"])
def test_multi_head_attention(kind):
    s = Sketch("N", "T", WIDTH)
    queries, keys, values = (s.MatMul(s.x, s.filters(WIDTH, WIDTH)) for _ in range(3))
    bias = s.normal(3 * WIDTH)
    settings = {"num_heads": HEADS, **MICROSOFT}
    if kind == "masked":
        mask = s.input("mask", "N", "T", dtype=np.int32)
        assert_unfused(s, [s.MultiHeadAttention(queries, keys, values, bias, mask, **settings)], mask=MASKS["by key"])
        return
    pasts = [s.input(name, "N", HEADS, PAST, WIDTH // HEADS) for name in ("keys", "values")]
    if kind == "cached":
        operands = queries, keys, values, bias, "", "", *pasts
        assert_unfused(s, s.MultiHeadAttention(*operands, unidirectional=1, outputs=3, **settings))
    else:
        assert_unfused(s, [s.MultiHeadAttention(queries, *pasts, bias, **settings)])


def skip_norm(s, op, *factors):
    y, _, _, total = getattr(s, op)(s.x, s.Tanh(s.x), *s.normal(*factors, WIDTH), outputs=4, epsilon=0.01, **MICROSOFT)
    s.nodes[-1].output[1:3] = "", ""
    return y, total


FUSED = {
    "skip norm": lambda s: skip_norm(s, "SkipLayerNormalization", 3),
    "skip norm with no offset": lambda s: skip_norm(s, "SkipLayerNormalization", 1),
    "skip RMS norm": lambda s: skip_norm(s, "SkipSimplifiedLayerNormalization", 2),
    "early LayerNorm": lambda s: [s.Gelu(s.LayerNormalization(s.x, *s.normal(2, WIDTH)), **MICROSOFT)],
    "RMS norm": lambda s: [s.Gelu(s.SimplifiedLayerNormalization(s.x, s.normal(WIDTH)), **MICROSOFT)],
    "biased GELU": lambda s: [s.BiasGelu(s.x, s.normal(WIDTH), **MICROSOFT)],
    "tanh GELU": lambda s: [s.FastGelu(s.x, s.normal(WIDTH), **MICROSOFT)],
    "quick GELU": lambda s: [s.QuickGelu(s.x, alpha=1.5, **MICROSOFT)],
    "product by weights": lambda s: [s.FusedMatMul(s.x, s.normal(4, WIDTH), transB=1, alpha=0.3, **MICROSOFT)],
    "product of activations": lambda s: [s.FusedMatMul(s.x, s.x, transA=1, transBatchA=1, transBatchB=1, **MICROSOFT)],
}


@pytest.mark.parametrize("kind", FUSED)
def test_other_fused_ops(kind):
    s = Sketch("N", "T", WIDTH, opset=14)
    assert_unfused(s, FUSED[kind](s))


def test_embeddings():
    s = Sketch()
    tokens, segments, mask = (s.input(name, "N", "T", dtype=np.int32) for name in ("tokens", "segments", "mask"))
    tables = (s.normal(rows, WIDTH) for rows in (9, 7, 2))
    outputs = s.EmbedLayerNormalization(tokens, segments, *tables, *s.normal(2, WIDTH), mask, outputs=3, **MICROSOFT)
    assert_unfused(s, outputs, mask=MASKS["by key"])


def encoder(s):
    x = s.LayerNormalization(s.x, *s.rng.uniform(0.5, 1, (2, WIDTH)))
    mixed = s.MatMul(attention(s, x), s.filters(WIDTH, WIDTH))
    x = s.SkipLayerNormalization(mixed, x, *s.rng.uniform(0.5, 1, (3, WIDTH)), **MICROSOFT)
    return s.model(s.dense(s.BiasGelu(s.MatMul(x, s.filters(32, WIDTH).T), s.normal(32), **MICROSOFT), 32, WIDTH))


def test_every_layer_of_a_fused_encoder_runs_in_integers():
    s = Sketch("N", "T", WIDTH, opset=14)
    model = encoder(s)
    result = oxq.quantize(model, s.feeds(), fast=True)
    counted = result.report.kernels
    assert (counted.integer, counted.total - counted.products) == (6, 6)
    assert sqnr(model, result.model, s.feeds(4)) > 28


def test_a_fused_attention_counts_as_a_float_layer():
    s = Sketch("N", "T", WIDTH, opset=14)
    model = encoder(s)
    counted = oxq.diff(model, model, s.feeds(2)).kernels
    assert (counted.integer, counted.total) == (0, 4)
